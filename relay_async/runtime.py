"""The runtime for async code."""

import asyncio
import sys
from collections.abc import AsyncIterable, Awaitable, Callable, Coroutine, Iterable
from contextvars import ContextVar
from functools import partial, wraps
from typing import TYPE_CHECKING, Any, ParamSpec, Protocol, Self, TypeVar, overload

from relay_async.cache.explain import Explanation
from relay_async.call import Call, current_options
from relay_async.core import RuntimeBase
from relay_async.decorator import ToolFunction
from relay_async.errors import RelayError
from relay_async.iteration import LLMStream
from relay_async.request import LLMRequest

if TYPE_CHECKING:
    import httpx2

P = ParamSpec("P")
T = TypeVar("T")

Chunks = AsyncIterable[Any] | Iterable[Any]
StreamFunction = Callable[[LLMRequest], Chunks | Awaitable[Chunks]]

_ENCLOSING: ContextVar[tuple["AdaptiveRuntime", ...]] = ContextVar("relay_async", default=())
_REGISTERED: list["AdaptiveRuntime"] = []


class ToolDecorator(Protocol):
    @overload
    def __call__(
        self, function: Callable[P, Coroutine[Any, Any, T]], /
    ) -> Callable[P, Coroutine[Any, Any, T]]: ...
    @overload
    def __call__(self, function: Callable[P, T], /) -> Callable[P, Coroutine[Any, Any, T]]: ...


class AdaptiveRuntime(RuntimeBase):
    """Runs LLM and tool calls through the cache. It belongs to one event loop at a time.

    A bad configuration raises `ConfigError` here. Nothing after that raises because a store fails,
    except in the record and replay modes.
    """

    async def register(self) -> None:
        """Starts the runtime, and makes it the one that `llm.execute` and the like use."""
        await self._core.lifecycle.start()
        _REGISTERED[:] = [other for other in _running(_REGISTERED) if other is not self] + [self]

    async def shutdown(self) -> None:
        """Writes out what is pending, within a deadline, and stops. Later calls run live."""
        await self._core.lifecycle.stop()
        _REGISTERED[:] = [other for other in _REGISTERED if other is not self]

    async def __aenter__(self) -> Self:
        await self.register()
        _ENCLOSING.set((*_ENCLOSING.get(), self))
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        # Not a token's `reset`, since a fixture may exit in another context than it entered.
        _ENCLOSING.set(tuple(other for other in _ENCLOSING.get() if other is not self))
        await self.shutdown()

    def wait_for_idle(self) -> Awaitable[None]:
        """Waits until async subscribers have had every mark. It does not wait for writes."""
        return self._core.marks.idle()

    async def flush(self) -> None:
        """Waits until every answer so far is written to the store, or dropped."""
        await self._core.flush()

    async def execute(
        self, provider: str, request: LLMRequest, call: Callable[[LLMRequest], Any]
    ) -> Any:
        """The answer to a request, from the cache or from `call(request)`, sync or async."""
        core = self._core
        if core.lifecycle.loop is not asyncio.get_running_loop():
            await core.lifecycle.ensure()
        return await core.calls.handle(Call(provider, call, current_options()), request)

    def stream(self, provider: str, request: LLMRequest, call: StreamFunction) -> LLMStream:
        """The chunks of an answer, replayed from the cache or live from `call(request)`."""
        core = self._core
        managed = Call(provider, call, current_options())
        return LLMStream(partial(core.streams.handle, managed, request), core.lifecycle.ensure)

    async def execute_tool(self, name: str, arguments: Any, call: Callable[[Any], Any]) -> Any:
        """A tool's result, from the cache if its policy allows, or from `call(arguments)`."""
        core = self._core
        if core.lifecycle.loop is not asyncio.get_running_loop():
            await core.lifecycle.ensure()
        return await core.tools.handle(Call(name, call, current_options()), arguments)

    def tool(self, name: str | None = None) -> ToolDecorator:
        """Decorates a function as the tool `name`, by default its own. The result is async."""
        core = self._core

        def decorate(function: Callable[..., Any]) -> Any:
            tool = ToolFunction(
                function, name or self._tool_name(function), sys._getframe(1).f_locals
            )

            @wraps(function)
            async def managed(*args: Any, **kwargs: Any) -> Any:
                await core.lifecycle.ensure()
                return await core.tools.handle(*tool.bind(args, kwargs))

            return managed

        return decorate

    async def invalidate(
        self,
        provider: str | None = None,
        request: LLMRequest | None = None,
        *,
        key: str | None = None,
    ) -> bool:
        """Drops a request's entry, or the one with a mark's `key_hash`; says if there was one."""
        return await self._core.invalidate(provider, request, key)

    async def explain(self, provider: str, request: LLMRequest) -> Explanation:
        """What the cache would do with a request, and why. It makes no call and emits no mark."""
        return await self._core.explain(provider, request)

    def transport(
        self, inner: "httpx2.AsyncBaseTransport | None" = None
    ) -> "httpx2.AsyncBaseTransport":
        """An httpx2 transport that caches LLM calls, and sends all else straight to `inner`."""
        from relay_async.http.transports import AsyncCacheTransport

        return AsyncCacheTransport(self._core.exchange, inner)

    def wrap(self, client: T) -> T:
        """A copy of an async openai, anthropic or google-genai client that uses this runtime."""
        from relay_async.http.clients import wrap_async

        return wrap_async(client, self.transport)


def current_runtime() -> AdaptiveRuntime | None:
    """The runtime of the enclosing `async with`, else the only registered one."""
    if enclosing := _running(_ENCLOSING.get()):
        return enclosing[-1]
    registered = _running(_REGISTERED)
    if len(registered) > 1:
        raise RelayError(
            f"{len(registered)} runtimes are registered. Make the call inside `async with "
            "runtime:`, or call the runtime's own method."
        )
    return registered[0] if registered else None


def _running(runtimes: Iterable[AdaptiveRuntime]) -> list[AdaptiveRuntime]:
    return [runtime for runtime in runtimes if runtime._core.lifecycle.is_running]
