"""The memory backend's budget holds for the whole process."""

import pytest

from tests.scripts import run_script

FILL = """
    import asyncio, sys, psutil
    from relay_async import AdaptiveRuntime
    from tests.providers import CHAT, answer_with, config, request

    BUDGET, SIZE = 16 * 2**20, int(sys.argv[1])

    async def main():
        backend = {"kind": "in_memory", "config": {"max_bytes": BUDGET}}
        async with AdaptiveRuntime(config(backend=backend)) as runtime:
            async def write(n):
                answer = answer_with(CHAT, str(n).ljust(SIZE))
                await runtime.execute("openai", request(prompt=str(n)), lambda _: answer)

            await write(-1)
            await runtime.flush()
            before, count = psutil.Process().memory_info().rss, 20 * BUDGET // SIZE
            for n in range(count):
                await write(n)
            await runtime.flush()
            growth = psutil.Process().memory_info().rss - before
            await write(count - 1)
            await write(0)
            print(growth / BUDGET, runtime.stats.hits, runtime.stats.writes_dropped)

    asyncio.run(main())
"""


@pytest.mark.parametrize("answer_bytes", [20_000, 300_000])
def test_writing_twenty_budgets_grows_the_process_by_one_and_a_half_at_most(answer_bytes):
    growth, hits, dropped = run_script(FILL, answer_bytes).split()
    assert float(growth) <= 1.5
    assert (hits, dropped) == ("1", "0")
