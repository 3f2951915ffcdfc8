"""A live stream, and the hit that replays it. It needs no key and no server."""

import asyncio
import time
from collections.abc import AsyncIterator
from typing import Any

from relay_async import AdaptiveConfig, AdaptiveRuntime, LLMRequest, ResponseCacheConfig

ANSWER = "A cache keeps the answers you have paid for, so that asking again costs nothing."


async def slow_provider(request: LLMRequest) -> AsyncIterator[dict[str, Any]]:
    """Stands in for OpenAI's Chat API, a word at a time."""
    labels = {"id": "chatcmpl-1", "object": "chat.completion.chunk", "model": "gpt-4o"}
    words = ANSWER.split()
    for word in words:
        await asyncio.sleep(0.08)
        delta = {"role": "assistant", "content": word + " "}
        yield {**labels, "choices": [{"index": 0, "delta": delta, "finish_reason": None}]}
    yield {**labels, "choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]}
    usage = {"prompt_tokens": 12, "completion_tokens": len(words), "total_tokens": 12 + len(words)}
    yield {**labels, "choices": [], "usage": usage}


async def ask(runtime: AdaptiveRuntime, question: str) -> None:
    body = {
        "model": "gpt-4o",
        "messages": [{"role": "user", "content": question}],
        "temperature": 0,
        "stream_options": {"include_usage": True},
    }
    started = time.perf_counter()
    async for chunk in runtime.stream("openai", LLMRequest({}, body), slow_provider):
        for choice in chunk["choices"]:
            print(choice["delta"].get("content") or "", end="", flush=True)
    print(f"({(time.perf_counter() - started) * 1000:,.1f} ms)")


async def main() -> None:
    print("The provider here is a slow stand-in, not a real model.\n")
    config = AdaptiveConfig(response_cache=ResponseCacheConfig(namespace="quickstart"))
    async with AdaptiveRuntime(config) as runtime:
        runtime.subscribe(lambda mark: mark.status and print(f"{mark.status:>4}: ", end=""))
        await ask(runtime, "What is a cache for?")
        await ask(runtime, "What is a cache for?")
    stats = runtime.stats
    print(f"\nThe hit saved {stats.saved_tokens} tokens (${stats.saved_cost_usd:.5f} on gpt-4o).")


asyncio.run(main())
