"""Many waits under one timer behave as `asyncio.timeout` would for each."""

import asyncio
import time

import pytest

from relay_async.cache.deadlines import Deadlines


async def test_each_wait_has_its_own_deadline():
    deadlines, clock = Deadlines(0.03), asyncio.get_running_loop().time

    async def waited(after):
        await asyncio.sleep(after)
        started, never = clock(), asyncio.Future()
        with pytest.raises(TimeoutError):
            await deadlines.wait(never)
        assert never.cancelled() and not asyncio.current_task().cancelling()
        return clock() - started

    assert await deadlines.wait(asyncio.sleep(0, "quick")) == "quick"
    assert min(await asyncio.gather(*map(waited, (0, 0.01, 0.02, 0.1)))) >= 0.029


@pytest.mark.parametrize("has_expired", [False, True])
async def test_a_cancellation_is_never_taken_for_the_deadline(has_expired):
    deadlines, never = Deadlines(0 if has_expired else 60), asyncio.Future()
    never.add_done_callback(lambda _: task.cancel())
    task = asyncio.create_task(deadlines.wait(never))
    await asyncio.sleep(0)
    if not has_expired:
        task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task


async def test_time_for_which_the_loop_is_blocked_is_not_held_against_a_wait():
    async def a_few_turns():
        for _ in range(6):
            time.sleep(0.03)
            await asyncio.sleep(0)
        return "done"

    assert await Deadlines(0.1).wait(a_few_turns()) == "done"
