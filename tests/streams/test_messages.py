import pytest

from relay_codecs.codec import Ending, Flaw
from relay_codecs.surfaces import CODECS, codec_for_answer
from tests.streams import sdks
from tests.streams.oracle import MESSAGES
from tests.streams.samples import (
    LOSSY,
    TEXT,
    assemble,
    block,
    message,
    messages_stream,
    replay,
    text_block,
    tool_block,
    wire,
)

CODEC = CODECS[MESSAGES]


def test_signed_blocks_keep_their_order_and_bounds():
    answer = assemble(MESSAGES, messages_stream())
    *thinking, text, tool = answer["content"]
    assert thinking == [
        {"type": "thinking", "thinking": "Let me think.", "signature": "first"},
        {"type": "thinking", "thinking": "", "signature": "second"},
        {"type": "redacted_thinking", "data": "hidden"},
    ]
    assert (text["text"], len(text["citations"]), tool["input"]) == (TEXT, 1, {"a": [1, 2]})
    assert answer["usage"] == {"input_tokens": 3, "output_tokens": 9}
    assert CODEC.is_signed(answer)
    assert not CODEC.is_signed(assemble(MESSAGES, message(*text_block(0, "Hi"))))


def test_an_unknown_block_that_comes_whole_survives():
    invented = {"type": "invented", "payload": [1, None], "nothing": None}
    answer = assemble(MESSAGES, message(*block(0, invented)))
    assert answer["content"] == [invented]
    assert CODEC.replays_exactly(answer)


def test_a_fallback_names_the_model():
    fallback = {"type": "fallback", "from": {"model": "m"}, "to": {"model": "other"}}
    answer = assemble(MESSAGES, message(*block(0, fallback), *text_block(1, "Hi")))
    assert answer["model"] == "other"
    assert CODEC.replays_exactly(answer)


@pytest.mark.parametrize(
    "odd",
    [
        [{"type": "invented"}],
        block(0, {"type": "invented"}, {"type": "invented_delta", "x": 1}),
        block(0, {"type": "invented"}, {"type": "text_delta", "text": "Hi"}),
        block(0, {"type": "text", "text": ""}, {"type": "text_delta", "text": "Hi", "tone": "dry"}),
        [*tool_block(0, '{"a', incomplete=True), *text_block(0, "Hi")],
        tool_block(0, '{"a": 18446744073709551617}'),
        text_block(1, "Hi"),
    ],
)
def test_what_no_message_can_hold_is_lossy_but_a_flaw_comes_first(odd):
    assert assemble(MESSAGES, message(*odd)) == LOSSY
    assert assemble(MESSAGES, message(*odd, reason="refusal")) is Flaw.STOP_REASON


def test_cut_tool_input_is_never_made_into_a_smaller_object():
    cut = tool_block(0, '{"a": 1, "b": "cu')
    assert assemble(MESSAGES, message(*cut, reason="max_tokens")) == LOSSY
    assert assemble(MESSAGES, message(*cut, reason="tool_use")) is Flaw.MALFORMED


def test_an_error_event_is_never_stored():
    error = {"type": "error", "error": {"type": "overloaded_error"}}
    assert CODEC.ending(error) is Ending.ERROR
    assert CODEC.flaw(error) is Flaw.PROVIDER_ERROR
    assert assemble(MESSAGES, message(*text_block(0, "Hi"), error)) is Flaw.PROVIDER_ERROR


@pytest.mark.parametrize(
    "reason", ["pause_turn", "refusal", "schema_enforcement_failed", "compaction", "invented"]
)
def test_an_unusable_stop_reason_is_refused(reason):
    assert assemble(MESSAGES, message(*text_block(0, "Hi"), reason=reason)) is Flaw.STOP_REASON


@pytest.mark.parametrize(
    "events", [text_block(0, "Hi")[1:], text_block(0, "Hi") * 2, text_block(0, 7), message()]
)
def test_broken_grammar_is_malformed(events):
    assert assemble(MESSAGES, message(*events)) is Flaw.MALFORMED


def test_a_bare_answer_replays_for_the_sdk_with_no_invented_usage():
    answer = {"content": [{"type": "text", "text": "Hi"}], "stop_reason": "end_turn"}
    assert codec_for_answer(answer) is CODEC and CODEC.replays_exactly(answer)
    read = sdks.accumulated(MESSAGES, wire(MESSAGES, replay(MESSAGES, answer)))
    assert read["content"] == answer["content"]
    assert not any(read["usage"].values())
