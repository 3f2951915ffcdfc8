import json

import pytest
from openai.types.chat import ChatCompletion, ChatCompletionChunk

from relay_codecs.codec import Ending, Flaw
from relay_codecs.surfaces import CODECS, codec_for_answer, codec_for_chunk
from tests.streams import oracle, sdks
from tests.streams.oracle import CHAT
from tests.streams.samples import (
    LOSSY,
    TEXT,
    USAGE,
    assemble,
    call,
    chat,
    chat_stream,
    logprobs,
    replay,
    wire,
)

CODEC = CODECS[CHAT]
HELLO = chat({"role": "assistant", "content": "Hello"})
STOP = chat({}, "stop")


def folded(*deltas):
    result = assemble(CHAT, [*map(chat, deltas), STOP])
    return result["choices"][0]["message"] if isinstance(result, dict) else result


def calls_in(message):
    return [(c["function"]["name"], c["function"]["arguments"]) for c in message["tool_calls"]]


def test_interleaved_choices_stay_apart():
    answer = assemble(CHAT, chat_stream())
    first, second = ChatCompletion.model_validate(answer).choices
    assert (first.message.content, first.message.reasoning_content) == (TEXT, "Let me think.")
    assert (first.finish_reason, second.finish_reason) == ("tool_calls", "length")
    assert [calls_in(choice["message"]) for choice in answer["choices"]] == [
        [("first", '{"a": 1}')],
        [("second", '{"b": 2')],
    ]


def test_a_missing_choice_is_unfinished():
    assert assemble(CHAT, [chat({"content": "Hi"}, "stop", index=1)]) is Flaw.UNFINISHED


@pytest.mark.parametrize("piece", [None, 2])
def test_every_field_survives_all_four_ways_of_storing_and_reading(piece):
    citation = {"url": "https://example.com", "title": "t", "start_index": 0, "end_index": 1}
    message = {
        "role": "assistant",
        "content": TEXT,
        "refusal": "No.",
        "reasoning": "Hmm.",
        "annotations": [{"type": "url_citation", "url_citation": citation}],
        "mood": {"calm": True},
    }
    choice = {"message": message, "finish_reason": "stop", "logprobs": logprobs("a", "a")}
    answer = {
        **HELLO,
        "object": "chat.completion",
        "choices": [{**choice, "index": index, "seed": 4} for index in (0, 1)],
        "service_tier": "flex",
        "vendor": {"region": ["north"]},
        "usage": USAGE,
    }
    chunks = replay(CHAT, answer, piece)
    for chunk in chunks:
        ChatCompletionChunk.model_validate(chunk)
    assert assemble(CHAT, chunks) == answer
    buffered = sdks.parsed(CHAT, json.dumps(answer).encode())
    assert oracle.pruned(sdks.accumulated(CHAT, wire(CHAT, chunks))) == oracle.pruned(buffered)


@pytest.mark.parametrize(
    "first, second, rest",
    [
        ({"id": "a", "index": 0}, {"id": "b", "index": 1}, {"index": 1}),
        ({"id": "a", "index": 1}, {"id": "b", "index": 3}, {"index": 3, "id": ""}),
        ({"id": "a", "index": 0}, {"id": "b", "index": 0}, {"index": 0}),
        ({"id": "a"}, {"id": "b"}, {}),
        ({"id": "a"}, {"id": "b"}, {"id": "b", "name": "f"}),
        ({"id": ""}, {"id": ""}, {}),
        ({"index": 0}, {"index": 1}, {"index": 1, "name": "f"}),
    ],
)
def test_parallel_calls_in_each_dialect(first, second, rest):
    deltas = [call("{}", "f", **first), call('{"a"', "f", **second), call(":1}", **rest)]
    answer = assemble(CHAT, [*map(chat, deltas), STOP])
    expected = [("f", "{}"), ("f", '{"a":1}')]
    assert calls_in(answer["choices"][0]["message"]) == expected
    read = sdks.accumulated(CHAT, wire(CHAT, replay(CHAT, answer, 3)))
    assert calls_in(read["choices"][0]["message"]) == expected


def test_custom_and_legacy_calls_concatenate():
    custom = {"id": "a", "type": "custom", "custom": {"name": "sql", "input": "SELECT"}}
    message = folded(
        {"tool_calls": [{"index": 0, **custom}], "function_call": {"name": "f", "arguments": "{"}},
        {"tool_calls": [{"index": 0, "custom": {"input": " 1"}}]},
        {"function_call": {"arguments": "}"}},
    )
    assert message["tool_calls"] == [{**custom, "custom": {"name": "sql", "input": "SELECT 1"}}]
    assert message["function_call"] == {"name": "f", "arguments": "{}"}


def test_audio_ends_with_a_lone_expiry():
    chunks = [
        chat({"audio": {"id": "a", "transcript": "Hel", "data": "AAAA"}}),
        chat({"audio": {"transcript": "lo", "data": "BB=="}}),
        STOP,
        chat({"audio": {"expires_at": 9}}),
    ]
    answer = assemble(CHAT, chunks)
    audio = {"id": "a", "transcript": "Hello", "data": "AAAABB==", "expires_at": 9}
    assert answer["choices"][0]["message"]["audio"] == audio
    assert CODEC.replays_exactly(answer)


def test_reasoning_blocks_keep_their_bounds_and_signatures():
    kind = {"type": "reasoning.text", "index": 0}
    hidden = {"type": "reasoning.encrypted", "index": 0, "data": "x"}
    fragments = [
        {**kind, "text": "One", "signature": ""},
        {**kind, "text": " more"},
        {**kind, "signature": "s1"},
        {**kind, "text": "Two"},
        {**kind, "signature": "s2"},
        hidden,
        hidden,
    ]
    answer = assemble(CHAT, [*(chat({"reasoning_details": [{**f}]}) for f in fragments), STOP])
    assert answer["choices"][0]["message"]["reasoning_details"] == [
        {**kind, "text": "One more", "signature": "s1"},
        {**kind, "text": "Two", "signature": "s2"},
        hidden,
        hidden,
    ]
    assert CODEC.is_signed(answer) and CODEC.replays_exactly(answer)
    assert not CODEC.is_signed(assemble(CHAT, chat_stream()))


def test_a_repeated_token_keeps_each_logprob():
    chunks = [chat({"content": "a"}, logprobs=logprobs("a")) for _ in range(3)]
    assert assemble(CHAT, [*chunks, STOP])["choices"][0]["logprobs"] == logprobs("a", "a", "a")


def test_an_unknown_object_survives_where_no_field_has_two_values():
    message = folded({"vendor": {"a": 1, "b": None}}, {"vendor": {"a": None, "b": "x", "c": None}})
    assert message["vendor"] == {"a": 1, "b": "x", "c": None}


def test_null_and_absent_stay_distinct():
    assert folded({"content": "Hi", "refusal": None}, {"content": None}) == {
        "role": "assistant",
        "content": "Hi",
        "refusal": None,
    }
    assert folded({"content": ""}) == {"role": "assistant", "content": ""}


@pytest.mark.parametrize(
    "odd",
    [
        [chat({"notes": "ab"}), chat({"notes": "ab"})],
        [chat({"notes": [1]}), chat({"notes": [2]})],
        [chat({"content": [{"type": "thinking"}]})],
        [chat({"audio": {"data": "AA=="}}), chat({"audio": {"data": "AA=="}})],
        [chat(call("{}", "f", index=0)), chat(call("{}", "f", index=0))],
        [chat(call("{", "f")), chat(call("}", "f"))],
        [chat(call("{", "f", index=0, id="a")), chat(call("}", "f", index=0, id="b"))],
        [chat({}, text="something else")],
        [chat({}, message={"content": "Goodbye"})],
        [{**chat({}), "step": "search"}, {**chat({}), "step": "read"}],
        [{"type": "invented", "payload": 1}],
    ],
)
def test_an_ambiguous_merge_is_lossy_but_a_flaw_comes_first(odd):
    assert assemble(CHAT, [HELLO, *odd, STOP]) == LOSSY
    assert assemble(CHAT, [HELLO, *odd]) is Flaw.UNFINISHED


@pytest.mark.parametrize(
    "last, flaw",
    [
        ({"error": {"message": "Overloaded"}}, Flaw.PROVIDER_ERROR),
        ({"object": "error", "message": "Overloaded"}, Flaw.PROVIDER_ERROR),
        ({**STOP, "x_groq": {"error": "over_capacity"}}, Flaw.PROVIDER_ERROR),
        (chat({}, "error", error={"code": 502}), Flaw.PROVIDER_ERROR),
        (chat({}, "content_filter"), Flaw.STOP_REASON),
        (chat({}, "invented"), Flaw.STOP_REASON),
        (chat("text"), Flaw.MALFORMED),
    ],
)
def test_a_failure_counts_before_or_after_the_finish(last, flaw):
    assert assemble(CHAT, [HELLO, STOP, last]) is flaw
    assert assemble(CHAT, [HELLO, last, STOP]) is flaw


def test_only_an_error_ends_a_stream():
    assert CODEC.ending({"error": {"code": 500}}) is Ending.ERROR
    assert CODEC.ending({**STOP, "error": None}) is None


@pytest.mark.parametrize(
    "answer, flaw",
    [
        ({"error": {"message": "No"}}, Flaw.PROVIDER_ERROR),
        ({"object": "chat.completion", "choices": []}, Flaw.MALFORMED),
        ({"choices": [{"finish_reason": "stop"}]}, Flaw.MALFORMED),
        ({"choices": [{"message": {}, "finish_reason": None}]}, Flaw.UNFINISHED),
        ({"choices": [{"message": {}, "finish_reason": "content_filter"}]}, Flaw.STOP_REASON),
    ],
)
def test_a_bad_answer_has_a_flaw(answer, flaw):
    assert CODEC.flaw(answer) is flaw


def test_usage_is_replayed_on_request_and_never_invented():
    counted = assemble(CHAT, [HELLO, STOP, {**STOP, "choices": [], "usage": USAGE}])

    def reports(answer, usage):
        chunks = CODEC.replay(answer, usage, None)
        return [(len(chunk["choices"]), chunk["usage"]) for chunk in chunks if "usage" in chunk]

    assert reports(counted, True) == [(0, USAGE)]
    assert reports(counted, None) == [(1, USAGE)]
    assert reports(counted, False) == []
    assert reports(assemble(CHAT, [HELLO, STOP]), True) == []


def test_bare_chunks_and_answers_replay_for_the_sdk():
    chunks = [{"choices": [{"delta": {"content": "Hi"}}]}, {"choices": [{"finish_reason": "stop"}]}]
    bare = {"model": "m", "choices": [{"message": {"content": "Hi"}, "finish_reason": "stop"}]}
    assert codec_for_chunk(chunks[0]) is codec_for_answer(bare) is CODEC
    for answer in (bare, assemble(CHAT, chunks)):
        assert CODEC.replays_exactly(answer)
        (choice,) = sdks.accumulated(CHAT, wire(CHAT, replay(CHAT, answer)))["choices"]
        assert oracle.pruned(choice["message"]) == {"role": "assistant", "content": "Hi"}


def test_legacy_completions_are_not_chat():
    body = {"object": "text_completion", "choices": [{"text": "Hi", "finish_reason": "stop"}]}
    assert codec_for_answer(body) is codec_for_chunk(body) is None
    assert assemble(CHAT, [body]) is Flaw.MALFORMED
