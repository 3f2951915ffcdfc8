"""What every backend must do. To add one, give it a line in `BACKENDS`."""

import asyncio
import random
import threading
import uuid
from contextlib import ExitStack, aclosing
from functools import cache

import psutil
import pytest

from relay_async.backends.memory import MemoryBackend
from relay_async.backends.protocol import Backend
from relay_async.backends.redis import RedisBackend
from relay_async.backends.sqlite import SQLiteBackend
from tests.backends.support import MIB, Recordings, eventually, get, key, put, scan
from tests.redis_servers import RedisCluster, RedisSentinel, RedisServer


def on_redis(deployment, **options):
    return lambda folder, started: RedisBackend(
        url=started(deployment, **options).url, key_prefix=f"[{uuid.uuid4()}]*:"
    )


BACKENDS = {
    "memory": lambda folder, started: MemoryBackend(max_bytes=256 * MIB),
    "sqlite": lambda folder, started: SQLiteBackend(path=folder / "c.db", max_bytes=256 * MIB),
    "directory": lambda folder, started: Recordings(folder / "recordings"),
    "redis": on_redis(RedisServer, password="p@ss/w:rd#?"),
    "redis-unix": on_redis(RedisServer, unix=True, password="secret"),
    "redis-tls": on_redis(RedisServer, tls=True),
    "redis-cluster": on_redis(RedisCluster, password="secret", replicas=False),
    "redis-sentinel": on_redis(RedisSentinel, password="secret", sentinel_password="a+b&c"),
}


@pytest.fixture(scope="module")
def started():
    with ExitStack() as stack:
        yield cache(lambda deployment, **options: stack.enter_context(deployment(**options)))


@pytest.fixture(params=BACKENDS)
def unopened(request, tmp_path, started):
    return BACKENDS[request.param](tmp_path, started)


@pytest.fixture
async def backend(unopened):
    async with aclosing(unopened):
        yield unopened


async def test_an_empty_store(backend):
    assert isinstance(backend, Backend)
    await put(backend, {})
    assert await get(backend, "a") is None
    assert await backend.delete("ns", key("a")) is False
    assert await scan(backend) == []
    assert await backend.clear("ns") == 0


async def test_values_are_opaque_bytes(backend):
    values = {"empty": b"", "binary": bytes(range(256)), "protocol": b"$-1\r\n-ERR x\r\n"}
    await put(backend, values)
    assert {name: await get(backend, name) for name in values} == values


async def test_the_largest_value(backend):
    value = random.Random(0).randbytes(MIB) * 33
    await put(backend, {"large": value})
    intact = await get(backend, "large") == value
    assert intact
    assert await backend.delete("ns", key("large")) is True


async def test_a_write_replaces_and_a_delete_removes(backend):
    await put(backend, {"a": b"old", "b": b"kept"})
    await put(backend, {"a": b"new"})
    assert await get(backend, "a") == b"new"
    assert await backend.delete("ns", key("a")) is True
    assert await backend.delete("ns", key("a")) is False
    assert await scan(backend) == [(key("b"), b"kept")]


async def test_entries_expire(backend):
    if isinstance(backend, Recordings):
        pytest.skip("a folder keeps every file, and the engine judges its age")
    await put(backend, {"renewed": b"0"}, ttl_seconds=0.05)
    await put(backend, {"renewed": b"1"}, ttl_seconds=1e300)
    await put(backend, {"recording": b"2"}, ttl_seconds=None)
    await put(backend, {"instant": b"3"}, ttl_seconds=1e-9)
    await put(backend, {"brief": b"4", "also brief": b"5"}, ttl_seconds=0.05)

    async def expired():
        return [await get(backend, "brief"), await get(backend, "also brief")] == [None, None]

    await eventually(expired)
    assert dict(await scan(backend)) == {key("renewed"): b"1", key("recording"): b"2"}
    assert await backend.delete("ns", key("brief")) is False
    assert await backend.clear("ns") == 2


async def test_a_namespace_is_only_text(backend):
    namespaces = ["a", "a:b", f"a:{key(0)}", "*", "?", "[a]", "\\a", "a\\", "%", "{a}", "../é '"]
    for namespace in namespaces:
        await put(backend, {0: namespace.encode()}, namespace)
    for namespace in namespaces:
        assert await get(backend, 0, namespace) == namespace.encode()
        assert await scan(backend, namespace) == [(key(0), namespace.encode())]
    for namespace in namespaces:
        assert await backend.clear(namespace) == 1
        assert await get(backend, 0, namespace) is None


async def test_many_entries_and_many_readers(backend):
    values = {n: b"%d" % n for n in range(1200)}
    await put(backend, values)
    found = await asyncio.gather(*(get(backend, n) for n in range(1300)))
    assert found == [*values.values(), *[None] * 100]
    assert sorted(await scan(backend)) == sorted((key(n), value) for n, value in values.items())
    assert await backend.clear("ns") == 1200


async def test_cancelled_reads_leave_the_others_their_own_values(backend):
    await put(backend, {n: b"%d" % n for n in range(30)})
    for turns in range(6):
        readers = [asyncio.create_task(get(backend, n)) for n in range(30)]
        for _ in range(turns):
            await asyncio.sleep(0)
        for reader in readers[::2]:
            reader.cancel()
        assert await asyncio.gather(*readers[1::2]) == [b"%d" % n for n in range(1, 30, 2)]


async def test_it_behaves_as_a_dict_under_random_operations(backend):
    dice, model = random.Random(1), {"x": {}, "y": {}}
    for step in range(200):
        namespace, name, roll = dice.choice("xy"), dice.randrange(6), dice.random()
        expected = model[namespace]
        if roll < 0.4:
            expected[name] = b"%d" % step
            await put(backend, {name: expected[name]}, namespace)
        elif roll < 0.6:
            assert await backend.delete(namespace, key(name)) == bool(expected.pop(name, None))
        elif roll < 0.63:
            assert await backend.clear(namespace) == len(expected)
            expected.clear()
        else:
            assert await get(backend, name, namespace) == expected.get(name)


async def test_aclose_leaves_nothing_but_the_data(backend):
    def held():
        return asyncio.all_tasks(), set(threading.enumerate()), psutil.Process().num_fds()

    tasks, threads, descriptors = held()
    await put(backend, dict.fromkeys(range(10), b"v"))
    assert await get(backend, 0) == b"v"
    await backend.aclose()
    await backend.aclose()
    assert held()[0] <= tasks and held()[1] <= threads and held()[2] <= descriptors
    assert await get(backend, 1) == b"v"


@pytest.mark.filterwarnings("error")
def test_one_event_loop_after_another(unopened):
    async def read_and_close():
        async with aclosing(unopened):
            return await get(unopened, "a")

    asyncio.run(put(unopened, {"a": b"v"}))
    assert asyncio.run(get(unopened, "a")) == b"v"
    assert asyncio.run(read_and_close()) == b"v"
    assert asyncio.run(read_and_close()) == b"v"


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("turns", [1, 2, 3, 5, 20])
def test_a_cancelled_task_can_still_write_as_its_loop_ends(unopened, turns, caplog):
    async def publisher():
        try:
            await asyncio.Event().wait()
        finally:
            await put(unopened, dict.fromkeys(range(10), b"late"))
            await unopened.aclose()

    async def script():
        tasks = [asyncio.create_task(work) for work in (publisher(), get(unopened, "a"))]
        for _ in range(turns):
            await asyncio.sleep(0)
        return tasks

    async def read():
        async with aclosing(unopened):
            return await scan(unopened)

    asyncio.run(script())
    assert len(asyncio.run(read())) == 10
    assert caplog.text == ""
