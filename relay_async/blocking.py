"""The runtime for sync code."""

import atexit
import os
import sys
import threading
import weakref
from collections.abc import AsyncIterable, Awaitable, Callable, Iterable, Mapping
from functools import partial, wraps
from inspect import iscoroutine, iscoroutinefunction
from multiprocessing import util
from typing import TYPE_CHECKING, Any, ParamSpec, Self, TypeVar

from relay_async.cache.explain import Explanation
from relay_async.call import Call, current_options
from relay_async.config import AdaptiveConfig
from relay_async.core import RuntimeBase
from relay_async.decorator import ToolFunction
from relay_async.iteration import LLMStream
from relay_async.middleware import Route
from relay_async.portal import BlockingIterator, Caller, Portal
from relay_async.request import LLMRequest
from relay_codecs.usage import Usage

if TYPE_CHECKING:
    import httpx2

P = ParamSpec("P")
T = TypeVar("T")

_RUNTIMES: "weakref.WeakSet[BlockingRuntime]" = weakref.WeakSet()
_STARTED: "dict[BlockingRuntime, Portal]" = {}  # Held strongly, so that pending writes get out.


class BlockingStream(BlockingIterator[dict[str, Any]]):
    """The chunks of one call, live or replayed."""

    @property
    def usage(self) -> Usage | None:
        stream: LLMStream = self._items
        return stream.usage

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()


class BlockingRuntime(RuntimeBase):
    """`AdaptiveRuntime`'s methods, for sync code on any number of threads.

    It starts on first use, flushes when the process exits, and starts afresh in a forked child.
    """

    def __init__(self, config: AdaptiveConfig | Mapping[str, Any]) -> None:
        super().__init__(config)
        if self._core.engine is not None:
            self._core.engine.reads_ahead = False  # The read would be on the reader's own thread.
        self._portal: weakref.ref[Portal] | None = None
        self._is_shut_down = False
        self._lock = threading.Lock()
        _RUNTIMES.add(self)

    def register(self) -> None:
        self._is_shut_down = False
        self._wait(self._core.lifecycle.start)

    def shutdown(self) -> None:
        self._wait(self._core.lifecycle.stop)
        with self._lock:
            self._is_shut_down = True
            if (portal := _STARTED.pop(self, None)) is None:
                return
        thread, finalizer = portal.thread, portal.finalizer
        del portal
        if not finalizer.alive:  # Otherwise a call is still under way, and the thread outlasts it.
            thread.join(1.0)

    def __enter__(self) -> Self:
        self.register()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.shutdown()

    def wait_for_idle(self) -> None:
        self._wait(self._core.marks.idle)

    def flush(self) -> None:
        self._wait(self._core.flush)

    def execute(self, provider: str, request: LLMRequest, call: Callable[[LLMRequest], Any]) -> Any:
        return self._handle(self._core.calls, Call(provider, call, current_options()), request)

    def stream(
        self, provider: str, request: LLMRequest, call: Callable[[LLMRequest], Iterable[Any]]
    ) -> BlockingStream:
        caller, core = self._caller(), self._core
        managed = Call(provider, partial(caller.iterate, _call_sync, call), current_options())
        chunks = LLMStream(partial(core.streams.handle, managed, request), core.lifecycle.ensure)
        return BlockingStream(caller, chunks)

    def execute_tool(self, name: str, arguments: Any, call: Callable[[Any], Any]) -> Any:
        return self._handle(self._core.tools, Call(name, call, current_options()), arguments)

    def tool(self, name: str | None = None) -> Callable[[Callable[P, T]], Callable[P, T]]:
        def decorate(function: Callable[P, T]) -> Callable[P, T]:
            if iscoroutinefunction(function):
                raise TypeError("An async function needs AdaptiveRuntime.tool()")
            tool = ToolFunction(
                function, name or self._tool_name(function), sys._getframe(1).f_locals
            )

            @wraps(function)
            def managed(*args: P.args, **kwargs: P.kwargs) -> T:
                result: T = self._handle(self._core.tools, *tool.bind(args, kwargs))
                return result

            return managed

        return decorate

    def invalidate(
        self,
        provider: str | None = None,
        request: LLMRequest | None = None,
        *,
        key: str | None = None,
    ) -> bool:
        return self._wait(partial(self._core.invalidate, provider, request, key))

    def explain(self, provider: str, request: LLMRequest) -> Explanation:
        return self._wait(partial(self._core.explain, provider, request))

    def transport(self, inner: "httpx2.BaseTransport | None" = None) -> "httpx2.BaseTransport":
        from relay_async.http.transports import CacheTransport

        return CacheTransport(self._core.exchange, self._caller, inner)

    def wrap(self, client: T) -> T:
        """A copy of a sync openai, anthropic or google-genai client that uses this runtime."""
        from relay_async.http.clients import wrap_sync

        return wrap_sync(client, self.transport)

    def _handle(self, route: Route, call: Call, request: Any) -> Any:
        caller = self._caller()
        call.run = partial(caller.run, _call_sync, call.run)

        async def work() -> Any:
            await self._core.lifecycle.ensure()
            return await route.handle(call, request)

        return caller.finish(work)

    def _wait(self, work: Callable[[], Awaitable[T]]) -> T:
        return self._caller().finish(work)

    def _caller(self) -> Caller:
        return Caller(_STARTED.get(self) or self._open_portal())

    def _open_portal(self) -> Portal:
        """A call under way keeps the last one open, and the engine must never be on two loops."""
        with self._lock:
            if (portal := self._portal() if self._portal else None) is None:
                portal = Portal()
                self._portal = weakref.ref(portal)
            if not self._is_shut_down:  # Otherwise the call runs live, and the thread ends with it.
                _STARTED[self] = portal
            return portal

    def _start_afresh(self) -> None:
        self._lock = threading.Lock()
        if self._portal and (portal := self._portal()):
            portal.finalizer.detach()  # It would wake the parent's loop.
        self._portal = None
        self._core.lifecycle.forget_loop()
        if self._core.engine is not None:
            self._core.engine.reopen_backend()


def _call_sync(function: Callable[[Any], T], request: Any) -> T:
    if iscoroutine(result := function(request)):
        result.close()
    elif not isinstance(result, AsyncIterable) or isinstance(result, Iterable):
        return result
    raise TypeError("An async function needs an AdaptiveRuntime")


def _stop_all() -> None:
    """Keeps the threads: a later exit handler may make a call, when no thread can be started."""
    for runtime in list(_STARTED):
        runtime._wait(runtime._core.lifecycle.stop)


def _after_fork() -> None:
    for runtime in _RUNTIMES:
        runtime._start_afresh()
    _STARTED.clear()


def _at_worker_exit(stop: Callable[[], None]) -> None:
    """A child of `multiprocessing` may exit without `atexit`."""
    util.Finalize(None, stop, exitpriority=0)


atexit.register(_stop_all)
_at_worker_exit(_stop_all)
util.register_after_fork(_stop_all, _at_worker_exit)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
