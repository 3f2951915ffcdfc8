from dataclasses import astuple

import pytest
from anthropic.types import Message
from google.genai.types import GenerateContentResponse
from hypothesis import given
from hypothesis import strategies as st
from openai.types import CreateEmbeddingResponse
from openai.types.chat import ChatCompletion
from openai.types.responses import Response

from relay_codecs.metering import Meter, usage_of
from relay_codecs.surfaces import CODECS
from relay_codecs.usage import Usage

CHAT = {"prompt_tokens": 100, "completion_tokens": 1, "total_tokens": 101}
RESPONSES = {
    "input_tokens": 100,
    "output_tokens": 1,
    "total_tokens": 101,
    "input_tokens_details": {"cached_tokens": 90, "cache_write_tokens": 4},
}
ANTHROPIC = {
    "input_tokens": 5,
    "output_tokens": 1,
    "cache_read_input_tokens": 900,
    "cache_creation_input_tokens": 40,
}
GEMINI = {
    "promptTokenCount": 100,
    "toolUsePromptTokenCount": 10,
    "cachedContentTokenCount": 90,
    "candidatesTokenCount": 1,
    "thoughtsTokenCount": 7,
    "totalTokenCount": 118,
}
ANSWERS = [
    (ChatCompletion, {"object": "chat.completion", "choices": []}, {"usage": CHAT}),
    (Response, {"object": "response", "output": []}, {"usage": RESPONSES}),
    (Message, {"type": "message", "role": "assistant", "content": []}, {"usage": ANTHROPIC}),
    (GenerateContentResponse, {"candidates": []}, {"usageMetadata": GEMINI}),
    (
        CreateEmbeddingResponse,
        {"object": "list", "data": []},
        {"usage": {"prompt_tokens": 8, "total_tokens": 8}},
    ),
]
USAGES = [
    Usage(100, 1, 101, None, None, 100),
    Usage(100, 1, 101, 90, 4, 100),
    Usage(5, 1, 946, 900, 40, 945),
    Usage(110, 8, 118, 90, None, 110),
    Usage(8, 0, 8, None, None, 8),
]


def metered(*chunks):
    meter = Meter()
    for chunk in chunks:
        meter.feed(chunk)
    return meter


def start(**usage):
    return {"type": "message_start", "message": {"model": "claude", "usage": ANTHROPIC | usage}}


def delta(**usage):
    return {"type": "message_delta", "delta": {}, "usage": usage}


@pytest.mark.parametrize(("answer", "expected"), list(zip(ANSWERS, USAGES, strict=True)))
def test_an_answer_a_bare_report_and_an_sdk_object_read_alike(answer, expected):
    sdk_type, rest, report = answer
    build = sdk_type if sdk_type is GenerateContentResponse else sdk_type.construct
    assert usage_of(rest | report) == usage_of(report) == expected
    assert usage_of(build(**rest, **report)) == expected
    assert usage_of(rest) is usage_of(build(**rest)) is None


@pytest.mark.parametrize(
    "response",
    [None, "text", [], {}, object(), Message, {"usage": 3}, {"usage": {"disk": 0, "cpu": 7}}],
)
def test_what_reports_no_usage_is_none(response):
    assert usage_of(response) is None


def test_a_report_of_no_tokens_is_a_report():
    assert usage_of({"usage": dict.fromkeys(CHAT, 0)}) == Usage()


def test_a_reported_zero_differs_from_no_report():
    first, second = (
        usage_of({"usage": CHAT | {"prompt_tokens_details": {"cached_tokens": cached}}})
        for cached in (0, 90)
    )
    assert (first.cache_read_tokens, second.cache_read_tokens) == (0, 90)
    assert (second.cache_write_tokens, second.context_tokens) == (None, 100)


@pytest.mark.parametrize(
    "name",
    ["prompt_cache_hit_tokens", "num_cached_tokens", "cached_tokens", "cache_read_input_tokens"],
)
def test_compatible_servers_names_for_cache_reads(name):
    assert usage_of({"usage": CHAT | {name: 90}}) == Usage(100, 1, 101, 90, None, 100)


def test_reasoning_left_out_of_the_completion_count_is_put_back():
    fields = CHAT | {"total_tokens": 131, "completion_tokens_details": {"reasoning_tokens": 30}}
    assert usage_of({"usage": fields}) == Usage(100, 31, 131, None, None, 100)


def test_compaction_is_billed_but_is_not_context():
    steps = [{"type": "compaction", "input_tokens": 5000, "output_tokens": 99}, {"type": "message"}]
    assert usage_of({"usage": ANTHROPIC | {"iterations": steps}}) == Usage(
        5005, 100, 6045, 900, 40, 945
    )


def test_usages_add_up():
    chat, _, anthropic, gemini, _ = USAGES
    assert chat + chat == Usage(200, 2, 202, None, None, 200)
    assert sum([chat, anthropic, gemini]) == Usage(215, 10, 1165, 990, 40, 1155)
    assert sum([Usage(cache_write_1h_tokens=2)] * 2).cache_write_1h_tokens == 4
    with pytest.raises(TypeError):
        1 + chat
    with pytest.raises(TypeError):
        chat + 1


def test_running_totals_overwrite_and_nulls_do_not():
    meter = metered(
        start(cache_creation={"ephemeral_1h_input_tokens": 40}),
        delta(output_tokens=10),
        delta(output_tokens=25, input_tokens=None, cache_creation=None),
    )
    assert meter.usage == Usage(5, 25, 970, 900, 40, 945, 40)
    assert (meter.model, meter.codec.surface) == ("claude", "anthropic_messages")


def test_a_fallback_model_replaces_the_first():
    steps = [{"type": "message", "model": "claude"}, {"type": "fallback_message", "model": "other"}]
    assert metered(start(), delta(iterations=steps)).model == "other"


def test_later_edits_to_a_chunk_change_nothing():
    split = {"ephemeral_1h_input_tokens": 40}
    steps = [{"type": "compaction", "input_tokens": 7}]
    chunk = start(cache_creation=split, iterations=steps)
    meter = metered(chunk)
    for part in (split, steps[0], steps, chunk["message"]["usage"]):
        part.clear()
    assert meter.usage == Usage(12, 1, 953, 900, 40, 945, 40)


def test_a_stream_has_no_usage_until_a_chunk_reports_it():
    chunk = {"object": "chat.completion.chunk", "model": "gpt", "choices": [], "usage": None}
    meter = metered("text", None, chunk, b"bytes", [])
    assert (meter.usage, meter.model) == (None, "gpt")
    meter.feed({"usage": CHAT})
    assert meter.usage == metered({"usage": CHAT}).usage == USAGES[0]


NAMES = st.sampled_from(
    [*CHAT, *RESPONSES, *ANTHROPIC, *GEMINI, "usage", "message", "response", "x_groq", "model"]
) | st.sampled_from(["iterations", "type", "cache_creation", "modelVersion", "cached_tokens"])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.just("compaction"),
    lambda values: st.lists(values, max_size=2) | st.dictionaries(NAMES, values),
    max_leaves=4,
)


@given(st.dictionaries(NAMES, VALUES))
def test_odd_values_give_whole_counts(fields):
    for codec in CODECS.values():
        assert isinstance(codec.usage_fields(fields), dict | None)
        assert isinstance(codec.model_of(fields), str | None)
        usage = codec.read_usage(fields)
        assert all(n is None or (type(n) is int and n >= 0) for n in astuple(usage))
        assert usage.total_tokens >= usage.context_tokens + usage.completion_tokens
