"""Replays a Chat answer as chunks.

Clients commonly read one kind of text and one tool call from a delta, and stop at a finish reason,
so each of those has a chunk of its own.
"""

from collections.abc import Iterator

from relay_codecs.codec import Json
from relay_codecs.merge import without
from relay_codecs.openai_chat.assemble import PER_TOKEN_FIELDS, as_aggregate, assemble
from relay_codecs.openai_chat.message import TEXTS
from relay_codecs.openai_chat.tool_calls import CALL_TEXTS, typed
from relay_codecs.replaying import clone, round_trips, split
from relay_codecs.sse import frame_unnamed

frame = frame_unnamed

_STREAMED = frozenset({*TEXTS, "tool_calls", "function_call"})
_ORDER = {field: rank for rank, field in enumerate((*TEXTS, "function_call", "tool_calls"))}
_CHOICE_FIELDS = frozenset({"index", "message", "delta", "finish_reason", *PER_TOKEN_FIELDS})
_ENDING_FIELDS = ("native_finish_reason", "stop_reason", "matched_stop")


def replay(answer: Json, usage: bool | None, piece: int | None) -> list[Json]:
    """With `usage=None`, usage rides on the last choice, as from servers that report it unasked.

    A caller who did not ask for usage may not expect a chunk with no choices.
    """
    envelope = answer.copy()
    choices = envelope.pop("choices")
    counts = envelope.pop("usage", None)
    envelope["object"] = "chat.completion.chunk"
    structures = {}
    for field, value in envelope.items():
        if type(value) is dict or type(value) is list:
            structures[field] = value
    if structures:
        envelope = without(envelope, structures)

    chunks = []
    for index, choice in enumerate(choices):
        for update in _updates(choice, index, piece):
            chunk = envelope.copy()
            chunk["choices"] = [update]
            chunks.append(chunk)
    if counts is None:
        if "usage" in answer:
            chunks[-1]["usage"] = None
    elif usage:
        envelope["choices"] = []
        envelope["usage"] = counts
        chunks.append(envelope)
    elif usage is None:
        chunks[-1]["usage"] = counts
    if structures:
        # The SDK keeps a vendor's fields from the first chunk; other clients look in the last.
        chunks[0].update(structures)
        chunks[-1].update(clone(structures))
    return chunks


def replays_exactly(answer: Json) -> bool:
    # Cloudflare gives structured output as an object, which no delta can carry.
    return round_trips(answer, replay, assemble, as_aggregate) and not any(
        isinstance(choice["message"].get("content"), dict) for choice in answer["choices"]
    )


def _updates(choice: Json, index: int, piece: int | None) -> list[Json]:
    opening, deltas = _deltas(choice["message"], piece)
    per_token = choice.get("logprobs") or choice.get("token_ids")
    # The SDK counts logprobs twice if they open any choice but the first.
    if deltas and not per_token:
        opening.update(deltas[0])
        deltas[0] = opening
    else:
        deltas.insert(0, opening)
    blank: Json = {"index": index, "delta": {}, "finish_reason": None}
    if "logprobs" in choice:
        blank["logprobs"] = None
    updates = []
    for delta in deltas:
        update = blank.copy()
        update["delta"] = delta
        updates.append(update)
    blank["finish_reason"] = choice["finish_reason"]
    carrier = updates[-1] if len(updates) > 1 else blank
    for field in PER_TOKEN_FIELDS:
        if field in choice:
            carrier[field] = choice[field]
    if not _CHOICE_FIELDS.issuperset(choice):
        extras = without(choice, _CHOICE_FIELDS)
        blank.update(extras)
        updates[0].update(clone(without(extras, _ENDING_FIELDS)))
    updates.append(blank)
    return updates


def _deltas(message: Json, piece: int | None) -> tuple[Json, list[Json]]:
    """What the message says up front, and the deltas that follow."""
    opening = message.copy()
    if not opening.get("role"):
        opening["role"] = "assistant"
    streamed = []
    for field, value in message.items():
        if value and field in _STREAMED:
            streamed.append(field)
    if len(streamed) > 1:
        streamed.sort(key=_ORDER.__getitem__)
    deltas: list[Json] = []
    for field in streamed:
        value = opening.pop(field)
        if field == "tool_calls":
            for index, call in enumerate(value):
                deltas += [{field: [part]} for part in _call_parts(call, index, piece)]
        elif field == "function_call":
            deltas += [{field: part} for part in _parts(value, "arguments", piece)]
        elif piece is None or not isinstance(value, str):
            deltas.append({field: value})
        else:
            deltas += [{field: text} for text in split(value, piece)]
    return opening, deltas


def _call_parts(call: Json, index: int, piece: int | None) -> Iterator[Json]:
    first = typed({**call, "index": index})
    kind = next((kind for kind in CALL_TEXTS if first.get(kind)), None) if piece else None
    if kind is None:
        yield first
        return
    first[kind], *rest = _parts(first[kind], CALL_TEXTS[kind], piece)
    yield first
    for part in rest:
        yield {"index": index, kind: part}


def _parts(whole: Json, field: str, piece: int | None) -> list[Json]:
    """An object with the first piece of its streamed field, then the other pieces alone."""
    text = whole.get(field) if isinstance(whole, dict) else None
    if not text or not isinstance(text, str):
        return [whole]
    first, *rest = split(text, piece)
    return [{**whole, field: first}, *({field: more} for more in rest)]
