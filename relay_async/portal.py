"""How sync code reaches the engine: an event loop on a thread of its own.

A caller blocks while its coroutine runs there. When the coroutine needs the caller's provider
function, it hands that back as a job, so the provider call stays on the caller's thread.
"""

import asyncio
import os
import selectors
import socket
import sys
import threading
import weakref
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator
from contextlib import suppress
from contextvars import Context, copy_context
from queue import Empty, SimpleQueue
from typing import Any, Generic, NamedTuple, TypeVar

from relay_async.errors import RelayError

T = TypeVar("T")

_END = object()
_INTERRUPTED = "The thread that was making this call was interrupted"


class _Loop(asyncio.SelectorEventLoop):
    def __init__(self) -> None:
        # A forked child shares its parent's epoll set, and could take sockets out of it.
        super().__init__(getattr(selectors, "PollSelector", selectors.SelectSelector)())
        self._process = os.getpid()

    def call_exception_handler(self, context: dict[str, Any]) -> None:
        """Silent about a stream that was still open at exit, or that a forked child inherited."""
        if not sys.is_finalizing() and self._process == os.getpid():
            super().call_exception_handler(context)

    async def getaddrinfo(self, host: Any, port: Any, **hints: Any) -> Any:
        try:
            return await super().getaddrinfo(host, port, **hints)
        except RuntimeError:  # The flush at exit may have to connect, when no executor takes work.
            return socket.getaddrinfo(host, port, **hints)


class Portal:
    """The loop runs for as long as anyone holds the portal."""

    def __init__(self) -> None:
        self.loop = _Loop()
        stop = self.loop.create_future()
        self.thread = threading.Thread(
            target=_run_loop, args=(self.loop, stop), name="relay-async", daemon=True
        )
        self.thread.start()
        self.finalizer = weakref.finalize(self, self.loop.call_soon_threadsafe, stop.set_result, 0)
        self.finalizer.atexit = False


def _run_loop(loop: asyncio.AbstractEventLoop, stop: asyncio.Future[Any]) -> None:
    with asyncio.Runner(loop_factory=lambda: loop) as runner:
        runner.run(asyncio.wait([stop]))


class _Outcome(NamedTuple):
    value: Any = None
    error: BaseException | None = None

    def unwrap(self) -> Any:
        if self.error is not None:
            raise self.error
        return self.value


_Inbox = SimpleQueue[Callable[[], None] | _Outcome]


class Caller:
    """The sync side of one call, over all the steps of its stream."""

    def __init__(self, portal: Portal) -> None:
        self._portal: Portal | None = portal
        self._loop, self._thread = portal.loop, portal.thread
        self._context = copy_context()
        self._job_context: Context | None = None
        self._one_job_at_a_time = threading.Lock()
        self._was_interrupted = False
        self._inbox: _Inbox | None = None  # Only the loop's thread touches this and `_task`.
        self._task: asyncio.Task[None] | None = None

    def release(self) -> None:
        """Lets the loop stop, even if a traceback holds on to this object."""
        self._portal = None

    def finish(self, work: Callable[[], Awaitable[T]]) -> T:
        """`wait`, for a call's last step."""
        try:
            return self.wait(work)
        finally:
            self.release()

    def wait(self, work: Callable[[], Awaitable[T]]) -> T:
        """Runs `work()` on the loop, and runs its jobs here until it is done."""
        if threading.current_thread() is self._thread:
            raise RelayError("A subscriber or an intercept cannot call its own BlockingRuntime")
        if self._is_stranded():
            raise RelayError("This call cannot go on after a fork, or while Python exits")
        inbox: _Inbox = SimpleQueue()
        try:
            self._loop.call_soon_threadsafe(self._start, work, inbox)
            while not isinstance(message := inbox.get(), _Outcome):
                message()
        except BaseException:
            self._loop.call_soon_threadsafe(self._walk_away, inbox)
            raise
        result: T = message.unwrap()
        return result

    def close(self, work: Callable[[], Awaitable[None]]) -> None:
        """`finish`, for the garbage collector too, which runs on any thread and at any time."""
        if threading.current_thread() is self._thread:
            self._loop.call_soon(self._start, work, None)
            self.release()
        elif not self._is_stranded():
            self.finish(work)

    async def run(self, function: Callable[..., T], *args: Any) -> T:
        """From the loop: runs a function on the caller's thread or, if it has left, another."""
        if self._was_interrupted:  # An intercept must not retry after Ctrl-C.
            raise RelayError(_INTERRUPTED)
        done: asyncio.Future[_Outcome] = self._loop.create_future()
        context = self._job_context = self._job_context or copy_context()

        def job() -> None:
            outcome = _Outcome(error=RelayError(_INTERRUPTED))
            try:
                with self._one_job_at_a_time:
                    if not done.cancelled():
                        outcome = _Outcome(context.run(function, *args))
            except Exception as error:
                outcome = _Outcome(error=error)
            except BaseException:
                # Ctrl-C is for this thread alone. It would stop the loop, or reach the followers.
                self._was_interrupted = True
                raise
            finally:
                with suppress(RuntimeError):  # The loop has closed.
                    self._loop.call_soon_threadsafe(_resolve, done, outcome)

        if self._inbox is not None:
            self._inbox.put(job)
        else:
            _run_elsewhere(job)
        result: T = (await done).unwrap()
        return result

    async def iterate(self, open_stream: Callable[..., Any], *args: Any) -> AsyncGenerator[Any]:
        """From the loop: a sync stream, opened, read and closed through `run`."""
        items = _closing_after(open_stream, args)
        try:
            while (item := await self.run(next, items, _END)) is not _END:
                yield item
        finally:
            # Once stranded, this is the garbage collector, and starting a thread would hang.
            if items.gi_frame is not None and not self._is_stranded():
                await self.run(items.close)

    def _is_stranded(self) -> bool:
        return sys.is_finalizing() or not self._thread.is_alive()

    def _start(self, work: Callable[[], Awaitable[Any]], inbox: _Inbox | None) -> None:
        async def report() -> None:
            try:
                outcome = _Outcome(await work())
            except BaseException as error:
                outcome = _Outcome(error=error)
            if self._inbox is inbox:
                self._inbox = self._task = None
            if inbox is not None:
                inbox.put(outcome)

        self._inbox = inbox
        self._task = self._loop.create_task(report(), context=self._context)

    def _walk_away(self, inbox: _Inbox) -> None:
        """The caller was interrupted. Others may still want the jobs that it was given."""
        if self._inbox is inbox and self._task is not None:
            self._inbox = None
            self._task.cancel()
        with suppress(Empty):
            while not isinstance(message := inbox.get_nowait(), _Outcome):
                _run_elsewhere(message)


def _run_elsewhere(job: Callable[[], None]) -> None:
    """Not in a pool, where a few stalled providers would hold up other calls, and the exit."""
    threading.Thread(target=job, name="relay-async-job", daemon=True).start()


def _resolve(future: asyncio.Future[_Outcome], outcome: _Outcome) -> None:
    if not future.done():
        future.set_result(outcome)


def _closing_after(open_stream: Callable[..., Any], args: tuple[Any, ...]) -> Any:
    source = open_stream(*args)
    try:
        for item in source:  # noqa: UP028 (`yield from` would close a generator twice)
            yield item
    finally:
        if hasattr(source, "close"):
            source.close()


class BlockingIterator(Generic[T]):
    """An async stream on the portal, read from sync code. Any thread may close it."""

    def __init__(self, caller: Caller, items: Any) -> None:
        self._caller = caller
        self._items = items
        self._is_closed = False
        self._is_over = False
        self._reading = threading.Lock()

    def __iter__(self) -> Iterator[T]:
        return self

    def __next__(self) -> T:
        with self._reading:
            if self._is_over:
                raise StopIteration
            try:
                item: T = self._caller.wait(self._items.__anext__)
            except BaseException as error:
                self._is_over = True
                self._caller.release()
                if isinstance(error, StopAsyncIteration):
                    raise StopIteration from None
                raise
        if self._is_closed:
            self.close()
            raise self._closed_error()
        return item

    def close(self) -> None:
        """If another thread is in mid-read, that thread closes the stream when its read ends."""
        self._is_closed = True
        if self._reading.acquire(blocking=False):
            was_over, self._is_over = self._is_over, True
            self._reading.release()
            if not was_over:
                self._caller.close(self._items.aclose)

    def _closed_error(self) -> Exception:
        return RelayError("The stream was closed while it was being read")
