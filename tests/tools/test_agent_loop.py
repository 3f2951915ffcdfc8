"""An agent that invents its own tool-call IDs on every run is still served from the cache."""

import json
import uuid

import pytest

from relay_async import LLMRequest
from tests.providers import (
    CHAT,
    GEMINI,
    MESSAGES,
    RESPONSES,
    SURFACES,
    Provider,
    ask,
    body,
    watched,
)

HISTORY = {CHAT: "messages", RESPONSES: "input", MESSAGES: "messages", GEMINI: "contents"}
TOOLS = {"enabled": True, "classes": {"reads": {"cacheable": True, "members": ["search"]}}}


def turn(surface, arguments, result):
    """A tool call under a fresh ID, and its result."""
    call_id, text = f"call_{uuid.uuid4().hex}", json.dumps(arguments)
    if surface == CHAT:
        call = {"id": call_id, "type": "function", "function": {"name": "f", "arguments": text}}
        return [
            {"role": "assistant", "content": None, "tool_calls": [call]},
            {"role": "tool", "tool_call_id": call_id, "content": result},
        ]
    if surface == RESPONSES:
        return [
            {"type": "function_call", "call_id": call_id, "name": "f", "arguments": text},
            {"type": "function_call_output", "call_id": call_id, "output": result},
        ]
    if surface == MESSAGES:
        call = {"type": "tool_use", "id": call_id, "name": "f", "input": arguments}
        outcome = {"type": "tool_result", "tool_use_id": call_id, "content": result}
        return [{"role": "assistant", "content": [call]}, {"role": "user", "content": [outcome]}]
    call = {"functionCall": {"id": call_id, "name": "f", "args": arguments}}
    outcome = {"functionResponse": {"id": call_id, "name": "f", "response": {"text": result}}}
    return [{"role": "model", "parts": [call]}, {"role": "user", "parts": [outcome]}]


@pytest.mark.parametrize("surface", SURFACES)
@pytest.mark.parametrize("stream", [False, True])
async def test_the_second_run_of_ten_turns_calls_nothing(surface, stream):
    provider, searches = Provider(surface), []

    def search(arguments):
        searches.append(arguments)
        return f"page {uuid.uuid4()}"

    async def run():
        content, said = body(surface), []
        for _ in range(10):
            query = await ask(runtime, provider, LLMRequest({}, content), stream=stream)
            page = await runtime.execute_tool("search", {"q": query}, search)
            content[HISTORY[surface]] += turn(surface, {"q": query}, page)
            said += [query, page]
        return said

    async with watched(tools=TOOLS) as runtime:
        first = await run()
        assert (provider.calls, len(searches)) == (10, 10)
        assert await run() == first
    assert (provider.calls, len(searches), runtime.stats.hits) == (10, 10, 20)
