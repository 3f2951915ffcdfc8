"""Which requests run live, and why."""

import logging
import math
import uuid

import pytest

from relay_async import LLMRequest
from tests.providers import (
    CHAT,
    GEMINI,
    MESSAGES,
    NAMES,
    RESPONSES,
    SURFACES,
    Provider,
    Script,
    ask,
    body,
    decisions,
    drain,
    request,
    watched,
)


async def fate(surface, sent, **settings):
    """ "cached", or the reason why both calls ran live with the request untouched."""
    provider = Provider(surface)
    async with watched(**settings) as runtime:
        for _ in range(2):
            await runtime.execute(NAMES[surface], sent, provider)
    if decisions(runtime) == ["miss", "hit"] and provider.calls == 1:
        return "cached"
    assert provider.requests == [sent, sent]
    assert [mark.status for mark in runtime.seen] == ["bypass", "bypass"]
    assert runtime.stats.bypasses_by_reason == {runtime.seen[0].reason: 2}
    return runtime.seen[0].reason


def at_temperature(surface, *value):
    content = body(surface)
    holder = content.get("generationConfig", content)
    del holder["temperature"]
    holder.update(zip(["temperature"], value, strict=False))
    return LLMRequest({}, content)


@pytest.mark.parametrize("surface", SURFACES)
async def test_only_a_numeric_zero_temperature_is_deterministic(surface):
    for value in (0, 0.0):
        assert await fate(surface, at_temperature(surface, value)) == "cached"
    for value in ([], [None], [False], ["0"], [0.2]):
        sampled = at_temperature(surface, *value)
        assert await fate(surface, sampled) == "nondeterministic_temperature"
        assert await fate(surface, sampled, cache_nondeterministic=True) == "cached"


async def test_geminis_temperature_is_in_its_generation_config():
    assert await fate(GEMINI, request(GEMINI, generationConfig={}, temperature=0)) != "cached"
    snake = request(GEMINI, generationConfig=None, generation_config={"temperature": 0})
    assert await fate(GEMINI, snake) == "cached"


async def test_the_first_sampled_bypass_warns_once_and_names_the_setting(caplog):
    await fate(CHAT, request(temperature=1))
    [warning] = [record for record in caplog.records if record.levelno >= logging.WARNING]
    assert "cache_nondeterministic" in warning.getMessage()


def said(*parts):
    return [{"role": "user", "content": list(parts)}]


FILE_SOURCE = {"type": "document", "source": {"type": "file", "file_id": "f"}}
MCP_ADDITION = {"type": "tool_addition", "tool": {"definition": {"type": "mcp_toolset"}}}
CASES = {
    "stateful_store": [
        (CHAT, {"store": True}),
        (CHAT, {"store": 0}),
        (CHAT, {"store": "false"}),
        (RESPONSES, {"store": True}),
        (RESPONSES, {"store": None}),
        (RESPONSES, {"background": True}),
        (GEMINI, {"generationOutputConfig": {"uri": "x"}}),
    ],
    "stateful_previous_response_id": [
        (RESPONSES, {"previous_response_id": "r"}),
        (RESPONSES, {"prompt_cache_options": {"comparison_response_id": "r"}}),
        (MESSAGES, {"diagnostics": {"previous_message_id": "m"}}),
    ],
    "stateful_conversation": [
        (RESPONSES, {"conversation": "c"}),
        (MESSAGES, {"container": "c"}),
        (MESSAGES, {"thread": {}}),
        (GEMINI, {"continuation_token": "t"}),
    ],
    "stateful_reference": [
        (CHAT, {"messages": [{"role": "assistant", "audio": {"id": "a"}}]}),
        (CHAT, {"messages": said({"type": "file", "file": {"file_id": "f"}})}),
        (RESPONSES, {"input": [{"id": "msg_1"}]}),
        (RESPONSES, {"input": [{"type": "item_reference", "id": "msg_1"}]}),
        (RESPONSES, {"input": said({"type": "input_file", "file_id": "f"})}),
        (RESPONSES, {"prompt": {"id": "p"}}),
        (MESSAGES, {"messages": said(FILE_SOURCE)}),
        (MESSAGES, {"messages": said({"tool_use_id": "t", "content": [FILE_SOURCE]})}),
        (MESSAGES, {"messages": said({"type": "container_upload", "file_id": "f"})}),
        (GEMINI, {"cachedContent": "c"}),
        (GEMINI, {"contents": [{"parts": [{"file_data": {"file_uri": "u"}}]}]}),
    ],
    "cache_warm_up": [
        (RESPONSES, {"prompt_cache_options": {"prewarm": True}}),
        (MESSAGES, {"max_tokens": 0}),
    ],
    "hosted_tool": [
        (CHAT, {"tools": [{"type": "code_interpreter"}]}),
        *((RESPONSES, {"tools": [{"type": kind}]}) for kind in ("mcp", "clock", "invented")),
        (RESPONSES, {"tools": [{"type": "shell", "environment": {"type": "container_auto"}}]}),
        (RESPONSES, {"input": [{"type": "additional_tools", "tools": [{"type": "mcp"}]}]}),
        (MESSAGES, {"mcp_servers": [{"url": "u"}]}),
        (MESSAGES, {"tools": [{"type": "code_execution_20260120", "name": "code_execution"}]}),
        (MESSAGES, {"messages": said(MCP_ADDITION)}),
        (GEMINI, {"tools": [{"codeExecution": {}}]}),
        (GEMINI, {"tools": {"invented": {}}}),
    ],
    "unrepresentable_number": [
        *((CHAT, {"seed": seed}) for seed in (2**53 + 1, -(2**53) - 1, 2**70, math.nan)),
    ],
    "canonicalization_failed": [
        (CHAT, {"seed": uuid.UUID(int=1)}),
        (CHAT, {"messages": [{"role": "user", "content": "\ud800"}]}),
        (CHAT, {"messages": [object()]}),
    ],
    "cached": [
        (CHAT, {"store": None, "previous_response_id": None, "tools": None}),
        (CHAT, {"seed": 2**53}),
        (CHAT, {"seed": -(2**53)}),
        (CHAT, {"tools": [{"type": "function", "function": {"name": "f"}}]}),
        (CHAT, {"web_search_options": {}}),
        (RESPONSES, {"input": "Plain text", "background": False}),
        (RESPONSES, {"tools": [{"type": "web_search"}, {"type": "function"}, {"type": "shell"}]}),
        (MESSAGES, {"tools": [{"name": "f"}, {"type": "bash_1"}, {"type": "web_search_1"}]}),
        (GEMINI, {"tools": [{"function_declarations": []}, {"googleSearch": {}}]}),
    ],
}


@pytest.mark.parametrize(
    ("expected", "surface", "fields"),
    [(expected, *case) for expected, cases in CASES.items() for case in cases],
)
async def test_eligibility(expected, surface, fields):
    assert await fate(surface, LLMRequest({}, body(surface) | fields)) == expected


async def test_responses_store_unless_told_not_to():
    content = body(RESPONSES)
    del content["store"]
    assert await fate(RESPONSES, LLMRequest({}, content)) == "stateful_store"


async def test_a_gemini_request_must_name_its_model():
    assert await fate(GEMINI, request(GEMINI, model=None)) == "model_unknown"


async def test_a_body_that_is_no_object_runs_live():
    assert await fate(CHAT, LLMRequest({}, "text")) == "unparseable_body"


async def test_a_request_over_64_mib_runs_live():
    assert await fate(CHAT, request(prompt="x" * 2**26)) == "too_large"


async def test_a_stream_of_an_unknown_surface_runs_live():
    provider, sent = Script(["a", "b"]), LLMRequest({}, {"query": "q", "temperature": 0})
    async with watched() as runtime:
        for _ in range(2):
            assert await drain(runtime.stream("x", sent, provider.stream)) == ["a", "b"]
    assert (decisions(runtime), provider.calls) == (["bypass:stream_no_codec"] * 2, 2)


async def test_sequence_gives_each_repeat_its_own_sample_and_the_same_ones_next_time(tmp_path):
    settings = {
        "cache_nondeterministic": "sequence",
        "backend": {"kind": "sqlite", "config": {"path": tmp_path / "cache.db"}},
    }
    provider, sampled = Provider(), request(temperature=1)
    for run in range(2):
        async with watched(**settings) as runtime:
            if run == 0:
                with pytest.raises(OSError):
                    await runtime.execute("openai", sampled, Script(OSError()))
            answers = [await ask(runtime, provider, sampled, stream=n % 2) for n in range(5)]
            assert answers == [f"answer {n}" for n in range(1, 6)]
            assert {await ask(runtime, provider, request()) for _ in range(2)} == {"answer 6"}
    assert provider.calls == 6


async def test_invalidating_a_sequence_drops_its_latest_sample():
    provider, sampled = Provider(), request(temperature=1)
    async with watched(cache_nondeterministic="sequence") as runtime:
        await ask(runtime, provider, sampled)
        await ask(runtime, provider, sampled)
        assert await runtime.invalidate("openai", sampled)
        assert await ask(runtime, provider, sampled) == "answer 3"
    keys = [mark.attributes["nemo_relay.response_cache.key_hash"] for mark in runtime.seen]
    assert keys[0] != keys[1] == keys[2]
