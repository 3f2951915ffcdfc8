"""Many waits of one length, under one timer.

`asyncio.timeout` sets and cancels a timer for each wait, which costs more than a batched Redis
read. It also counts the time for which a sync provider blocks the event loop, and so would blame
the store for it. Here time passes in ticks, and a tick that comes late counts for little more.
"""

import asyncio
from collections.abc import Awaitable
from typing import Any, TypeVar

T = TypeVar("T")

_TICKS = 25
_LATENESS_SECONDS = 0.002


class Deadlines:
    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._waiting: dict[asyncio.Task[Any], float] = {}
        self._tick = seconds / _TICKS
        self._clock = 0.0
        self._has_timer = False

    async def wait(self, awaitable: Awaitable[T]) -> T:
        """Like `async with asyncio.timeout(seconds): await awaitable`."""
        task = asyncio.current_task()
        assert task is not None
        cancellations = task.cancelling()
        self._waiting[task] = self._clock + self._seconds + self._has_timer * self._tick
        if not self._has_timer:
            self._set_timer(task.get_loop())
        try:
            return await awaitable
        except asyncio.CancelledError:
            if task in self._waiting or task.cancelling() > cancellations + 1:
                raise
            raise TimeoutError from None
        finally:
            if self._waiting.pop(task, None) is None:
                task.uncancel()

    def _set_timer(self, loop: asyncio.AbstractEventLoop) -> None:
        self._has_timer = True
        loop.call_later(self._tick, self._expire, loop, loop.time())

    def _expire(self, loop: asyncio.AbstractEventLoop, since: float) -> None:
        self._clock += min(loop.time() - since, self._tick + _LATENESS_SECONDS)
        self._has_timer = False
        for task, deadline in list(self._waiting.items()):
            if deadline > self._clock:
                self._set_timer(loop)
                return
            del self._waiting[task]
            task.cancel()
