"""Many waits of one length, under one timer.

`asyncio.timeout` sets and cancels a timer for each wait, which costs more than a batched Redis
read. Waits of one length expire in the order they began, so only the oldest needs a timer.
"""

import asyncio
from collections.abc import Awaitable
from typing import Any, TypeVar

T = TypeVar("T")


class Deadlines:
    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._waiting: dict[asyncio.Task[Any], float] = {}
        self._has_timer = False

    async def wait(self, awaitable: Awaitable[T]) -> T:
        """Like `async with asyncio.timeout(seconds): await awaitable`."""
        task = asyncio.current_task()
        assert task is not None
        loop, cancellations = task.get_loop(), task.cancelling()
        self._waiting[task] = deadline = loop.time() + self._seconds
        if not self._has_timer:
            self._has_timer = True
            loop.call_at(deadline, self._expire, loop)
        try:
            return await awaitable
        except asyncio.CancelledError:
            if task in self._waiting or task.cancelling() > cancellations + 1:
                raise
            raise TimeoutError from None
        finally:
            if self._waiting.pop(task, None) is None:
                task.uncancel()

    def _expire(self, loop: asyncio.AbstractEventLoop) -> None:
        now = loop.time()
        for task, deadline in list(self._waiting.items()):
            if deadline > now:
                loop.call_at(deadline, self._expire, loop)
                return
            del self._waiting[task]
            task.cancel()
        self._has_timer = False
