"""Assembles a Gemini stream, whose every chunk has the shape of an answer."""

from collections.abc import Iterable

from relay_codecs.codec import Ending, Flaw, Json, Unusable
from relay_codecs.gemini.answer import finish_flaw, flaw, is_blocked
from relay_codecs.merge import Merge, in_order, take_last
from relay_codecs.shapes import assembler, expect

USAGE_FIELDS = ("usageMetadata", "usage_metadata")

_LAST_WINS = frozenset(
    {"createTime", "responseId", "finishReason", "finishMessage", "safetyRatings"}
    | {"create_time", "response_id", "finish_reason", "finish_message", "safety_ratings"}
)
_CALL_FRAGMENT_FIELDS = ("partialArgs", "willContinue", "partial_args", "will_continue")


def ending(chunk: Json) -> Ending | None:
    return Ending.ERROR if chunk.get("error") else None


@assembler
def assemble(chunks: Iterable[Json]) -> Json:
    merge = Merge()
    answer: Json = {}
    candidates: dict[int, _Candidate] = {}
    previous, count = None, 0
    for chunk in chunks:
        count += 1
        updates = chunk.pop("candidates", None) or ()
        for field in USAGE_FIELDS:
            if field in chunk:
                take_last(answer, field, chunk.pop(field))
        if chunk != previous:
            previous = chunk
            _add_envelope(merge, answer, chunk)
        if len(updates) > 1:
            merge.lossy |= len({update.get("index") or 0 for update in updates}) < len(updates)
        for update in updates:
            index = update.get("index") or 0
            if index not in candidates:
                candidates[index] = _Candidate(merge)
            candidates[index].add(update)
    merge.join()
    answer["candidates"] = [candidate.build() for candidate in in_order(candidates)]
    # The SDK fills `parsed` from each chunk's own text.
    merge.lossy |= count > 1 and answer.get("parsed") is not None
    return merge.conclude(answer, flaw(answer))


def is_plain_text(part: Json) -> bool:
    """Whether a part may be split and joined. A signature pins its part's bounds."""
    if type(part.get("text")) is not str:
        return False
    return len(part) == 1 or all(
        value is None or field in ("text", "thought") for field, value in part.items()
    )


def _add_envelope(merge: Merge, answer: Json, chunk: Json) -> None:
    if chunk.get("error"):
        raise Unusable(Flaw.PROVIDER_ERROR)
    if is_blocked(chunk):
        raise Unusable(Flaw.STOP_REASON)
    _restate(merge, answer, chunk)


def _restate(merge: Merge, target: Json, source: Json) -> None:
    for field, value in source.items():
        if field in _LAST_WINS:
            take_last(target, field, value)
        else:
            merge.restate(target, {field: value})


class _Candidate:
    __slots__ = ("_fields", "_finished", "_merge", "_parts", "_previous", "_text", "_thought")

    def __init__(self, merge: Merge) -> None:
        self._merge = merge
        self._fields: Json = {}
        self._parts: list[Json] = []
        self._text: list[str] | None = None  # the last part's pieces, if it is plain text
        self._thought = False
        self._finished = False
        self._previous: Json | None = None

    def add(self, update: Json) -> None:
        content = update.get("content")
        if content and (parts := content.get("parts")):
            content["parts"] = []
            self._add_parts(parts)
        if update != self._previous:
            self._previous = update
            _restate(self._merge, self._fields, update)
            found = finish_flaw(update)
            if found is Flaw.STOP_REASON:
                raise Unusable(found)
            if found is None:
                self._finished = True
                self._previous = None
            elif update.get("logprobsResult") or update.get("logprobs_result"):
                self._merge.lossy = True  # these cover only their own chunk

    def build(self) -> Json:
        if not self._finished:
            raise Unusable(Flaw.UNFINISHED)
        if self._parts:
            self._fields["content"]["parts"] = self._parts
        return self._fields

    def _add_parts(self, parts: list[Json]) -> None:
        """Only a chunk's first part can continue a text: the others were sent as separate."""
        first = parts[0]
        if first.get("text") != "" or len(parts) > 1:
            # With code execution the model goes on after a STOP, and then stops again.
            self._finished = False
        if self._parts and is_plain_text(first):
            if len(parts) == 1 and not first["text"]:
                return  # a filler, in a chunk sent for its finish reason or usage
            if self._text is not None and self._thought == bool(first.get("thought")):
                self._text.append(first["text"])
                parts = parts[1:]
        for part in parts:
            self._parts.append(part)
            self._thought = bool(part.get("thought"))
            self._text = self._merge.pieces(part, "text") if is_plain_text(part) else None
            call = expect(part.get("functionCall") or part.get("function_call") or {}, dict)
            self._merge.lossy |= any(map(call.get, _CALL_FRAGMENT_FIELDS))
