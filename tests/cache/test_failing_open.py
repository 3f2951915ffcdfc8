"""A store that fails costs hits, and never a call."""

import asyncio
import logging
import pickle

import pytest

from relay_async import BackendSpec
from relay_async.backends.memory import MemoryBackend
from relay_async.backends.protocol import Write
from tests.providers import Provider, ask, decisions, request, settle, until, watched
from tests.redis_servers import RedisCluster, RedisSentinel, RedisServer


class Flaky(MemoryBackend):
    """Set `reads` or `writes` to an exception to raise, or to an event to wait for."""

    def __init__(self):
        super().__init__(max_bytes=2**24)
        self.reads = self.writes = None
        self.attempts = {"reads": 0, "writes": 0}

    async def _attempt(self, kind):
        self.attempts[kind] += 1
        if isinstance(trouble := getattr(self, kind), Exception):
            raise trouble
        if trouble is not None:
            await trouble.wait()

    async def get(self, namespace, key):
        await self._attempt("reads")
        return super().get(namespace, key)

    async def put(self, namespace, writes):
        await self._attempt("writes")
        await super().put(namespace, writes)

    async def delete(self, namespace, key):
        await self._attempt("writes")
        return await super().delete(namespace, key)


async def resumes(runtime, provider):
    """Waits until an answer makes it into the store and back."""
    async with asyncio.timeout(30):
        while True:
            sent = request(prompt=f"probe {provider.calls}")
            text = await ask(runtime, provider, sent)
            await runtime.flush()
            if await ask(runtime, provider, sent) == text:
                return
            await asyncio.sleep(0.05)


@pytest.fixture
def log(caplog):
    caplog.set_level(logging.INFO, "relay_async")
    return caplog


@pytest.mark.parametrize("hangs", [False, True])
async def test_the_breaker_opens_after_three_failures_and_closes_unaided(hangs, log):
    backend, provider = Flaky(), Provider()
    backend.reads = asyncio.Event() if hangs else OSError("redis://me:hunter2@host is down")
    backend.writes = backend.reads
    async with watched(
        backend=backend, timeout_seconds=0.05, write_timeout_seconds=0.05
    ) as runtime:
        for n in range(200):
            assert await ask(runtime, provider, request(prompt=str(n))) == f"answer {n + 1}"
        assert set(decisions(runtime)) == {"miss:store_error"}
        assert backend.attempts["reads"] < 30
        assert runtime.stats.store_errors >= 200
        backend.reads = backend.writes = None
        await resumes(runtime, provider)
    assert [record.levelname for record in log.records] == ["WARNING", "INFO"]
    assert "hunter2" not in log.text


async def test_failing_writes_stop_early_and_leave_reads_alone(log):
    backend, provider = Flaky(), Provider()
    async with watched(backend=backend) as runtime:
        await ask(runtime, provider, request())
        await runtime.flush()
        backend.writes = OSError("disk full")
        for n in range(200):
            await ask(runtime, provider, request(prompt=str(n)))
            await runtime.flush()
        assert backend.attempts["writes"] < 30
        assert runtime.stats.writes_dropped == 200
        assert await ask(runtime, provider, request()) == "answer 1"
        backend.writes = None
        await resumes(runtime, provider)
    assert [record.levelname for record in log.records] == ["WARNING", "INFO"]


async def test_a_stuck_write_holds_up_only_flush():
    backend, provider = Flaky(), Provider()
    backend.writes = asyncio.Event()
    async with watched(backend=backend, write_timeout_seconds=60) as runtime:
        await ask(runtime, provider, request(), stream=True)
        await until(lambda: backend.attempts["writes"])
        await runtime.wait_for_idle()
        flush = asyncio.ensure_future(runtime.flush())
        assert await ask(runtime, provider, request()) == "answer 1"
        await settle()
        assert not flush.done()
        backend.writes.set()
        await flush
        assert runtime.stats.writes == 1


async def test_a_full_queue_drops_and_counts():
    backend, provider = Flaky(), Provider()
    backend.writes = asyncio.Event()
    settings = {"backend": backend, "write_timeout_seconds": 60, "max_pending_bytes": 20_000}
    async with watched(**settings) as runtime:
        for n in range(100):
            await ask(runtime, provider, request(prompt=str(n)))
        backend.writes.set()
    assert 0 < runtime.stats.writes < 20
    assert runtime.stats.writes + runtime.stats.writes_dropped == 100


async def test_a_write_under_way_does_not_undo_an_invalidation():
    backend, provider = Flaky(), Provider()
    backend.writes = asyncio.Event()
    async with watched(backend=backend) as runtime:
        await ask(runtime, provider, request())
        await until(lambda: backend.attempts["writes"])
        dropping = asyncio.ensure_future(runtime.invalidate("openai", request()))
        await settle()
        backend.writes.set()
        assert await dropping
        assert await ask(runtime, provider, request()) == "answer 2"


async def test_an_entry_that_could_not_be_deleted_is_not_served():
    backend, provider = Flaky(), Provider()
    async with watched(backend=backend) as runtime:
        await ask(runtime, provider, request())
        await runtime.flush()
        backend.writes = OSError("read-only")
        assert not await runtime.invalidate("openai", request())
        backend.writes = None
        for _ in range(2):
            assert await ask(runtime, provider, request()) == "answer 2"
            await runtime.flush()


async def test_a_stampede_is_one_call_with_the_store_down():
    backend, provider = Flaky(), Provider()
    backend.reads = backend.writes = OSError()
    async with watched(backend=backend) as runtime:
        answers = await asyncio.gather(*(ask(runtime, provider, request()) for _ in range(50)))
    assert (set(answers), provider.calls) == ({"answer 1"}, 1)


class Trap:
    def __reduce__(self):
        return pytest.fail, ("an entry was unpickled",)


@pytest.mark.parametrize(
    "damage",
    [
        lambda value, other: pickle.dumps(Trap()),
        lambda value, other: value[:-5],
        lambda value, other: b"",
        lambda value, other: value.replace(b"answer 1", b"answer 7"),
        lambda value, other: value.replace(b"relay-async/1", b"relay-async/2"),
        lambda value, other: b'{"response": {"choices": []}}',
        lambda value, other: other,
    ],
    ids=["pickle", "truncated", "empty", "corrupt", "future", "foreign", "misplaced"],
)
async def test_a_bad_entry_is_a_counted_miss_that_the_next_write_repairs(damage):
    backend, provider = MemoryBackend(max_bytes=2**20), Provider()
    async with watched(backend=backend) as runtime:
        for prompt in ("Hello", "other"):
            await ask(runtime, provider, request(prompt=prompt))
        await runtime.flush()
        stored = [pair async for pair in backend.scan("test")]
        (key, value), (_, other) = sorted(stored, key=lambda pair: b"answer 2" in pair[1])
        await backend.put("test", [Write(key, damage(value, other), 60)])
        for _ in range(2):
            assert await ask(runtime, provider, request()) == "answer 3"
            await runtime.flush()
    assert decisions(runtime)[2:] == ["miss:unreadable_entry", "hit"]
    assert runtime.stats.misses_by_reason == {"unreadable_entry": 1}


async def test_a_file_that_is_not_our_database_gives_live_calls_and_one_log_line(tmp_path, log):
    path, provider = tmp_path / "notes.db", Provider()
    path.write_text("my notes " * 200)
    async with watched(backend=BackendSpec.sqlite(path)) as runtime:
        for n in range(10):
            await ask(runtime, provider, request())
            await runtime.flush()
            assert provider.calls == n + 1
    assert len(log.records) == 1 and "notes.db" in log.text
    assert path.read_text() == "my notes " * 200


async def outage(runtime, provider):
    for n in range(50):
        text = await ask(runtime, provider, request(prompt=f"outage {n}"), stream=n % 2)
        assert text == f"answer {provider.calls}"
    assert runtime.stats.misses_by_reason["store_error"] > 0


@pytest.mark.parametrize(
    ("fail", "recover", "at_start"),
    [("kill", "start", True), ("kill", "start", False), ("freeze", "thaw", False)],
)
async def test_caching_resumes_when_redis_returns(fail, recover, at_start, log):
    provider = Provider()
    with RedisServer(password="hunter2") as server:
        if at_start:
            server.kill()
        async with watched(backend=BackendSpec.redis(server.url)) as runtime:
            if not at_start:
                await resumes(runtime, provider)
                getattr(server, fail)()
            await outage(runtime, provider)
            getattr(server, recover)()
            await resumes(runtime, provider)
            assert "hunter2" not in log.text + repr(runtime) + repr(runtime.config)
    assert log.records


@pytest.mark.parametrize("deployment", [RedisSentinel, RedisCluster])
async def test_caching_resumes_after_a_failover(deployment):
    provider = Provider()
    with deployment() as servers:
        async with watched(backend=BackendSpec.redis(servers.url)) as runtime:
            await resumes(runtime, provider)
            servers.servers[0].kill()
            await outage(runtime, provider)
            await asyncio.to_thread(servers.wait_until_healthy)
            await resumes(runtime, provider)


@pytest.mark.parametrize(
    ("spec", "prefix"),
    [
        (BackendSpec.redis, b"nemo_relay:"),
        (lambda url: {"kind": "redis", "config": {"url": url}}, b"nemo-relay:llm-cache:"),
    ],
)
async def test_two_runtimes_share_one_redis(spec, prefix):
    provider = Provider()
    with RedisServer() as server:
        for _ in range(2):
            async with watched(backend=spec(server.url), timeout_seconds=10) as runtime:
                assert (
                    await ask(runtime, provider, request(prompt="a private prompt")) == "answer 1"
                )
        [key] = server.client.keys()
        assert (key if isinstance(key, bytes) else key.encode()).startswith(prefix)
        assert 0 < server.client.ttl(key) <= 3600
