"""How sync code reaches the engine: an event loop on a thread of its own.

A caller blocks while its coroutine runs there. When the coroutine needs the caller's provider
function, it hands that back as a job, so the provider call stays on the caller's thread.
"""

import asyncio
import selectors
import socket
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


class _Loop(asyncio.SelectorEventLoop):
    async def getaddrinfo(self, host: Any, port: Any, **hints: Any) -> Any:
        try:
            return await super().getaddrinfo(host, port, **hints)
        except RuntimeError:  # The flush at exit may have to connect, when no executor takes work.
            return socket.getaddrinfo(host, port, **hints)


class Portal:
    """The loop runs for as long as anyone holds the portal."""

    def __init__(self) -> None:
        # A forked child shares its parent's epoll set, and could take sockets out of it.
        selector = getattr(selectors, "PollSelector", selectors.SelectSelector)()
        self.loop = _Loop(selector)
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
        self._portal = portal
        self._context = copy_context()
        self._job_context: Context | None = None
        self._one_job_at_a_time = threading.Lock()
        self._inbox: _Inbox | None = None  # Only the loop's thread touches this and `_task`.
        self._task: asyncio.Task[None] | None = None

    def wait(self, work: Callable[[], Awaitable[T]]) -> T:
        """Runs `work()` on the loop, and runs its jobs here until it is done."""
        if threading.current_thread() is self._portal.thread:
            raise RelayError("A subscriber or an intercept cannot call its own BlockingRuntime")
        inbox: _Inbox = SimpleQueue()
        loop = self._portal.loop
        loop.call_soon_threadsafe(self._start, work, inbox)
        try:
            while not isinstance(message := inbox.get(), _Outcome):
                message()
        except BaseException:
            loop.call_soon_threadsafe(self._walk_away, inbox)
            raise
        result: T = message.unwrap()
        return result

    async def run(self, function: Callable[..., T], *args: Any) -> T:
        """From the loop: runs a function on the caller's thread or, if it has left, another."""
        loop = self._portal.loop
        done: asyncio.Future[_Outcome] = loop.create_future()
        context = self._job_context = self._job_context or copy_context()

        def job() -> None:
            with self._one_job_at_a_time:
                try:
                    outcome = _Outcome(context.run(function, *args))
                except BaseException as error:
                    outcome = _Outcome(error=error)
            with suppress(RuntimeError):  # The loop has closed.
                loop.call_soon_threadsafe(_resolve, done, outcome)

        if self._inbox is not None:
            self._inbox.put(job)
        else:
            loop.run_in_executor(None, job)
        result: T = (await done).unwrap()
        return result

    async def iterate(self, open_stream: Callable[..., Any], *args: Any) -> AsyncGenerator[Any]:
        """From the loop: a sync stream, opened, read and closed through `run`."""
        items = _closing_after(open_stream, args)
        try:
            while (item := await self.run(next, items, _END)) is not _END:
                yield item
        finally:
            if items.gi_frame is not None:
                await self.run(items.close)

    def _start(self, work: Callable[[], Awaitable[Any]], inbox: _Inbox) -> None:
        async def report() -> None:
            try:
                outcome = _Outcome(await work())
            except BaseException as error:
                outcome = _Outcome(error=error)
            if self._inbox is inbox:
                self._inbox = self._task = None
            inbox.put(outcome)

        self._inbox = inbox
        self._task = self._portal.loop.create_task(report(), context=self._context)

    def _walk_away(self, inbox: _Inbox) -> None:
        """The caller was interrupted. Others may still want the jobs that it was given."""
        if self._inbox is inbox and self._task is not None:
            self._inbox = None
            self._task.cancel()
        with suppress(Empty):
            while not isinstance(message := inbox.get_nowait(), _Outcome):
                self._portal.loop.run_in_executor(None, message)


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
    """An async stream on the portal, read from sync code."""

    def __init__(self, caller: Caller, items: Any) -> None:
        self._caller: Caller | None = caller
        self._items = items

    def __iter__(self) -> Iterator[T]:
        return self

    def __next__(self) -> T:
        if self._caller is not None:
            try:
                item: T = self._caller.wait(self._items.__anext__)
                return item
            except StopAsyncIteration:
                self._caller = None
            except BaseException:
                self._caller = None
                raise
        raise StopIteration

    def close(self) -> None:
        if (caller := self._caller) is not None:
            self._caller = None
            caller.wait(self._items.aclose)
