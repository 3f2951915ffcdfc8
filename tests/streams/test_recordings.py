"""Real traffic: parse, assemble, replay and frame, judged by the oracle and the official SDKs."""

import json
from dataclasses import dataclass
from functools import cache

import pytest

from relay_codecs.sse import SSEParser
from relay_codecs.surfaces import CODECS
from tests.resources import recordings
from tests.streams import oracle, sdks
from tests.streams.oracle import CHAT, RESPONSES, SURFACES
from tests.streams.samples import LOSSY, assemble, replay, wire

pytestmark = pytest.mark.filterwarnings("ignore:Pydantic serializer warnings")
each_surface = pytest.mark.parametrize("surface", SURFACES)


@dataclass
class Outcome:
    recording: dict
    complete: bool
    chunks: list
    accepted: bool = False
    answer: dict | None = None
    streams: bool = False


def parse(body):
    if body.lstrip().startswith("["):
        return json.loads(body), False
    parser = SSEParser()
    events = parser.feed(body.encode()) + parser.close()
    return [json.loads(e.data) for e in events if e.data != b"[DONE]"], parser.stray


def outcome_of(recording):
    surface = recording["surface"]
    outcome = Outcome(recording, oracle.is_complete(recording), [])
    if recording["stream"]:
        outcome.chunks, stray = parse(recording["response"])
        result = None if stray else assemble(surface, outcome.chunks)
    else:
        answer = json.loads(recording["response"])
        result = CODECS[surface].flaw(answer) or answer
    if result == LOSSY:
        outcome.accepted = outcome.streams = True
    elif isinstance(result, dict):
        outcome.accepted, outcome.answer = True, result
        outcome.streams = CODECS[surface].replays_exactly(result)
    return outcome


@cache
def outcomes(surface):
    return [outcome_of(r) for r in recordings() if r["surface"] == surface and r["status"] == 200]


def replayable(surface):
    return [o for o in outcomes(surface) if o.answer and o.streams]


@each_surface
def test_nearly_every_complete_answer_is_reusable(surface):
    complete = [o for o in outcomes(surface) if o.complete]
    streamed = [o for o in complete if o.recording["stream"]]
    buffered = [o for o in complete if not o.recording["stream"]]
    assert len(streamed) > 200 and len(buffered) > 150
    assert sum(o.streams for o in streamed) / len(streamed) >= 0.995
    assert sum(o.answer is not None for o in streamed) / len(streamed) >= 0.98
    assert sum(o.streams for o in buffered) / len(buffered) >= 0.98


@each_surface
def test_nothing_broken_is_accepted(surface):
    broken = [o for o in outcomes(surface) if not o.complete]
    assert broken
    assert [o.recording["id"] for o in broken if o.accepted] == []


@each_surface
def test_only_its_own_codec_owns_a_response(surface):
    for outcome in outcomes(surface):
        owners = {s for s in SURFACES for chunk in outcome.chunks if CODECS[s].owns_chunk(chunk)}
        if outcome.answer:
            assert {s for s in SURFACES if CODECS[s].owns_answer(outcome.answer)} == {surface}
        assert owners == {surface} if outcome.accepted and outcome.chunks else owners <= {surface}


@each_surface
def test_aggregates_and_replays_say_what_the_live_answer_said(surface):
    for outcome in outcomes(surface):
        if outcome.answer:
            live = oracle.view_of(outcome.recording)
            assert oracle.view_of_answer(surface, outcome.answer) == live, outcome.recording["id"]
            if outcome.streams:
                chunks = oracle.chunks_in(wire(surface, replay(surface, outcome.answer)))
                assert oracle.view_of_chunks(surface, chunks) == live, outcome.recording["id"]


def test_responses_replays_spell_the_live_deltas():
    streamed = [o for o in replayable(RESPONSES) if o.chunks]
    for outcome in streamed:
        replayed = oracle.streamed_texts(replay(RESPONSES, outcome.answer))
        assert oracle.streamed_texts(outcome.chunks).items() <= replayed.items()
    assert streamed


@each_surface
def test_paced_replays_assemble_to_the_same_aggregate(surface):
    for outcome in replayable(surface):
        whole = assemble(surface, replay(surface, outcome.answer))
        assert assemble(surface, replay(surface, outcome.answer, 40)) == whole
        assert whole == outcome.answer or not outcome.chunks


def sdk_view(surface, answer):
    """What an SDK's result says, where its accumulator can be relied on."""
    view = oracle.view_of_answer(surface, answer)
    if surface != CHAT:
        return view
    # The Chat accumulator keeps a vendor's fields only from the first chunk, and glues labels
    # that a server repeats ("assistantassistant"). The oracle's own fold checks those.
    said = []
    for choice in view["choices"]:
        message, logprobs = choice["message"], choice.get("logprobs", {})
        for field in ("role", "name", "reasoning_details", "executed_tools"):
            message.pop(field, None)
        for call in message.get("tool_calls", []):
            doubled = call.get("id", "") * 2
            call["id"] = doubled[: doubled.find(call.get("id", ""), 1)]
        said.append((message, choice.get("finish_reason"), logprobs.get("content")))
    return view.get("id"), view.get("model"), view.get("usage"), said


def sdk_reading(recording):
    """What the SDK made of the live response, or None where it failed or lost the answer."""
    surface = recording["surface"]
    read = sdks.accumulated if recording["stream"] else sdks.parsed
    try:
        answer = read(surface, recording["response"].encode())
    except Exception:
        return None
    folded = oracle.view_of(recording)
    lost = any(folded.get(field) and not answer.get(field) for field in ("output", "usage"))
    return answer if oracle.is_complete_answer(surface, answer) and not lost else None


@each_surface
def test_the_official_sdk_reads_the_same_from_a_hit(surface):
    compared = 0
    for outcome in replayable(surface):
        recording = outcome.recording
        if "enum-encoding=int" in recording["path"]:
            continue  # an older client's dialect, which this SDK cannot read
        hits = [sdks.accumulated(surface, wire(surface, replay(surface, outcome.answer)))]
        if recording["stream"]:
            hits.append(sdks.parsed(surface, json.dumps(outcome.answer).encode()))
        if live := sdk_reading(recording):
            compared += 1
            for hit in hits:
                assert sdk_view(surface, hit) == sdk_view(surface, live), recording["id"]
    assert compared > 0.9 * len(replayable(surface))


@each_surface
def test_a_recorded_stream_cut_short_is_refused_unless_it_had_finished(surface):
    refused = 0
    for outcome in outcomes(surface):
        chunks = outcome.chunks
        if outcome.accepted and len(chunks) < 40:
            text = json.dumps(chunks)
            for end in {len(chunks) // 2, *range(len(chunks))[-3:]} if chunks else ():
                cut = json.loads(text)[:end]
                result = assemble(surface, cut)
                if isinstance(result, dict) or result == LOSSY:
                    assert oracle.is_complete_stream(surface, cut), outcome.recording["id"]
                else:
                    refused += 1
    assert refused > 300
