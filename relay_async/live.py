"""The innermost handlers: they call the user's function, and account for what it used."""

from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from typing import Any

from relay_async import prices
from relay_async.call import Call
from relay_async.iteration import chunks_from
from relay_async.marks import Mark, Marks
from relay_async.middleware import settled
from relay_async.request import LLMRequest
from relay_async.urls import endpoint_of
from relay_codecs.metering import Meter


async def call_function(call: Call, arguments: Any) -> Any:
    return await settled(call.go_live(arguments))


async def call_provider(marks: Marks, call: Call, request: LLMRequest) -> Any:
    prices.preload()  # While the provider works.
    answer = await settled(call.go_live(request))
    account(marks, Meter.of(answer), call, request)
    return answer


async def stream_provider(marks: Marks, call: Call, request: LLMRequest) -> AsyncGenerator[Any]:
    prices.preload()
    meter = Meter()
    try:
        async with aclosing(chunks_from(call.go_live, request)) as chunks:
            async for chunk in chunks:
                meter.feed(chunk)
                yield chunk
    finally:
        account(marks, meter, call, request)


def account(marks: Marks, meter: Meter, call: Call, request: LLMRequest) -> None:
    """Counts a live call's use of the provider's cache, and emits its `usage` mark."""
    if (usage := meter.usage) is None:
        return
    saved_usd = None
    if usage.cache_read_tokens or usage.cache_write_tokens:
        stats = marks.stats
        stats.cache_read_tokens += usage.cache_read_tokens or 0
        stats.cache_write_tokens += usage.cache_write_tokens or 0
        saved_usd = prices.prompt_cache_saving_usd(usage, meter.model, call.name, _host(request))
        stats.prompt_cache_saved_usd += saved_usd or 0.0
    if marks.subscribers:
        counts = {
            "prompt_tokens": usage.prompt_tokens,
            "completion_tokens": usage.completion_tokens,
            "total_tokens": usage.total_tokens,
            "cache_read_tokens": usage.cache_read_tokens,
            "cache_write_tokens": usage.cache_write_tokens,
            "context_tokens": usage.context_tokens,
        }
        facts = {"provider": call.name, "model": meter.model, "saved_cost_usd": saved_usd}
        marks.emit(Mark.of("usage", counts, **facts, **counts))


def _host(request: LLMRequest) -> str | None:
    with suppress(ValueError, TypeError):
        return endpoint_of(request.url).host
    return None
