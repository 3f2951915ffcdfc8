"""One HTTP request through the runtime: the same middleware, cache and marking as any call."""

from contextlib import aclosing
from functools import partial
from typing import TYPE_CHECKING

from relay_async import prices
from relay_async.cache.engine import Engine
from relay_async.cache.outcomes import Hit
from relay_async.cache.stages import items_for
from relay_async.call import Call, current_options
from relay_async.errors import CacheMiss, CallRefused, StoreError
from relay_async.http.bridge import bridge_call, bridge_stream, whole_body
from relay_async.http.conventions import CACHE_NAME, status_headers, take_options
from relay_async.http.messages import Head, HttpRequest, Items, Send, error_response
from relay_async.http.metering import WireMeter
from relay_async.http.planner import WirePlanner
from relay_async.live import account
from relay_async.middleware import Handler, Route, Stage
from relay_async.request import LLMRequest
from relay_async.urls import endpoint_of, is_llm_call

if TYPE_CHECKING:
    from relay_async.core import Core


class Exchange:
    def __init__(self, core: "Core") -> None:
        self._core = core
        self._mode = core.engine.mode if core.engine else "cache"
        self._other_endpoints: Handler = self._send
        stages: list[tuple[int, Stage]] = []
        if core.engine is not None and core.planner is not None:
            config = core.engine.config
            planner = WirePlanner(core.planner, shares_credentials=config.share_across_credentials)
            cache = partial(_cache_response, core.engine, planner)
            stages.append((config.priority, cache))
            self._other_endpoints = partial(cache, self._send)
        self._llm_endpoints = core.middleware.attach(
            Route(
                on="llm",
                streams=True,
                adapters={"llm": bridge_call, "stream": bridge_stream},
                stages=stages + core.marking,
                provider=self._send,
            )
        )

    def handles(self, method: str, url: str) -> bool:
        """If not, the request is none of the cache's business, and goes upstream untouched."""
        return self._mode != "cache" or is_llm_call(method, url)

    async def respond(self, request: HttpRequest, send: Send) -> tuple[Head, Items | None]:
        """The head, and the bytes that follow unless it has the body. The caller closes them.

        Whatever `send` raises comes through unchanged, and so does the `CacheMiss` that
        `options(only_if_cached=True)` promises.
        """
        await self._core.lifecycle.ensure()
        options = take_options(request.headers, current_options())
        is_known = is_llm_call(request.method, request.url)
        handle = self._llm_endpoints.handle if is_known else self._other_endpoints
        items = handle(Call(endpoint_of(request.url).provider, send, options, request), request)
        try:
            head: Head = await anext(items)
            if head.body is not None:
                await anext(items, None)  # Lets the stages finish.
                return head, None
            # Held back so that a failed write can be an error that the SDKs do not retry.
            if self._mode == "record" and not head.is_event_stream():
                head.body = await whole_body(head, items)
                return head, None
        except CacheMiss as miss:
            if current_options().only_if_cached:
                raise
            head = error_response(424 if self._mode == "replay" else 504, "cache_miss", str(miss))
            head.headers.append(("cache-status", f"{CACHE_NAME}; fwd=miss; detail=not_forwarded"))
            return head, None
        except StoreError as error:
            return error_response(424, "recording_failed", str(error)), None
        except CallRefused as refusal:
            return error_response(403, "call_refused", str(refusal)), None
        return head, items

    async def _send(self, call: Call, request: LLMRequest) -> Items:
        prices.preload()  # While the provider works.
        outgoing: HttpRequest = call.detail.updated(request)
        async with aclosing(call.go_live(outgoing)) as items:
            head: Head = await anext(items)
            meter = WireMeter(head) if is_llm_call(outgoing.method, outgoing.url) else None
            try:
                yield head
                async for data in items:
                    if meter is not None:
                        meter.feed(data)
                    yield data
            finally:
                if meter is not None:
                    account(self._core.marks, meter.result(), call, outgoing)


async def _cache_response(
    engine: Engine, planner: WirePlanner, inner: Handler, call: Call, request: LLMRequest
) -> Items:
    plan = planner.plan(call, call.detail.updated(request))
    outcome = await engine.lookup(plan, call.options)
    if type(outcome) is Hit and len(outcome.value) == 1:
        outcome.value[0].headers += status_headers(plan, outcome)
        yield outcome.value[0]
        return
    async with aclosing(items_for(engine, plan, outcome, partial(inner, call, request))) as items:
        head: Head = await anext(items)
        head.headers += status_headers(plan, outcome)
        yield head
        async for data in items:
            yield data
