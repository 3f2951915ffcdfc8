"""A streamed miss and its hit, on a real model. Opt in with RELAY_ASYNC_REAL_MODEL_URL.

The server must speak Chat, Responses and Messages under /v1, as llama.cpp's does.
"""

import json
import os

import httpx2
import pytest

from relay_async import LLMRequest
from tests.providers import (
    CHAT,
    MESSAGES,
    NAMES,
    PATHS,
    RESPONSES,
    body,
    decisions,
    drain,
    text_of,
    watched,
)

URL = os.environ.get("RELAY_ASYNC_REAL_MODEL_URL", "").rstrip("/").removesuffix("/v1")
needs_model = pytest.mark.skipif(not URL, reason="set RELAY_ASYNC_REAL_MODEL_URL to a server's URL")


@needs_model
@pytest.mark.parametrize("surface", [CHAT, RESPONSES, MESSAGES])
async def test_a_hit_has_the_text_of_the_live_stream(surface):
    calls = []

    async def model(request):
        calls.append(request)
        async with (
            httpx2.AsyncClient(timeout=120, trust_env=False) as client,
            client.stream("POST", request.url, json=request.content) as response,
        ):
            async for line in response.raise_for_status().aiter_lines():
                if line.startswith("data: {"):
                    yield json.loads(line.removeprefix("data: "))

    content = body(surface, "What is the capital of France?", model="smollm2", stream=True)
    request = LLMRequest({}, content, url=URL + PATHS[surface])
    async with watched() as runtime:
        live = await drain(runtime.stream(NAMES[surface], request, model))
        replayed = await drain(runtime.stream(NAMES[surface], request, model))
        buffered = await runtime.execute(NAMES[surface], request, None)
    assert text_of(surface, live).strip()
    assert text_of(surface, live) == text_of(surface, replayed) == text_of(surface, buffered)
    assert (decisions(runtime), len(calls)) == (["miss", "hit", "hit"], 1)
