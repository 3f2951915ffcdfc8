"""Assembles a Responses stream.

The terminal event carries the whole response. The rest of the stream is read to check that it said
nothing more, and nothing different.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from relay_codecs.codec import Ending, Flaw, Json, Unusable
from relay_codecs.merge import Merge, take_first, without
from relay_codecs.openai_responses.answer import flaw
from relay_codecs.openai_responses.grammar import (
    ANNOTATION_EVENT,
    DELTA_EVENTS,
    ITEM_PARTS,
    ITEM_TEXTS,
    REDUNDANT_EVENTS,
)
from relay_codecs.shapes import assembler, objects

_FAILURES = {
    "error": Flaw.PROVIDER_ERROR,
    "response.error": Flaw.PROVIDER_ERROR,
    "response.failed": Flaw.PROVIDER_ERROR,
    "response.incomplete": Flaw.STOP_REASON,
    "response.cancelled": Flaw.STOP_REASON,
}


def ending(chunk: Json) -> Ending | None:
    kind = chunk.get("type")
    if chunk.get("error") or (type(kind) is str and kind in _FAILURES):
        return Ending.ERROR
    return Ending.TERMINAL if kind == "response.completed" else None


@assembler
def assemble(chunks: Iterable[Json]) -> Json:
    merge = Merge()
    deltas: defaultdict[tuple[Any, ...], list[str]] = defaultdict(list)
    items: dict[int, Json | None] = {}  # None until the item is done
    annotations = 0
    terminal = None
    for chunk in chunks:
        kind = chunk.get("type")
        if kind in _FAILURES or chunk.get("error"):
            raise Unusable(_FAILURES.get(kind or "", Flaw.PROVIDER_ERROR))
        if terminal and kind not in ("keepalive", "ping"):
            raise Unusable(Flaw.MALFORMED)
        if kind in DELTA_EVENTS:
            part = chunk.get("content_index") or chunk.get("summary_index") or 0
            deltas[kind, chunk.get("output_index"), part].append(chunk["delta"])
        elif kind == "response.output_item.added":
            items.setdefault(chunk.get("output_index", len(items)))
        elif kind == "response.output_item.done":
            items[chunk.get("output_index", _first_open(items))] = chunk["item"]
        elif kind == ANNOTATION_EVENT:
            annotations += 1
        elif kind == "response.completed":
            terminal = chunk
        elif kind not in REDUNDANT_EVENTS:
            merge.lossy = True
    if terminal is None:
        raise Unusable(Flaw.UNFINISHED)

    answer = _final_response(terminal, items)
    if found := flaw(answer):
        raise Unusable(found)
    streamed = Counter((key[0], "".join(pieces)) for key, pieces in deltas.items() if any(pieces))
    output = answer["output"]
    merge.lossy |= (
        not streamed <= Counter(_texts(output))
        or len(items) > len(output)
        or annotations > sum(len(part.get("annotations") or ()) for part in _content(output))
    )
    return merge.conclude(answer, None)


def as_aggregate(answer: Json) -> Json:
    answer.setdefault("object", "response")
    return answer


def _first_open(items: dict[int, Json | None]) -> int:
    """Where an item with no index ends: items without one come one at a time."""
    last = len(items) - 1
    return last if items and items.get(last) is None else len(items)


def _final_response(terminal: Json, items: dict[int, Json | None]) -> Json:
    answer: Json = terminal["response"]
    if answer.get("status") is None:
        answer["status"] = "completed"
    if not answer.get("output"):  # some backends leave out what they have already streamed
        if None in items.values():
            raise Unusable(Flaw.UNFINISHED)
        answer["output"] = [items[index] for index in sorted(items)]
    # A vendor's field beside the response is one that its buffered answers hold inside.
    extras = without(terminal, ("type", "response", "sequence_number"))
    take_first(answer, extras, [field for field in extras if extras[field] is not None])
    return as_aggregate(answer)


def _content(output: list[Json]) -> Iterator[Json]:
    for item in output:
        if item.get("type") == "message":
            yield from objects(item.get("content") or [])


def _texts(output: list[Json]) -> Iterator[tuple[str, Any]]:
    """Each text that can stream, with the type of its deltas."""
    for item in output:
        kind = item.get("type", "")
        if (text := ITEM_TEXTS.get(kind)) and isinstance(item.get(text.field), str):
            yield text.delta_event, item[text.field]
        for parts in ITEM_PARTS.get(kind, ()):
            for part in item.get(parts.field) or ():
                if text := parts.texts.get(part.get("type")):
                    yield text.delta_event, part.get(text.field)
