"""A runtime's background work, and the one task that owns it.

A task group must be left by the task that entered it, and `register` and `shutdown` may run in
different tasks. So a task of its own holds the group. When a script ends without `shutdown`, the
event loop cancels that task, and it still writes out what is pending.
"""

import asyncio
from contextlib import suppress
from contextvars import Context

import anyio

from relay_async.cache.engine import Engine
from relay_async.errors import WrongEventLoop
from relay_async.marks import Marks

_DRAIN_SECONDS = 5.0
_CLOSE_SECONDS = 1.0

# An event loop holds its tasks weakly, and a forked child must not tidy up its parent's.
_OWNERS: set[asyncio.Task[None]] = set()


class Lifecycle:
    def __init__(self, engine: Engine | None, marks: Marks) -> None:
        self.loop: asyncio.AbstractEventLoop | None = None
        self._engine = engine
        self._marks = marks
        self._task: asyncio.Task[None] | None = None
        self._stop = asyncio.Event()
        self._was_shut_down = False

    @property
    def is_running(self) -> bool:
        return self.loop is not None and not self.loop.is_closed()

    async def ensure(self) -> None:
        """Starts on first use, and again after a loop has ended, but not after `stop`."""
        if self.loop is not asyncio.get_running_loop() and not self._was_shut_down:
            await self.start()

    async def start(self) -> None:
        while self._is_running_here():
            if not self._stop.is_set():
                return
            await self._stopped()
        self.loop, self._was_shut_down = asyncio.get_running_loop(), False
        self._stop = asyncio.Event()
        self._marks.reset()
        if self._engine is not None:
            self._engine.reset()
            self._engine.is_open = True
        self._task = self.loop.create_task(self._serve(), name="relay-async", context=Context())
        _OWNERS.add(self._task)
        self._task.add_done_callback(_OWNERS.discard)
        await asyncio.sleep(0)  # A task that is cancelled before it starts runs no `finally`.

    async def stop(self) -> None:
        is_running = self._is_running_here()
        self._was_shut_down = True
        if is_running:
            self._stop.set()
            await self._stopped()

    def forget_loop(self) -> None:
        """For a forked child, in which the loop's thread does not exist."""
        self.loop = self._task = None

    def _is_running_here(self) -> bool:
        if not self.is_running:
            return False
        if self.loop is not asyncio.get_running_loop():
            raise WrongEventLoop(
                "This AdaptiveRuntime is running on another event loop. Use one runtime for each "
                "loop, or a BlockingRuntime, which any thread can call."
            )
        return True

    async def _stopped(self) -> None:
        if self._task is not None:
            await asyncio.wait([self._task])  # Unlike a plain await, this passes on no cancel.

    async def _serve(self) -> None:
        try:
            await self._work()
        except asyncio.CancelledError:
            with anyio.move_on_after(_DRAIN_SECONDS):
                if self._engine is not None:
                    await self._engine.publisher.drain()
                await self._marks.drain()
        await self._close()

    async def _work(self) -> None:
        engine = self._engine
        async with anyio.create_task_group() as group:
            group.start_soon(self._marks.deliver)
            if engine is not None:
                group.start_soon(engine.publisher.run)
                group.start_soon(engine.store.probe)
            await self._stop.wait()
            with anyio.move_on_after(_DRAIN_SECONDS):
                if engine is not None:
                    await engine.publisher.flush()
                await self._marks.idle()
            group.cancel_scope.cancel()

    async def _close(self) -> None:
        try:
            if (engine := self._engine) is not None:
                engine.is_open = False
                engine.publisher.drop_all()
                with suppress(Exception), anyio.move_on_after(_CLOSE_SECONDS):
                    await engine.backend.aclose()
        finally:
            self._marks.reset()
            self.loop = self._task = None
