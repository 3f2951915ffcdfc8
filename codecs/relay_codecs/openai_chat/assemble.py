"""Assembles a Chat stream.

Nearly all of a chunk repeats the one before it. So the parts that move are taken out, and the rest
is merged only when it differs from last time.
"""

from collections.abc import Iterable
from typing import Any

from relay_codecs.codec import Ending, Flaw, Json, Unusable
from relay_codecs.merge import Merge, in_order, take_first, take_last, without
from relay_codecs.openai_chat.answer import finish_flaw, flaw, reports_error
from relay_codecs.openai_chat.message import Message, as_buffered
from relay_codecs.shapes import assembler, expect

PER_TOKEN_FIELDS = ("logprobs", "token_ids")
"""A choice's lists, or objects of lists, that grow with each token."""

_FIRST_WINS = ("id", "created", "model")
_LAST_WINS = ("usage", "system_fingerprint")
# `p` is Mistral's random padding, as `obfuscation` is OpenAI's.
_NOT_RESTATED = frozenset({*_FIRST_WINS, *_LAST_WINS, "object", "p"})
_ENDINGS = ("finish_reason", "native_finish_reason")


def ending(chunk: Json) -> Ending | None:
    return Ending.ERROR if reports_error(chunk) else None


@assembler
def assemble(chunks: Iterable[Json]) -> Json:
    merge = Merge()
    answer: Json = {}
    choices: dict[int, _Choice] = {}
    previous = None
    for chunk in chunks:
        updates = chunk.pop("choices", None)
        chunk.pop("obfuscation", None)
        if chunk != previous:
            previous = chunk
            _add_envelope(merge, answer, chunk)
        if updates is None:
            # An event of some other kind, unless it only reports usage.
            merge.lossy |= "usage" not in chunk and bool(without(chunk, _NOT_RESTATED))
            continue
        position = 0
        for update in updates:
            index = update.get("index")
            if index is None:
                index = position
            if index not in choices:
                choices[index] = _Choice(merge)
            choices[index].add(update)
            position += 1  # noqa: SIM113 (enumerate costs more than the rest of this loop)
    merge.join()
    answer["choices"] = [choice.build() for choice in in_order(choices)]
    return merge.conclude(as_aggregate(answer), flaw(answer))


def as_aggregate(answer: Json) -> Json:
    """Puts an answer in the one form that assembly gives, in place."""
    answer["object"] = "chat.completion"
    answer.pop("obfuscation", None)
    answer.pop("p", None)
    for index, choice in enumerate(answer["choices"]):
        if choice.get("index") is None:
            choice["index"] = index
        choice.pop("delta", None)  # Perplexity's buffered answers have an empty one
        as_buffered(choice["message"])
    return answer


def _add_envelope(merge: Merge, answer: Json, chunk: Json) -> None:
    if reports_error(chunk):
        raise Unusable(Flaw.PROVIDER_ERROR)
    take_first(answer, chunk, _FIRST_WINS)
    for field in _LAST_WINS:
        if field in chunk:
            take_last(answer, field, chunk[field])
    merge.restate(answer, without(chunk, _NOT_RESTATED))


class _Choice:
    __slots__ = ("_fields", "_has_delta", "_merge", "_message", "_previous", "_snapshot")

    def __init__(self, merge: Merge) -> None:
        self._merge = merge
        self._fields: Json = {}
        self._message = Message(merge)
        self._has_delta = False
        self._previous: Json | None = None
        self._snapshot: Json = {}

    def add(self, update: Json) -> None:
        delta = update.pop("delta", None)
        if delta is not None:
            self._has_delta = True
            self._message.add(delta)
        if update != self._previous:
            self._add_fields(update, delta or {})

    def build(self) -> Json:
        if not self._has_delta:
            raise Unusable(Flaw.MALFORMED)
        message = self._fields["message"] = self._message.build()
        said = without(self._snapshot, ("role",))
        self._merge.lossy |= any(value and value != message.get(f) for f, value in said.items())
        return self._fields

    def _add_fields(self, update: Json, delta: Json) -> None:
        self._previous = update
        for field, value in update.items():
            if field in _ENDINGS:
                # A later "stop" must not hide an earlier "content_filter".
                if value and field == "finish_reason" and (found := finish_flaw(value)):
                    raise Unusable(Flaw.PROVIDER_ERROR if update.get("error") else found)
                take_last(self._fields, field, value)
            elif field in PER_TOKEN_FIELDS:
                self._extend(self._fields, field, value)
                if value:
                    self._previous = None  # the same token twice is two tokens
            elif field == "text":  # Together repeats each delta here
                self._merge.lossy |= bool(value) and value != delta.get("content")
            elif field == "message":  # Perplexity repeats the message so far
                self._snapshot = expect(value or self._snapshot, dict)
            else:
                self._merge.restate(self._fields, {field: value})

    def _extend(self, target: Json, field: str, value: Any) -> None:
        old = target.get(field)
        if isinstance(value, dict) and isinstance(old, dict | None):
            nested = target[field] = old or {}
            for name, entries in value.items():
                self._extend(nested, name, entries)
        elif isinstance(value, list) and isinstance(old, list):
            old += value
        else:
            self._merge.once(target, field, value)
