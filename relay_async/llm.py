"""LLM calls on the current runtime. With none, they run live."""

from collections.abc import Callable
from functools import partial
from typing import Any

from relay_async.iteration import LLMStream, chunks_from
from relay_async.middleware import settled
from relay_async.request import LLMRequest
from relay_async.runtime import StreamFunction, current_runtime


async def execute(provider: str, request: LLMRequest, call: Callable[[LLMRequest], Any]) -> Any:
    if (runtime := current_runtime()) is None:
        return await settled(call(request))
    return await runtime.execute(provider, request, call)


def stream(provider: str, request: LLMRequest, call: StreamFunction) -> LLMStream:
    if (runtime := current_runtime()) is None:
        return LLMStream(partial(chunks_from, call, request))
    return runtime.stream(provider, request, call)
