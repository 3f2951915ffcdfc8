"""Real Redis servers, clusters and sentinels on free loopback ports, for tests and benchmarks.

Each class is a context manager with a `url`. Leaving it kills what it started.
"""

import signal
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from urllib.parse import quote

import redis
from redis.backoff import NoBackoff
from redis.crc import key_slot
from redis.retry import Retry

from tests.resources import program

HOST = "127.0.0.1"
_ports_given = set()


def free_port():
    while True:
        with socket.create_server((HOST, 0)) as listener:
            port = listener.getsockname()[1]
        if port not in _ports_given:
            _ports_given.add(port)
            return port


def wait_until(condition, what, seconds=30):
    """Polls until `condition()` is true, and returns it. A Redis error counts as not yet."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(redis.RedisError):
            if result := condition():
                return result
        time.sleep(0.01)
    raise TimeoutError(f"gave up waiting for {what}")


def _userinfo(password):
    return f":{quote(password, safe='')}@" if password else ""


def _hosts(servers):
    return ",".join(f"{HOST}:{server.port}" for server in servers)


class _Deployment:
    """Starts on entry, and undoes `self._cleanup` on exit or when it cannot start."""

    def __init__(self):
        self._cleanup = ExitStack()

    def __enter__(self):
        with self._cleanup:
            self.start()
            self._cleanup = self._cleanup.pop_all()
        return self

    def __exit__(self, *exc_info):
        self._cleanup.close()


class RedisServer(_Deployment):
    """One redis-server. Its `url` is known before `start()`, and lasts through restarts.

    `config` is extra lines of redis.conf, and `client` a blocking redis-py client.
    """

    def __init__(self, *, password=None, unix=False, tls=False, config=(), sentinel=False):
        super().__init__()
        self._program = program("redis-server")
        self._mode = ["--sentinel"] if sentinel else []
        self._process = None
        self.frozen = False
        self.port = free_port()
        self.folder = Path(self._cleanup.enter_context(tempfile.TemporaryDirectory()))
        self._cleanup.callback(self.kill)

        lines = [f"bind {HOST}", 'save ""', "repl-diskless-sync-delay 0", *config]
        if password:
            lines += [f'requirepass "{password}"']
        if unix:
            path = self.folder / "redis.sock"
            lines += ["port 0", f"unixsocket {path}"]
            self.url = f"unix://{_userinfo(password)}{path}"
        elif tls:
            self.certificate = self._certify()
            lines += ["port 0", f"tls-port {self.port}", "tls-auth-clients no"]
            lines += ["tls-cert-file cert.pem", "tls-key-file key.pem"]
            query = f"ssl_ca_certs={self.certificate}"
            self.url = f"rediss://{_userinfo(password)}{HOST}:{self.port}?{query}"
        else:
            lines += [f"port {self.port}"]
            self.url = f"redis://{_userinfo(password)}{HOST}:{self.port}"
        (self.folder / "redis.conf").write_text("\n".join(lines) + "\n")
        self.client = redis.Redis.from_url(
            self.url, protocol=2, socket_timeout=2, retry=Retry(NoBackoff(), 0)
        )
        self._cleanup.callback(self.client.close)

    def _certify(self):
        arguments = (
            "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2 "
            f"-keyout key.pem -out cert.pem -subj /CN=test -addext subjectAltName=IP:{HOST}"
        )
        command = [program("openssl"), *arguments.split()]
        subprocess.run(command, cwd=self.folder, check=True, capture_output=True)
        return self.folder / "cert.pem"

    @property
    def responsive(self):
        return self._process is not None and not self.frozen

    def start(self):
        log = self.folder / "redis.log"
        with log.open("w") as output:
            command = [self._program, str(self.folder / "redis.conf"), *self._mode]
            self._process = subprocess.Popen(command, cwd=self.folder, stdout=output, stderr=output)

        def ready():
            if self._process.poll() is not None:
                raise RuntimeError(f"redis-server did not start:\n{log.read_text()}")
            return self.client.ping()

        wait_until(ready, "redis-server to start")

    def kill(self):
        """SIGKILL. The data is lost, and `start()` brings the server back on the same port."""
        if self._process is not None:
            self._process.kill()
            self._process.wait()
            self._process = None
            self.frozen = False

    stop = kill

    def freeze(self):
        self._process.send_signal(signal.SIGSTOP)
        self.frozen = True

    def thaw(self):
        self._process.send_signal(signal.SIGCONT)
        self.frozen = False

    def calls(self, command):
        """How many times the server has run a command."""
        return self.client.info("commandstats").get(f"cmdstat_{command}", {}).get("calls", 0)

    def is_master(self):
        return self.client.info("replication")["role"] == "master"

    def wait_for_sync(self):
        wait_until(
            lambda: self.client.info("replication").get("master_link_status") == "up",
            "a replica to sync",
        )


def _replication(password):
    # A replica that has never had a byte from its master does not stand for election.
    return ["repl-ping-replica-period 1", *([f'masterauth "{password}"'] if password else [])]


class RedisCluster(_Deployment):
    """Three masters, each with a replica unless `replicas` is false."""

    def __init__(self, *, password=None, replicas=True):
        super().__init__()
        self._bus_ports = [free_port() for _ in range(6 if replicas else 3)]
        config = [
            "cluster-enabled yes",
            "cluster-node-timeout 500",
            "cluster-replica-validity-factor 0",
            *_replication(password),
        ]
        self.servers = [
            RedisServer(password=password, config=[*config, f"cluster-port {port}"])
            for port in self._bus_ports
        ]
        self.url = f"redis+cluster://{_userinfo(password)}{_hosts(self.servers[:3])}"

    def start(self):
        for epoch, server in enumerate(self.servers, 1):
            self._cleanup.enter_context(server)
            self.command(server, "SET-CONFIG-EPOCH", epoch)
        masters, replicas = self.servers[:3], self.servers[3:]
        for index, master in enumerate(masters):
            self.command(master, "ADDSLOTS", *range(16384 * index // 3, 16384 * (index + 1) // 3))
        for index, server in enumerate(self.servers):
            for other, bus_port in zip(self.servers[:index], self._bus_ports, strict=False):
                self.command(server, "MEET", HOST, other.port, bus_port)
        for master, replica in zip(masters, replicas, strict=False):
            self._replicate(master, replica)
        wait_until(
            lambda: all(
                sum(len(row) - 2 for row in self.command(server, "SLOTS")) == len(self.servers)
                for server in self.servers
            ),
            "every node to know every other",
        )
        self.wait_until_healthy()

    def _replicate(self, master, replica):
        name = self.command(master, "MYID")
        wait_until(lambda: self.command(replica, "REPLICATE", name), "the nodes to meet")
        replica.wait_for_sync()

    @staticmethod
    def command(server, *arguments):
        """The raw reply to a CLUSTER subcommand."""
        return server.client.execute_command("CLUSTER", *arguments)

    def master_of(self, key):
        """The server that holds a whole Redis key, prefix and namespace included."""
        witness = next(server for server in self.servers if server.responsive)
        slot = key_slot(key.encode())
        port = next(row[2][1] for row in self.command(witness, "SLOTS") if row[0] <= slot <= row[1])
        return next(server for server in self.servers if server.port == port)

    def wait_until_healthy(self):
        """Waits until every responsive node sees a responsive master for every slot."""
        alive = {server.port: server for server in self.servers if server.responsive}
        wait_until(
            lambda: all(
                b"cluster_state:ok" in self.command(server, "INFO")
                and all(row[2][1] in alive for row in self.command(server, "SLOTS"))
                for server in alive.values()
            ),
            "the cluster to be healthy",
        )


class RedisSentinel(_Deployment):
    """A master and a replica (`servers`), watched by `sentinels` with a quorum of one.

    One sentinel is the default, because several can split their vote and delay a failover.
    """

    service = "cache"

    def __init__(self, *, password=None, sentinel_password=None, sentinels=1):
        super().__init__()
        config = _replication(password)
        master = RedisServer(password=password, config=config)
        follow = f"replicaof {HOST} {master.port}"
        self.servers = [master, RedisServer(password=password, config=[*config, follow])]
        watch = [
            f"sentinel monitor {self.service} {HOST} {master.port} 1",
            f"sentinel down-after-milliseconds {self.service} 500",
            f"sentinel failover-timeout {self.service} 2000",
            *([f'sentinel auth-pass {self.service} "{password}"'] if password else []),
        ]
        self.sentinels = [
            RedisServer(password=sentinel_password, config=watch, sentinel=True)
            for _ in range(sentinels)
        ]
        self.url = f"redis+sentinel://{_userinfo(password)}{_hosts(self.sentinels)}/{self.service}"
        if sentinel_password:
            self.url += f"?sentinel_password={quote(sentinel_password, safe='')}"

    def start(self):
        for server in self.servers:
            self._cleanup.enter_context(server)
        self.servers[1].wait_for_sync()
        for sentinel in self.sentinels:
            self._cleanup.enter_context(sentinel)
        wait_until(
            lambda: all(
                replicas and replicas[0]["master-link-status"] == "ok"
                for replicas in (s.client.sentinel_slaves(self.service) for s in self.sentinels)
            ),
            "the sentinels to find the replica",
        )

    @property
    def master(self):
        """The server that the first responsive sentinel names."""
        witness = next(sentinel for sentinel in self.sentinels if sentinel.responsive)
        port = witness.client.sentinel_master(self.service)["port"]
        return next(server for server in self.servers if server.port == port)

    def wait_until_healthy(self):
        """Waits until the sentinels name a responsive master."""
        wait_until(lambda: self.master.responsive and self.master.is_master(), "a failover")
