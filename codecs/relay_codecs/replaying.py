"""What the replays of all surfaces share."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import orjson

from relay_codecs.codec import Json, Lossy, Unusable
from relay_codecs.shapes import SHAPE_ERRORS

T = TypeVar("T")


def clone(value: T) -> T:
    """A deep copy, for a value that two chunks carry: a caller may edit either."""
    return orjson.loads(orjson.dumps(value))  # type: ignore[no-any-return]


def split(text: str, piece: int | None) -> Sequence[str]:
    """A text's deltas; none if it is empty."""
    if piece is None:
        return (text,) if text else ()
    return [text[start : start + piece] for start in range(0, len(text), piece)]


def round_trips(
    answer: Json,
    replay: Callable[[Json, bool, int | None], list[Json]],
    assemble: Callable[[Sequence[Json]], Json],
    as_aggregate: Callable[[Json], Json] = lambda answer: answer,
) -> bool:
    """Whether assembling an answer's replay gives it back.

    `as_aggregate` may edit a copy of the answer, in ways that say nothing new.
    """
    try:
        return assemble(clone(replay(answer, True, None))) == as_aggregate(clone(answer))
    except (Unusable, Lossy, *SHAPE_ERRORS):
        return False
