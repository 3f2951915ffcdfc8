import pytest

from relay_codecs.codec import Ending, Flaw
from relay_codecs.surfaces import CODECS
from tests.streams import oracle, sdks
from tests.streams.oracle import RESPONSES
from tests.streams.samples import (
    LOSSY,
    TEXT,
    assemble,
    event,
    logprobs,
    replay,
    response,
    responses_stream,
    text_item,
    wire,
)

CODEC = CODECS[RESPONSES]
CITATION = {"type": "file_citation", "file_id": "f", "filename": "f.txt", "index": 0}
REASONING = {"id": "i0", "type": "reasoning", "encrypted_content": "sealed"}
RICH = response(
    {**REASONING, "summary": [{"type": "summary_text", "text": "Let me think."}]},
    text_item(TEXT, annotations=[CITATION], logprobs=logprobs("a")["content"]),
    {**text_item(""), "id": "i2", "content": [{"type": "refusal", "refusal": "No."}]},
    {"id": "i3", "type": "function_call", "call_id": "a", "name": "f", "arguments": '{"a": 1}'},
    {"id": "i4", "type": "custom_tool_call", "call_id": "b", "name": "sql", "input": "SELECT 1"},
    {"id": "i5", "type": "invented_call", "payload": [1, None]},
    usage={"input_tokens": 3, "output_tokens": 5},
)


@pytest.mark.filterwarnings("ignore:Pydantic serializer warnings")
@pytest.mark.parametrize("piece", [None, 3])
def test_a_replay_has_real_deltas_for_every_text(piece):
    events = replay(RESPONSES, RICH, piece)
    assert oracle.streamed_texts(events) == {
        "response.reasoning_summary_text.delta": "Let me think.",
        "response.output_text.delta": TEXT,
        "response.refusal.delta": "No.",
        "response.function_call_arguments.delta": '{"a": 1}',
        "response.custom_tool_call_input.delta": "SELECT 1",
    }
    assert [e["sequence_number"] for e in events] == list(range(len(events)))
    assert [e["annotation"] for e in events if "annotation" in e] == [CITATION]
    assert [e["item"] for e in events if e["type"].endswith("item.done")] == RICH["output"]
    assert events[0]["response"] == response(status="in_progress", usage=None)
    assert assemble(RESPONSES, events) == RICH
    read = sdks.accumulated(RESPONSES, wire(RESPONSES, events))
    assert oracle.pruned(read) == oracle.pruned(RICH)


def test_a_text_goes_through_its_whole_lifecycle():
    events = replay(RESPONSES, response(text_item("Hi")))
    assert [e["type"].removeprefix("response.") for e in events] == [
        *("created", "output_item.added", "content_part.added", "output_text.delta"),
        *("output_text.done", "content_part.done", "output_item.done", "completed"),
    ]
    assert (events[1]["item"]["content"], events[2]["part"]["text"]) == ([], "")


@pytest.mark.parametrize("output", [[], None])
def test_output_left_out_of_the_final_response_is_rebuilt(output):
    events = responses_stream({**response(), "output": output})
    assert assemble(RESPONSES, events) == response(text_item(TEXT))
    del events[-2]
    assert assemble(RESPONSES, events) is Flaw.UNFINISHED


@pytest.mark.parametrize(
    "odd",
    [
        event("invented.delta", delta="x"),
        event("audio.delta", delta="AAAA"),
        event("output_text.delta", output_index=0, delta="more than the final text"),
        event("output_text.annotation.added", annotation=CITATION),
        event("output_item.done", output_index=1, item=REASONING),
    ],
)
def test_what_the_final_response_lacks_is_lossy(odd):
    *events, terminal = responses_stream()
    assert assemble(RESPONSES, [*events, odd, terminal]) == LOSSY
    assert assemble(RESPONSES, [*events, odd]) is Flaw.UNFINISHED


@pytest.mark.parametrize(
    "failure, flaw",
    [
        (event("failed", response=response(status="failed")), Flaw.PROVIDER_ERROR),
        ({"type": "error", "code": "server_error", "message": "No"}, Flaw.PROVIDER_ERROR),
        ({"error": {"message": "No"}}, Flaw.PROVIDER_ERROR),
        (event("incomplete", response=response(status="incomplete")), Flaw.STOP_REASON),
    ],
)
def test_a_failure_is_never_stored(failure, flaw):
    *events, terminal = responses_stream()
    assert CODEC.ending(failure) is Ending.ERROR
    assert assemble(RESPONSES, [*events, failure]) is flaw
    assert assemble(RESPONSES, [*events, failure, terminal]) is flaw


@pytest.mark.parametrize(
    "fields, flaw",
    [
        ({"status": "failed"}, Flaw.PROVIDER_ERROR),
        ({"error": {"code": "server_error"}}, Flaw.PROVIDER_ERROR),
        ({"status": "queued"}, Flaw.UNFINISHED),
        ({"status": "incomplete"}, Flaw.STOP_REASON),
        ({"incomplete_details": {"reason": "max_output_tokens"}}, Flaw.STOP_REASON),
        ({"output": ["text"]}, Flaw.MALFORMED),
    ],
)
def test_a_bad_response_has_a_flaw_even_in_a_completed_event(fields, flaw):
    answer = response(text_item(TEXT)) | fields
    assert CODEC.flaw(answer) is assemble(RESPONSES, responses_stream(answer)) is flaw


def test_a_bare_stream_is_enough():
    completed = event("completed", response={"output": [text_item("Hi")]})
    answer = assemble(RESPONSES, [event("output_text.delta", delta="Hi"), completed])
    read = sdks.accumulated(RESPONSES, wire(RESPONSES, replay(RESPONSES, answer)))
    assert oracle.pruned(read["output"]) == oracle.pruned([text_item("Hi")])


def test_only_encrypted_output_is_signed():
    assert CODEC.is_signed(RICH) and CODEC.is_signed(event("output_item.done", item=REASONING))
    assert not CODEC.is_signed(response(text_item("Hi"), metadata={"signature": "Ann"}))
