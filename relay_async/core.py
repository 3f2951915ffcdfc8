"""What the async and the blocking runtime both are: an engine, hooks, and the routes between."""

from collections.abc import Callable, Mapping
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from relay_async import live, prompt_cache
from relay_async.cache.engine import Engine
from relay_async.cache.explain import Explanation
from relay_async.cache.key import parse_key
from relay_async.cache.plan import Bypass, Plan
from relay_async.cache.planner import Planner
from relay_async.cache.stages import cache_call, cache_stream
from relay_async.cache.tools import ToolPlanner
from relay_async.call import current_options
from relay_async.config import AdaptiveConfig, load_adaptive
from relay_async.lifecycle import Lifecycle
from relay_async.marks import Marks, Subscriber
from relay_async.middleware import (
    Middleware,
    Remove,
    Route,
    Stage,
    discard,
    intercept_call,
    intercept_stream,
)
from relay_async.reasons import Reason
from relay_async.request import LLMRequest
from relay_async.stats import Stats

if TYPE_CHECKING:
    from relay_async.http.exchange import Exchange


class Core:
    def __init__(self, config: AdaptiveConfig | Mapping[str, Any]) -> None:
        self.config = load_adaptive(config)
        self.marks = marks = Marks()
        self.middleware = Middleware(marks.sanitizers)
        self.engine: Engine | None = None
        self.planner: Planner | None = None
        calls: list[tuple[int, Stage]] = []
        streams: list[tuple[int, Stage]] = []
        tools: list[tuple[int, Stage]] = []

        if (cache := self.config.response_cache) is not None:
            self.engine = engine = Engine(cache, marks)
            self.planner = Planner(cache, keeps_requests=engine.keeps_requests)
            calls.append((cache.priority, partial(cache_call, engine, self.planner.plan)))
            streams.append((cache.priority, partial(cache_stream, engine, self.planner)))
            if cache.tools is not None and cache.tools.enabled:
                stage = partial(cache_call, engine, ToolPlanner(cache).plan)
                tools.append((cache.tools.priority, stage))

        self.marking: list[tuple[int, Stage]] = []
        if self.config.prompt_cache is not None:
            # Never outside the response cache, where it would change keys.
            priority = max(prompt_cache.PRIORITY, cache.priority if cache else 0)
            self.marking.append(
                (priority, prompt_cache.PromptMarker(self.config.prompt_cache, marks))
            )

        attach = self.middleware.attach
        self.calls = attach(
            Route(
                on="llm",
                streams=False,
                adapters={"llm": intercept_call},
                stages=calls + self.marking,
                provider=partial(live.call_provider, marks),
            )
        )
        self.streams = attach(
            Route(
                on="llm",
                streams=True,
                adapters={"stream": intercept_stream},
                stages=streams + self.marking,
                provider=partial(live.stream_provider, marks),
            )
        )
        self.tools = attach(
            Route(
                on="tool",
                streams=False,
                adapters={"tool": intercept_call},
                stages=tools,
                provider=live.call_function,
            )
        )
        self.lifecycle = Lifecycle(self.engine, marks)

    @cached_property
    def exchange(self) -> "Exchange":
        from relay_async.http.exchange import Exchange

        return Exchange(self)

    async def flush(self) -> None:
        await self.lifecycle.ensure()
        if self.engine is not None:
            await self.engine.publisher.flush()

    async def invalidate(
        self, provider: str | None, request: LLMRequest | None, key: str | None
    ) -> bool:
        if (key is None) == (provider is None or request is None):
            raise TypeError("invalidate() takes a provider and a request, or key=")
        await self.lifecycle.ensure()
        if self.engine is None or not self.engine.is_open:
            return False
        if provider is None or request is None:
            return await self.engine.invalidate(parse_key(key or ""))
        plans = [plan for plan in await self._plans(provider, request) if isinstance(plan, Plan)]
        return any([await self.engine.invalidate(plan) for plan in plans])

    async def explain(self, provider: str, request: LLMRequest) -> Explanation:
        await self.lifecycle.ensure()
        if self.engine is None:
            return Explanation.of_bypass(Reason.NOT_CONFIGURED)
        if not self.engine.is_open:
            return Explanation.of_bypass(Reason.SHUT_DOWN)
        return await self.engine.explain(await self._plans(provider, request), current_options())

    async def _plans(self, provider: str, request: LLMRequest) -> list[Plan | Bypass]:
        from relay_async.candidates import candidate_plans

        assert self.engine is not None and self.planner is not None
        request = await self.middleware.rewrite("llm", provider, request)
        return candidate_plans(
            self.planner,
            self.engine.config,
            provider,
            request,
            has_clients="exchange" in vars(self),
        )


class RuntimeBase:
    """The methods that are the same for async and sync callers."""

    def __init__(self, config: AdaptiveConfig | Mapping[str, Any]) -> None:
        self._core = Core(config)
        self._tool_owners: dict[str, str] = {}

    @property
    def config(self) -> AdaptiveConfig:
        return self._core.config

    @property
    def middleware(self) -> Middleware:
        return self._core.middleware

    @property
    def stats(self) -> Stats:
        """The counters as they are now."""
        return self._core.marks.stats.snapshot()

    def subscribe(self, callback: Subscriber) -> Remove:
        """Passes each mark to `callback`, until the returned function is called.

        A plain callback runs inline. An async one runs in the background, from a bounded queue.
        """
        subscribers = self._core.marks.subscribers
        subscribers.append(callback)
        return partial(discard, subscribers, callback)

    def _tool_name(self, function: Callable[..., Any]) -> str:
        """A tool is its name, so two functions with one would get each other's results."""
        name, owner = function.__name__, f"{function.__module__}.{function.__qualname__}"
        if (first := self._tool_owners.setdefault(name, owner)) != owner:
            raise ValueError(f'{first} is already the tool {name!r}; name {owner} with tool("...")')
        return name
