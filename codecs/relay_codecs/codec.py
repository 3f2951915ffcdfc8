"""What the cache needs to know about one provider surface.

An *answer* is the body of a buffered response. A *chunk* is one event of a stream. Assembling
chunks gives an *aggregate*: the answer that a buffered call would have had.
"""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import Enum, StrEnum
from typing import Any

from relay_codecs.request import Inspection
from relay_codecs.usage import Usage

Json = dict[str, Any]


class Flaw(StrEnum):
    """Why an answer or a stream must not be stored."""

    PROVIDER_ERROR = "provider_error"  # an error inside a successful response
    UNFINISHED = "unfinished"  # no terminal event or stop reason
    STOP_REASON = "unusable_stop_reason"  # filtered, paused, or a reason we do not know
    MALFORMED = "malformed_answer"


class Ending(Enum):
    """What a chunk says about the end of its stream."""

    TERMINAL = "terminal"
    ERROR = "error"


class Unusable(Exception):
    """The stream is not a complete answer."""

    def __init__(self, flaw: Flaw) -> None:
        super().__init__(flaw.value)
        self.flaw = flaw


class Lossy(Exception):
    """The stream is complete, but no aggregate can hold all that it says."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Provider:
    """A provider's own API, and the variables that its SDKs read."""

    name: str
    url: str
    base_url_variable: str
    key_variable: str


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Codec:
    """One surface's rules. All are pure, and none changes its arguments unless it says so."""

    surface: str
    provider: Provider

    # Requests

    path: re.Pattern[str]
    """Found in the URL path of this surface's calls."""
    marker_field: str
    """The top-level field that every request has."""
    required_fields: frozenset[str] = frozenset()
    """Other fields without which the provider refuses a request."""
    inspect: Callable[[Json, bool], Inspection]
    """Reads a request for its key and eligibility.

    Unless told that the request is surely this surface's, it may raise `ForeignShape`.
    """
    version_headers: tuple[str, ...] = ()
    """Headers that change the answer."""
    streaming_path: tuple[str, str] | None = None
    """The streaming and the buffered method, where the URL chooses between them."""
    streams_array: bool = False
    """Whether a stream is one JSON array, unless the URL asks for events."""
    asks_usage: Callable[[Json], bool] = lambda request: True
    """Whether a stream for this request is sure to report usage."""
    echoed_fields: tuple[str, ...] = ()
    """Request fields outside the key that the answer repeats."""
    echo: Callable[[Json, Json], None] = lambda answer, request: None
    """Writes a request's echoed fields into an answer or chunk, in place."""

    # Answers

    owns_answer: Callable[[Json], bool]
    owns_chunk: Callable[[Json], bool]
    """Whether a chunk can only be from this surface."""
    flaw: Callable[[Json], Flaw | None]
    """Judges an answer; `None` means complete."""
    choices_field: str | None = None
    """The list that holds an answer's alternatives, where a request can ask for several."""
    is_signed: Callable[[Json], bool]
    """Whether an answer or chunk carries signed or encrypted reasoning."""

    # Streams

    ending: Callable[[Json], Ending | None]
    assemble: Callable[[Iterable[Json]], Json]
    """Builds a flawless aggregate, or raises `Unusable` or `Lossy`. May consume the chunks."""
    replay: Callable[[Json, bool | None, int | None], list[Json]]
    """Takes an answer, whether to report usage, and the longest text delta (`None`: any).

    Usage `None` reports it the way of a server that does so unasked. The chunks may share
    objects with the answer, but never with each other.
    """
    replays_exactly: Callable[[Json], bool]
    """Whether assembling the replay of this answer gives back all that it says."""
    frame: Callable[[Json], bytes]
    """One chunk as a server-sent event."""
    end_marker: bytes | None = None
    """The data of the event, not itself a chunk, that ends a stream on the wire."""

    # Usage and prompt caching

    usage_fields: Callable[[Json], Json | None]
    """The provider's usage object within an answer or chunk."""
    read_usage: Callable[[Json], Usage]
    """Normalises such an object."""
    model_of: Callable[[Json], str | None]
    """The model that an answer or chunk names."""
    mark: Callable[[Json, str | None, bool], Json]
    """Takes a request, a conversation key and `long_ttl`; marks it for the provider's cache."""
    prefix: Callable[[Json], Iterable[tuple[str, Any]]]
    """A request's cacheable parts in prompt order, by name (`tools[3]`), without markers."""
