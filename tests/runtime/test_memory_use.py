"""The memory backend's budget holds for the whole process."""

import pytest

from tests.scripts import run_script

FILL = """
    import asyncio, sys, psutil
    from relay_async import AdaptiveRuntime
    from tests.providers import CHAT, answer_with, config, request

    BUDGET, SIZE = int(sys.argv[1]) * 2**20, int(sys.argv[2])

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


# Large answers leave about 10 MB of gaps in the heap, whatever the budget.
@pytest.mark.parametrize(("mib", "answer_bytes"), [(16, 20_000), (64, 300_000)])
def test_writing_twenty_budgets_grows_the_process_by_one_and_a_half_at_most(mib, answer_bytes):
    growth, hits, dropped = run_script(FILL, mib, answer_bytes).split()
    assert float(growth) <= 1.5
    assert (hits, dropped) == ("1", "0")
