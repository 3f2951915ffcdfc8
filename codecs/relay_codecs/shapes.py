"""Reading answers and chunks, whose shape nobody has checked."""

from collections.abc import Callable, Collection, Iterable
from functools import wraps
from typing import Any, TypeVar

from relay_codecs.codec import Flaw, Json, Unusable

T = TypeVar("T")

# What code that expects one JSON shape raises on meeting another. Checking each value's type
# first would double the cost of every chunk.
SHAPE_ERRORS = (AttributeError, LookupError, RecursionError, TypeError, ValueError)


def judge(flaw: Callable[[Json], Flaw | None]) -> Callable[[Json], Flaw | None]:
    """Makes a judge of answers call any unexpected shape malformed."""

    @wraps(flaw)
    def guarded(answer: Json) -> Flaw | None:
        try:
            return flaw(answer)
        except SHAPE_ERRORS:
            return Flaw.MALFORMED

    return guarded


def assembler(assemble: Callable[[T], Json]) -> Callable[[T], Json]:
    """Makes an assembler refuse any unexpected shape as malformed."""

    @wraps(assemble)
    def guarded(chunks: T) -> Json:
        try:
            return assemble(chunks)
        except SHAPE_ERRORS as error:
            raise Unusable(Flaw.MALFORMED) from error

    return guarded


def expect(value: Any, kind: type[T]) -> T:
    if not isinstance(value, kind):
        raise TypeError(f"expected {kind.__name__}, got {type(value).__name__}")
    return value


def objects(value: Any) -> list[Json]:
    """Checks that a value is a list of objects."""
    for entry in expect(value, list):
        expect(entry, dict)
    return value  # type: ignore[no-any-return]


def reason_flaw(reason: Any, usable: Collection[Any]) -> Flaw | None:
    if not reason:
        return Flaw.UNFINISHED
    return None if reason in usable else Flaw.STOP_REASON


def first_flaw(flaws: Iterable[Flaw | None]) -> Flaw | None:
    return next(filter(None, flaws), None)


def holds(value: Any, names: frozenset[str]) -> bool:
    """Whether, at any depth, a field with one of these names is set or an object has that type."""
    pending = [value]
    while pending:
        value = pending.pop()
        if isinstance(value, dict):
            kind = value.get("type")
            if (isinstance(kind, str) and kind in names) or any(map(value.get, names & {*value})):
                return True
            pending += value.values()
        elif isinstance(value, list):
            pending += value
    return False
