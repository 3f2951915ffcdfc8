"""Replays a Responses answer as events."""

from relay_codecs.codec import Json
from relay_codecs.openai_responses.assemble import as_aggregate, assemble
from relay_codecs.openai_responses.grammar import (
    ANNOTATION_EVENT,
    ITEM_PARTS,
    ITEM_TEXTS,
    Parts,
    Text,
)
from relay_codecs.replaying import clone, round_trips, split
from relay_codecs.sse import frame_named

frame = frame_named


def replay(answer: Json, usage: bool | None, piece: int | None) -> list[Json]:
    started = {**answer, "status": "in_progress", "output": []}
    for field in ("usage", "completed_at", "output_text"):
        if field in started:
            started[field] = None
    events: list[Json] = [{"type": "response.created", "response": clone(started)}]
    for index, item in enumerate(answer["output"]):
        _add_item(events, item, index, piece)
    events.append({"type": "response.completed", "response": answer})
    for number, event in enumerate(events):
        event["sequence_number"] = number
    return events


def replays_exactly(answer: Json) -> bool:
    return round_trips(answer, replay, assemble, as_aggregate)


def _add_item(events: list[Json], item: Json, index: int, piece: int | None) -> None:
    started = item.copy()
    added = {"type": "response.output_item.added", "output_index": index, "item": started}
    events.append(added)
    if started.get("status"):
        started["status"] = "in_progress"
    place = (
        {"item_id": item["id"], "output_index": index} if "id" in item else {"output_index": index}
    )
    kind = item.get("type", "")
    if (text := ITEM_TEXTS.get(kind)) and isinstance(item.get(text.field), str):
        started[text.field] = ""
        _add_text(events, item, text, place, piece)
        if kind == "function_call" and "name" in item:
            events[-1]["name"] = item["name"]
    for parts in ITEM_PARTS.get(kind, ()):
        if item.get(parts.field):
            started[parts.field] = []
            for position, part in enumerate(item[parts.field]):
                _add_part(events, part, parts, {**place, parts.index_field: position}, piece)
    added["item"] = clone(started)
    events.append({"type": "response.output_item.done", "output_index": index, "item": clone(item)})


def _add_part(events: list[Json], part: Json, parts: Parts, place: Json, piece: int | None) -> None:
    started = part.copy()
    added = {"type": parts.added_event, **place}
    events.append(added)
    if (text := parts.texts.get(part.get("type", ""))) and isinstance(part.get(text.field), str):
        started[text.field] = ""
        for field in ("annotations", "logprobs"):
            if started.get(field):
                started[field] = []
        _add_text(events, part, text, place, piece)
    added["part"] = clone(started)
    events.append({"type": parts.done_event, **place, "part": clone(part)})


def _add_text(events: list[Json], owner: Json, text: Text, place: Json, piece: int | None) -> None:
    whole = owner[text.field]
    deltas = [{"type": text.delta_event, **place, "delta": more} for more in split(whole, piece)]
    done = {"type": text.done_event, **place, text.field: whole}
    events += deltas
    if owner.get("type") == "output_text":
        for event in (*deltas, done):
            event["logprobs"] = []
        if logprobs := owner.get("logprobs"):
            for event in (*deltas[-1:], done):
                event["logprobs"] = clone(logprobs)
        for position, annotation in enumerate(owner.get("annotations") or ()):
            added = {"annotation_index": position, "annotation": clone(annotation)}
            events.append({"type": ANNOTATION_EVENT, **place, **added})
    events.append(done)
