"""Folding chunks into an aggregate.

A field either streams in pieces, which are joined once at the end, or is restated by each chunk
that has it. A null never replaces a value, but is kept where nothing else is said.
"""

from collections.abc import Collection
from typing import Any, TypeVar

from relay_codecs.codec import Flaw, Json, Lossy, Unusable

T = TypeVar("T")

_BLANKS: tuple[Any, ...] = (None, "", [], {})


class Merge:
    """One stream's merge. Loss is only noted here, because a later flaw must outrank it."""

    __slots__ = ("_texts", "lossy")

    def __init__(self) -> None:
        self.lossy = False
        self._texts: dict[tuple[int, str], tuple[Json, list[str]]] = {}

    def pieces(self, target: Json, field: str) -> list[str]:
        """The list whose strings will be joined into `target[field]`."""
        key = id(target), field
        if key not in self._texts:
            start = target[field] = target.get(field) or ""
            self._texts[key] = target, [start]
        return self._texts[key][1]

    def restate(self, target: Json, source: Json) -> None:
        """Merges fields that chunks repeat: a number may move on, and a list may grow."""
        for field, new in source.items():
            old = target.get(field)
            if new in _BLANKS:
                if old is None:
                    target[field] = new
            elif isinstance(old, dict) and isinstance(new, dict):
                self.restate(old, new)
            else:
                self.lossy |= not _supersedes(new, old)
                target[field] = new

    def once(self, target: Json, field: str, value: Any) -> None:
        """Takes a field of a delta that we don't know: a second value could add or replace."""
        old = target.get(field)
        if old is None or (old in _BLANKS and value not in _BLANKS):
            target[field] = value
        elif isinstance(old, dict) and isinstance(value, dict):
            for name, entry in value.items():
                self.once(old, name, entry)
        elif value not in _BLANKS and not (isinstance(value, bool) and value is old):
            self.lossy = True

    def note_unknown(self, source: Json, known: Collection[str]) -> None:
        """Notes fields that have no place in the aggregate."""
        self.lossy |= any(source[field] not in _BLANKS for field in source if field not in known)

    def join(self) -> None:
        for (_, field), (target, pieces) in self._texts.items():
            text = "".join(pieces)
            if target[field] == pieces[0]:
                target[field] = text
            elif text:
                self.lossy = True  # the field was text in one chunk and a structure in another

    def conclude(self, aggregate: Json, flaw: Flaw | None) -> Json:
        if flaw:
            raise Unusable(flaw)
        if self.lossy:
            raise Lossy
        return aggregate


def _supersedes(new: Any, old: Any) -> bool:
    if old in _BLANKS or new == old:
        return True
    if isinstance(old, list) and isinstance(new, list):
        return new[: len(old)] == old
    return isinstance(old, int | float) and isinstance(new, int | float)


def take_first(target: Json, source: Json, fields: Collection[str]) -> None:
    """Copies the fields that `target` has no real value for yet."""
    for field in fields:
        if field in source and not target.get(field):
            take_last(target, field, source[field])


def take_last(target: Json, field: str, value: Any) -> None:
    if value or target.get(field) is None:
        target[field] = value


def without(source: Json, fields: Collection[str]) -> Json:
    return {field: value for field, value in source.items() if field not in fields}


def in_order(by_index: dict[int, T]) -> list[T]:
    """Alternative answers by index. A gap is one that never came."""
    if not by_index or any(index not in by_index for index in range(len(by_index))):
        raise Unusable(Flaw.UNFINISHED)
    return [by_index[index] for index in range(len(by_index))]
