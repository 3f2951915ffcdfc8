import asyncio
import traceback
from contextlib import AsyncExitStack, suppress

import psutil
import pytest
from redis.crc import key_slot

from relay_async.backends.redis import RedisBackend
from relay_async.errors import StoreError
from tests.backends.support import MIB, eventually, get, key, put, run_script, scan
from tests.redis_servers import HOST, RedisCluster, RedisSentinel, RedisServer

VALUES = {n: b"%d" % n for n in range(24)}  # Enough keys to land on every node of a cluster.


def redis_key(name):
    return f"p:ns:{key(name)}"


@pytest.fixture
def server():
    with RedisServer() as server:
        yield server


@pytest.fixture
async def connect(caplog):
    async with AsyncExitStack() as stack:

        def connect(url):
            backend = RedisBackend(url=url, key_prefix="p:")
            stack.push_async_callback(backend.aclose)
            return backend

        yield connect
    assert caplog.get_records("call") == []


async def round_trip(backend):
    await put(backend, VALUES)
    return await asyncio.gather(*(get(backend, n) for n in VALUES)) == list(VALUES.values())


async def recovers(backend):
    await eventually(lambda: round_trip(backend))


async def give_up_on(operation):
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(operation, 0.05)


class Proxy:
    """A loopback hop that can hold new connections at a gate, or go silent on open ones."""

    def __init__(self, server):
        self.port, self.gate, self.links, self.silent = server.port, asyncio.Event(), [], set()

    async def __aenter__(self):
        self.listener = await asyncio.start_server(self.relay, HOST, 0)
        self.url = f"redis://{HOST}:{self.listener.sockets[0].getsockname()[1]}"
        return self

    async def __aexit__(self, *exc_info):
        self.listener.close()
        for link in self.links:
            link.cancel()
        await asyncio.wait(self.links)

    async def relay(self, reader, writer):
        self.links.append(link := asyncio.current_task())

        async def pump(source, sink):
            while data := await source.read(65536):
                if link not in self.silent:
                    sink.write(data)

        async with AsyncExitStack() as stack:
            stack.enter_context(suppress(asyncio.CancelledError, OSError))
            stack.callback(writer.close)
            await self.gate.wait()
            upstream_reader, upstream_writer = await asyncio.open_connection(HOST, self.port)
            stack.callback(upstream_writer.close)
            await asyncio.gather(pump(reader, upstream_writer), pump(upstream_reader, writer))


async def test_keys_are_prefixed_and_expire(server, connect):
    await put(connect(f"{server.url}/2"), {"a": b"v"}, ttl_seconds=600)
    server.client.select(2)
    assert server.client.keys() == [redis_key("a").encode()]
    assert 0 < server.client.ttl(redis_key("a")) <= 600


async def test_concurrent_reads_are_one_command_and_writes_one_pipeline(server, connect):
    def socket_reads():
        return server.client.info("stats")["total_reads_processed"]

    backend, before = connect(server.url), socket_reads()
    await put(backend, VALUES)
    assert socket_reads() - before < len(VALUES) / 4
    assert await asyncio.gather(*(get(backend, n) for n in VALUES)) == list(VALUES.values())
    assert (server.calls("mget"), server.calls("get")) == (1, 0)


async def test_a_key_of_the_wrong_type_is_a_miss_that_a_write_repairs(server, connect):
    backend = connect(server.url)
    server.client.lpush(redis_key(0), "x")
    assert await get(backend, 0) is None
    assert await scan(backend) == []
    assert await round_trip(backend)


async def test_clear_spares_keys_that_are_not_entries(server, connect):
    server.client.mset({"p:ns:settings": "x", f"p:ns:{'z' * 64}": "x"})
    assert await connect(server.url).clear("ns") == 0
    assert server.client.dbsize() == 2


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"password": "other"}, "invalid username-password"),
        ({"config": ['rename-command AUTH ""']}, "unknown command"),
        ({"password": "hunter2", "config": ["maxmemory 1"]}, "maxmemory"),
    ],
)
async def test_errors_name_the_host_and_never_the_password(connect, options, cause):
    with RedisServer(**options) as server:
        backend = connect(f"redis://:hunter2@{HOST}:{server.port}")
        with pytest.raises(StoreError, match=f"{HOST}:{server.port}.*{cause}") as caught:
            await put(backend, VALUES)
    assert caught.value.__context__ is None
    assert "hunter2" not in "".join(traceback.format_exception(caught.value)) + repr(backend)


async def test_an_untrusted_certificate_is_refused(connect):
    with RedisServer(tls=True) as server, pytest.raises(StoreError, match="certificate"):
        await get(connect(server.url.partition("?")[0]), 0)


async def test_down_at_start_then_killed_and_restarted(server, connect):
    backend = connect(server.url)
    for _ in range(2):
        server.kill()
        with pytest.raises(StoreError, match=str(server.port)):
            await get(backend, 0)
        server.start()
        assert await round_trip(backend)


async def test_a_restart_while_idle_costs_no_failure(server, connect):
    backend = connect(server.url)
    assert await round_trip(backend)
    server.kill()
    server.start()
    assert await round_trip(backend)


async def test_frozen_then_thawed(server, connect):
    backend = connect(server.url)
    assert await round_trip(backend)
    server.freeze()
    await give_up_on(get(backend, 0))
    await give_up_on(put(backend, {"large": bytes(20 * MIB)}))
    for _ in range(500):
        read = backend.get("ns", key(1))
        await asyncio.sleep(0)
        read.cancel()
    assert len(asyncio.all_tasks()) < 50
    server.thaw()
    assert await get(backend, 2) == VALUES[2]
    assert await round_trip(backend)


@pytest.mark.parametrize("tls", [False, True])
async def test_aclose_against_a_frozen_server_leaves_nothing(connect, tls):
    with RedisServer(tls=tls) as server:
        backend, descriptors = connect(server.url), psutil.Process().num_fds()
        assert await round_trip(backend)
        server.freeze()
        stuck = [asyncio.create_task(put(backend, {"large": bytes(20 * MIB)}))]
        await give_up_on(get(backend, 0))
        stuck.append(backend.get("ns", key(1)))
        await backend.aclose()
        outcomes = await asyncio.gather(*stuck, return_exceptions=True)
        assert [type(outcome) for outcome in outcomes] == [StoreError, StoreError]
        assert asyncio.all_tasks() == {asyncio.current_task()}
        assert psutil.Process().num_fds() <= descriptors


async def test_a_slow_first_connection_outlives_the_read_that_began_it(server, connect):
    async with Proxy(server) as proxy:
        backend = connect(proxy.url)
        await give_up_on(get(backend, 0))
        (in_background,) = asyncio.all_tasks() - {asyncio.current_task(), *proxy.links}
        proxy.gate.set()
        await in_background
        assert await round_trip(backend)
        assert len(proxy.links) == 1


async def test_sockets_that_die_in_silence_are_not_waited_for(server, connect):
    async with Proxy(server) as proxy:
        proxy.gate.set()
        backend = connect(proxy.url)
        await asyncio.gather(*(put(backend, VALUES) for _ in range(4)))
        proxy.silent.update(proxy.links)
        await give_up_on(get(backend, 0))
        await recovers(backend)


@pytest.mark.parametrize("fault", [RedisServer.kill, RedisServer.freeze])
@pytest.mark.parametrize("deployment", [RedisSentinel, RedisCluster])
async def test_failover(connect, deployment, fault):
    with deployment() as redis:
        busy, idle = connect(redis.url), connect(redis.url)
        assert await round_trip(busy) and await round_trip(idle)
        fault(redis.servers[0])
        with pytest.raises((StoreError, TimeoutError)):
            await asyncio.wait_for(put(busy, VALUES), 0.05)
        await asyncio.gather(recovers(busy), asyncio.to_thread(redis.wait_until_healthy))
        # With no second attempt: a command that meets the old master is sent on to the new one.
        assert await round_trip(idle)
        assert await round_trip(connect(redis.url))


async def test_a_frozen_sentinel_holds_nothing_up(connect):
    with RedisSentinel(sentinels=2) as redis:
        redis.sentinels[0].freeze()
        assert await round_trip(connect(redis.url))
        with pytest.raises(StoreError, match="No such master"):
            await get(connect(f"redis+sentinel://{HOST}:{redis.sentinels[1].port}/typo"), 0)


@pytest.fixture(scope="module")
def cluster():
    with RedisCluster(replicas=False) as cluster:
        yield cluster


async def test_a_cluster_node_under_a_plain_url_says_what_to_do(cluster, connect):
    with pytest.raises(StoreError, match=r"redis\+cluster://"):
        await put(connect(cluster.servers[0].url), VALUES)


async def test_a_cluster_is_found_from_one_node_and_read_a_node_at_a_time(cluster, connect):
    def socket_reads():
        return sum(s.client.info("stats")["total_reads_processed"] for s in cluster.servers)

    backend = connect(f"redis+cluster://{HOST}:{cluster.servers[0].port}")
    cluster.master_of(redis_key("list")).client.lpush(redis_key("list"), "x")
    assert await get(backend, "list") is None
    before = socket_reads()
    assert await round_trip(backend)
    assert socket_reads() - before < len(VALUES)
    assert all(server.client.dbsize() for server in cluster.servers)


async def test_a_slot_is_followed_while_it_migrates(cluster, connect):
    backend, name = connect(cluster.url), redis_key("mover")
    await put(backend, {"mover": b"before"})
    slot, source = key_slot(name.encode()), cluster.master_of(name)
    target = next(server for server in cluster.servers if server is not source)
    source_id, target_id = (cluster.command(server, "MYID") for server in (source, target))
    cluster.command(target, "SETSLOT", slot, "IMPORTING", source_id)
    cluster.command(source, "SETSLOT", slot, "MIGRATING", target_id)
    source.client.migrate(HOST, target.port, name, 0, 5000)
    assert await get(backend, "mover") == b"before"
    await put(backend, {"mover": b"during"})
    for server in (target, source):
        cluster.command(server, "SETSLOT", slot, "NODE", target_id)
    assert await get(backend, "mover") == b"during"


SCRIPT = """
    from relay_async.backends.redis import RedisBackend
    backend = RedisBackend(url=sys.argv[1], key_prefix="p:")
"""


def test_a_script_that_never_closes_prints_nothing(server):
    assert run_script(SCRIPT + "    asyncio.run(put(backend, {0: b'v'}))", server.url) == ""
    assert server.client.get(redis_key(0)) == b"v"


def test_a_loop_that_was_closed_abruptly_is_left_behind(server):
    source = """
    import gc, warnings
    warnings.simplefilter("ignore", ResourceWarning)
    loop = asyncio.new_event_loop()
    loop.run_until_complete(put(backend, {0: b"v"}))
    loop.close()
    print(asyncio.run(get(backend, 0)))
    gc.collect()
    """
    assert run_script(SCRIPT + source, server.url) == "b'v'"
