"""The chain that a call passes through: guardrails, request intercepts, execution intercepts.

A *stage* takes the handler inside it, the call and the request. The cache is one stage among the
user's. Stages are composed when something is registered, so a call pays only for those present.
"""

from bisect import insort
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping, Sequence
from contextlib import aclosing, suppress
from dataclasses import dataclass, field
from functools import partial
from inspect import isawaitable
from operator import attrgetter, itemgetter
from typing import Any, Literal, TypeVar

from relay_async.call import Call
from relay_async.errors import CallRefused
from relay_async.iteration import chunks_from
from relay_async.marks import Sanitizer

T = TypeVar("T")
Handler = Callable[[Call, Any], Any]
Stage = Callable[[Handler, Call, Any], Any]
Remove = Callable[[], None]

Guardrail = Callable[[str, Any], str | Awaitable[str | None] | None]
RequestIntercept = Callable[[str, Any], Any]
ExecutionIntercept = Callable[[str, Any, Callable[[Any], Any]], Any]
Adapter = Callable[[ExecutionIntercept, Handler, Call, Any], Any]
"""Runs a user's execution intercept as a stage."""

DEFAULT_PRIORITY = 100


@dataclass(frozen=True, eq=False)
class _Hook:
    role: Literal["guardrail", "request", "execution"]
    on: str
    priority: int
    function: Callable[..., Any]


@dataclass(eq=False)
class Route:
    """The built-in stages of one kind of call. `handle` is them and the user's, composed."""

    on: Literal["llm", "tool"]
    streams: bool
    adapters: Mapping[str, Adapter]
    stages: Sequence[tuple[int, Stage]]
    provider: Handler
    handle: Handler = field(init=False)


class Middleware:
    """A runtime's hooks. Lower priorities run first. Each method returns a remover."""

    def __init__(self, sanitizers: list[Sanitizer]) -> None:
        self._hooks: list[_Hook] = []
        self._routes: list[Route] = []
        self._sanitizers = sanitizers

    def add_guardrail(
        self, guardrail: Guardrail, *, on: Literal["llm", "tool"], priority: int = DEFAULT_PRIORITY
    ) -> Remove:
        """`guardrail(name, request)` returns `None` to allow a call, or a reason to refuse it."""
        return self._add(_Hook("guardrail", on, priority, guardrail), ("llm", "tool"))

    def add_request_intercept(
        self,
        intercept: RequestIntercept,
        *,
        on: Literal["llm", "tool"],
        priority: int = DEFAULT_PRIORITY,
    ) -> Remove:
        """`intercept(name, request)` returns the request, or arguments, to key and to send."""
        return self._add(_Hook("request", on, priority, intercept), ("llm", "tool"))

    def add_execution_intercept(
        self,
        intercept: ExecutionIntercept,
        *,
        on: Literal["llm", "stream", "tool"],
        priority: int = DEFAULT_PRIORITY,
    ) -> Remove:
        """`intercept(name, request, call_next)` wraps all that has a higher priority."""
        return self._add(_Hook("execution", on, priority, intercept), ("llm", "stream", "tool"))

    def add_sanitizer(self, sanitizer: Sanitizer) -> Remove:
        """`sanitizer(mark)` returns the mark to emit, or `None` to emit nothing."""
        self._sanitizers.append(sanitizer)
        return partial(discard, self._sanitizers, sanitizer)

    def attach(self, route: Route) -> Route:
        """Keeps a route's `handle` up to date with the hooks."""
        self._routes.append(route)
        self._compose()
        return route

    async def rewrite(self, on: str, name: str, request: Any) -> Any:
        """A request as the request intercepts would leave it."""
        hooks = [hook for hook in self._hooks if (hook.role, hook.on) == ("request", on)]
        return await _admit(hooks, name, request)

    def _add(self, hook: _Hook, kinds: tuple[str, ...]) -> Remove:
        if hook.on not in kinds:
            raise ValueError(f"on= must be one of {', '.join(kinds)}, not {hook.on!r}")
        insort(self._hooks, hook, key=attrgetter("priority"))
        self._compose()

        def remove() -> None:
            discard(self._hooks, hook)
            self._compose()

        return remove

    def _compose(self) -> None:
        for route in self._routes:
            # The sort is stable, so at equal priority a built-in stage is the outer one.
            stages = [*route.stages] + [
                (hook.priority, partial(route.adapters[hook.on], hook.function))
                for hook in self._hooks
                if hook.role == "execution" and hook.on in route.adapters
            ]
            stages.sort(key=itemgetter(0))
            handle = route.provider
            for _, stage in reversed(stages):
                handle = partial(stage, handle)
            gate = [hook for hook in self._hooks if hook.on == route.on]
            gate = [hook for role in ("guardrail", "request") for hook in gate if hook.role == role]
            if gate:
                handle = partial(_gate_stream if route.streams else _gate_call, gate, handle)
            route.handle = handle


def discard(items: list[T], item: T) -> None:
    with suppress(ValueError):
        items.remove(item)


async def settled(result: T | Awaitable[T]) -> T:
    """The result of a function that may be sync or async."""
    return await result if isawaitable(result) else result


async def intercept_call(
    intercept: ExecutionIntercept, inner: Handler, call: Call, request: Any
) -> Any:
    return await settled(intercept(call.name, request, partial(inner, call)))


async def intercept_stream(
    intercept: ExecutionIntercept, inner: Handler, call: Call, request: Any
) -> AsyncGenerator[Any]:
    opened: list[AsyncGenerator[Any]] = []

    def call_next(request: Any) -> AsyncGenerator[Any]:
        opened.append(inner(call, request))
        return opened[-1]

    try:
        async with aclosing(chunks_from(intercept, call.name, request, call_next)) as chunks:
            async for chunk in chunks:
                yield chunk
    finally:
        for stream in opened:  # A plain `async for` in the intercept would leave them open.
            await stream.aclose()


async def _admit(gate: list[_Hook], name: str, request: Any) -> Any:
    for hook in gate:
        result = await settled(hook.function(name, request))
        if hook.role == "guardrail":
            if result is not None:
                raise CallRefused(result)
        elif result is None:
            raise TypeError("A request intercept must return the request")
        else:
            request = result
    return request


async def _gate_call(gate: list[_Hook], inner: Handler, call: Call, request: Any) -> Any:
    return await inner(call, await _admit(gate, call.name, request))


async def _gate_stream(
    gate: list[_Hook], inner: Handler, call: Call, request: Any
) -> AsyncGenerator[Any]:
    async with aclosing(inner(call, await _admit(gate, call.name, request))) as chunks:
        async for chunk in chunks:
            yield chunk
