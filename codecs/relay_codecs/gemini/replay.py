"""Replays a Gemini answer as chunks."""

from relay_codecs.codec import Json
from relay_codecs.gemini.answer import parts_of
from relay_codecs.gemini.assemble import assemble, is_plain_text
from relay_codecs.merge import without
from relay_codecs.replaying import round_trips, split
from relay_codecs.sse import frame_unnamed

frame = frame_unnamed


def replay(answer: Json, usage: bool | None, piece: int | None) -> list[Json]:
    """An answer is a valid chunk. In pieces, all but the parts waits for the last one."""
    if piece is None:
        return [answer]
    labels = {field: value for field, value in answer.items() if isinstance(value, str)}
    chunks: list[Json] = []
    endings = []
    for candidate in answer["candidates"]:
        *early, last = _batches(parts_of(candidate), piece)
        place = {"index": candidate["index"]} if "index" in candidate else {}
        for parts in early:
            role = {"role": candidate["content"]["role"]} if "role" in candidate["content"] else {}
            chunks.append(
                {"candidates": [{"content": {**role, "parts": parts}, **place}], **labels}
            )
        if early:
            candidate = {**candidate, "content": {**candidate["content"], "parts": last}}
        endings.append(candidate)
    chunks.append({"candidates": endings, **without(answer, ("candidates",))})
    return chunks


def replays_exactly(answer: Json) -> bool:
    return round_trips(answer, replay, assemble)


def _batches(parts: list[Json], piece: int) -> list[list[Json]]:
    """The parts for each chunk: one, unless a client would join it to the text before."""
    batches: list[list[Json]] = []
    previous: Json = {}
    for part in parts:
        plain = is_plain_text(part)
        texts = split(part["text"], piece) if plain else ()
        first, *rest = [_with_text(part, text) for text in texts] or [part]
        joins = is_plain_text(previous) and bool(previous.get("thought")) == bool(
            part.get("thought")
        )
        if batches and plain and (joins or not texts):
            batches[-1].append(first)
        else:
            batches.append([first])
        batches += [[more] for more in rest]
        previous = part
    return batches or [[]]


def _with_text(part: Json, text: str) -> Json:
    return {**part, "text": text}
