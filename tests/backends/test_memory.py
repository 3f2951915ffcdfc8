import pytest

from relay_async.backends.memory import ENTRY_OVERHEAD_BYTES, MemoryBackend
from tests.backends.support import key, put, run_script, scan


def room_for(entries):
    return MemoryBackend(max_bytes=entries * (1 + ENTRY_OVERHEAD_BYTES))


async def test_the_oldest_write_goes_first_even_if_it_was_just_read():
    backend = room_for(3)
    await put(backend, {"a": b"1", "b": b"2", "c": b"3"})
    await put(backend, {"a": b"4"})
    assert backend.get("ns", key("b")) == b"2"
    await put(backend, {"d": b"5"})
    assert await scan(backend) == [(key("d"), b"5"), (key("a"), b"4"), (key("c"), b"3")]


async def test_an_oversized_value_removes_only_the_value_it_would_replace():
    backend = room_for(3)
    await put(backend, {"a": b"1", "b": b"2"})
    await put(backend, {"a": bytes(10_000), "c": b"3"})
    assert await scan(backend) == [(key("c"), b"3"), (key("b"), b"2")]


GROWTH = """
    import psutil
    from relay_async.backends.memory import MemoryBackend

    async def main(size, keys, budget=8 * MIB):
        backend = MemoryBackend(max_bytes=budget)
        before = psutil.Process().memory_info().rss
        for n in range(20 * budget // max(size, 500)):
            await put(backend, {n % keys: b"x" * size})
        assert await get(backend, n % keys) == b"x" * size
        print((psutil.Process().memory_info().rss - before) / budget)

    asyncio.run(main(*map(int, sys.argv[1:])))
"""


@pytest.mark.parametrize(("size", "keys"), [(20, 10**9), (2000, 10**9), (10**6, 10**9), (2000, 1)])
def test_the_process_stays_near_the_budget(size, keys):
    assert float(run_script(GROWTH, str(size), str(keys))) <= 1.5
