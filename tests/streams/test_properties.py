"""What holds for every surface."""

import copy
import json
import random

import pytest
from anthropic._models import construct_type as anthropic_model
from anthropic.types.beta import BetaRawMessageStreamEvent
from hypothesis import given
from hypothesis import strategies as st
from openai._models import construct_type as openai_model
from openai.types.chat import ChatCompletionChunk
from openai.types.responses import ResponseStreamEvent

from relay_codecs.codec import Ending, Flaw
from relay_codecs.sse import SSEParser
from relay_codecs.surfaces import CODECS
from tests.streams import oracle, samples, sdks
from tests.streams.oracle import CHAT, GEMINI, MESSAGES, RESPONSES, SURFACES
from tests.streams.samples import LOSSY, STREAMS, assemble, replay, wire

each_surface = pytest.mark.parametrize("surface", SURFACES)

texts = st.text(max_size=12)
values = st.recursive(
    st.none() | st.booleans() | st.integers(-9, 9) | texts,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(texts, inner, max_size=2),
    max_leaves=4,
)


def shape(optional=None, **fields):
    """Objects with these fields, some of the optional ones, and perhaps one we have never seen."""
    drawn = {f: v if isinstance(v, st.SearchStrategy) else st.just(v) for f, v in fields.items()}
    return st.fixed_dictionaries(drawn, optional={"vendor": values, **(optional or {})})


def few(*shapes, least=0):
    return st.lists(st.one_of(*shapes), min_size=least, max_size=3)


def indexed(entries):
    return [{**entry, "index": index} for index, entry in enumerate(entries)]


calls = few(shape(id=texts, type="function", function=shape(name="f", arguments=texts)))
chat_message = shape(
    {"reasoning": texts, "refusal": st.none() | texts, "tool_calls": st.none() | calls},
    role="assistant",
    content=st.none() | texts,
)
chat_choice = shape(
    {"logprobs": st.none() | st.builds(samples.logprobs, texts)},
    message=chat_message,
    finish_reason="stop",
)
usage = {"usage": shape(input_tokens=st.integers(0, 9), output_tokens=st.integers(0, 9))}
blocks = few(
    shape({"citations": st.none() | few(shape())}, type="text", text=texts),
    shape(type="thinking", thinking=texts, signature=texts),
    shape(type="tool_use", id="t", name="f", input=st.dictionaries(texts, values, max_size=2)),
    shape(type="redacted_thinking", data=texts),
)
items = few(
    shape(
        type="message",
        content=few(
            shape({"annotations": few(shape())}, type="output_text", text=texts),
            shape(type="refusal", refusal=texts),
        ),
    ),
    shape(type="reasoning", summary=few(shape(type="summary_text", text=texts))),
    shape(type="function_call", name="f", arguments=texts),
)
parts = few(
    shape({"thought": st.booleans()}, text=texts),
    shape(text=texts, thoughtSignature="c2ln"),
    shape(functionCall=shape(name="f")),
)
candidate = shape(content=shape(role="model", parts=parts), finishReason="STOP")
ANSWERS = {
    CHAT: shape(usage, object="chat.completion", choices=few(chat_choice, least=1).map(indexed)),
    RESPONSES: shape(usage, object="response", status="completed", output=items),
    MESSAGES: shape(
        usage, type="message", role="assistant", content=blocks, stop_reason="end_turn"
    ),
    GEMINI: shape(candidates=few(candidate, least=1).map(indexed)),
}


def containers(value):
    if isinstance(value, dict | list):
        yield value
        for entry in value.values() if isinstance(value, dict) else value:
            yield from containers(entry)


@each_surface
@given(data=st.data(), piece=st.none() | st.integers(1, 5))
def test_assembling_a_replay_gives_the_aggregate(surface, data, piece):
    text = json.dumps(data.draw(ANSWERS[surface]))
    answer, codec = json.loads(text), CODECS[surface]
    assert codec.flaw(answer) is None and codec.replays_exactly(answer)
    chunks = codec.replay(answer, True, piece)
    assert json.dumps(answer) == text
    assert assemble(surface, chunks) == answer
    held = [id(container) for container in containers(chunks)]
    assert len(held) == len(set(held)), "two chunks share an object"


@each_surface
@pytest.mark.parametrize("piece", [None, 1, 4])
def test_the_sdk_reads_a_replay_as_it_read_the_live_stream(surface, piece):
    live = STREAMS[surface]()
    views = [
        oracle.view_of_answer(surface, sdks.accumulated(surface, wire(surface, chunks)))
        for chunks in (live, replay(surface, assemble(surface, live), piece))
    ]
    assert views[0] == views[1]


@each_surface
def test_no_delta_is_longer_than_a_piece(surface):
    chunks = replay(surface, assemble(surface, STREAMS[surface]()), 3)
    fields = ("content", "reasoning_content", "arguments", "text", "thinking", "partial_json")
    if surface == RESPONSES:
        fields = ("delta",)
    found = [c.get(f) for c in containers(chunks) if isinstance(c, dict) for f in fields]
    assert max(len(text) for text in found if isinstance(text, str)) == 3


@each_surface
def test_only_a_last_chunk_is_terminal(surface):
    *early, last = map(CODECS[surface].ending, STREAMS[surface]())
    assert not any(early)
    assert last is (Ending.TERMINAL if surface in (RESPONSES, MESSAGES) else None)


@pytest.mark.parametrize("surface", [CHAT, RESPONSES, MESSAGES])
def test_chunks_dumped_by_the_sdk_with_every_null_say_the_same(surface):
    build, kind = {
        CHAT: (openai_model, ChatCompletionChunk),
        RESPONSES: (openai_model, ResponseStreamEvent),
        MESSAGES: (anthropic_model, BetaRawMessageStreamEvent),
    }[surface]
    live = [chunk for chunk in STREAMS[surface]() if chunk != {"type": "ping"}]
    dumps = [build(type_=kind, value=chunk).model_dump(warnings=False) for chunk in live]
    assert dumps != live and all(map(CODECS[surface].owns_chunk, dumps))
    answer = assemble(surface, dumps)
    assert oracle.view_of_answer(surface, answer) == oracle.view_of_chunks(surface, live)
    assert CODECS[surface].replays_exactly(answer)


def read_body(surface, body):
    """What a caller of the parser and the assembler makes of a body; None if it is not JSON."""
    parser = SSEParser()
    try:
        chunks = [json.loads(event.data) for event in parser.feed(body) + parser.close()]
    except ValueError:
        return None
    return None if parser.stray else assemble(surface, chunks)


def is_accepted(result):
    return isinstance(result, dict) or result == LOSSY


@each_surface
def test_a_stream_cut_at_any_byte_before_its_end_is_refused(surface):
    body = wire(surface, STREAMS[surface]()).rstrip()
    assert isinstance(read_body(surface, body), dict)
    assert [end for end in range(len(body)) if is_accepted(read_body(surface, body[:end]))] == []


@each_surface
def test_a_long_stream_assembles(surface):
    text = "ab" * 20_000
    chunks = {
        CHAT: [samples.chat({"content": text}, "stop")],
        RESPONSES: [samples.event("completed", response=samples.response(samples.text_item(text)))],
        MESSAGES: samples.message(*samples.text_block(0, text)),
        GEMINI: [samples.gemini({"text": text}, finish="STOP")],
    }[surface]
    answer = assemble(surface, chunks)
    paced = replay(surface, answer, 2)
    assert len(paced) >= 20_000
    assert CODECS[surface].assemble(paced) == answer


JUNK = [None, True, 0, -1, 10**9, 1.5, "", "x", [], [None], [[]], [{}], {}, {"type": []}]


def mutate(chunks, rng):
    holder = rng.choice([c for c in containers(chunks) if c] or [[None]])
    place = rng.choice(list(holder) if isinstance(holder, dict) else range(len(holder)))
    match rng.randrange(4):
        case 0:
            del holder[place]
        case 1:
            holder[place] = copy.deepcopy(rng.choice(list(containers(chunks))))
        case 2 if chunks:
            chunks.insert(rng.randrange(len(chunks)), copy.deepcopy(rng.choice(chunks)))
        case _:
            holder[place] = copy.deepcopy(rng.choice(JUNK))


ENDS = {CHAT: '"finish_reason": "', RESPONSES: "response.completed"}
ENDS |= {MESSAGES: "message_stop", GEMINI: "finishReason"}


@each_surface
def test_mutated_streams_are_refused_or_whole(surface):
    rng, codec = random.Random(surface), CODECS[surface]
    outcomes = set()
    for _ in range(2500):
        chunks = STREAMS[surface]()
        for _ in range(rng.randint(1, 3)):
            mutate(chunks, rng)
        for chunk in chunks:
            if isinstance(chunk, dict):
                assert sum(other.owns_chunk(chunk) for other in CODECS.values()) <= 1
                assert codec.ending(chunk) in (None, *Ending)
                assert codec.is_signed(chunk) in (True, False)
                assert codec.frame(chunk).endswith(b"\n\n")
        result = assemble(surface, chunks)
        outcomes.add(dict if isinstance(result, dict) else result)
        if isinstance(result, dict):
            assert codec.flaw(result) is None
            if codec.replays_exactly(result):
                assert assemble(surface, replay(surface, result, 4)) == result
        cut = [chunk for chunk in chunks if ENDS[surface] not in json.dumps(chunk)]
        assert not is_accepted(assemble(surface, cut))
    assert {dict, LOSSY, Flaw.MALFORMED, Flaw.UNFINISHED} <= outcomes


@each_surface
def test_mutated_answers_are_judged_without_raising(surface):
    rng, codec = random.Random(surface), CODECS[surface]
    original = json.dumps(assemble(surface, STREAMS[surface]()))
    verdicts = set()
    for _ in range(1500):
        holder = [json.loads(original)]
        mutate(holder, rng)
        if holder and isinstance(answer := holder[0], dict):
            assert sum(other.owns_answer(answer) for other in CODECS.values()) <= 1
            assert codec.is_signed(answer) in (True, False)
            verdicts.add((codec.flaw(answer), codec.replays_exactly(answer)))
    assert {(None, True), (Flaw.MALFORMED, False)} <= verdicts
    assert not any(flaw and replays for flaw, replays in verdicts)


@each_surface
def test_mutated_bytes_are_refused_or_whole(surface):
    rng = random.Random(surface)
    original = wire(surface, STREAMS[surface]())
    accepted = 0
    for _ in range(1500):
        body = bytearray(original)
        at = rng.randrange(len(body))
        body[at : at + rng.choice([0, 1, 200])] = rng.choice(
            [b"", b"\n", b"\r\n\r\n", b"\xff", b"1"]
        )
        result = read_body(surface, bytes(body))
        if isinstance(result, dict):
            accepted += 1
            assert oracle.is_complete_answer(surface, result)
    assert 0 < accepted < 1500
