"""A plan: all that the engine needs to know about one cacheable call."""

from abc import ABC, abstractmethod
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any, ClassVar

from relay_async.cache.entry import Entry
from relay_async.cache.key import Scope
from relay_async.cache.snapshot import Snapshot
from relay_async.log import log_fault
from relay_async.reasons import Declined, Reason


@dataclass(slots=True)
class Bypass:
    """The call runs live, and the cache has no part in it."""

    surface: str
    reason: str


@dataclass(slots=True, eq=False)
class Plan(ABC):
    surface: ClassVar[str]

    name: str
    key: str
    scope: Scope
    ttl_seconds: float
    bypass_rate: float
    sequenced: bool
    """Whether each repeat is another sample, under a key of its own."""
    sample: tuple[str, int] | None = field(default=None, kw_only=True)
    """The request's own key and this repeat's number, once the engine has numbered it."""
    request: Any = field(default=None, kw_only=True)
    """The caller's own object, if the caller can still change it."""
    _snapshot: Snapshot | None = field(default=None, kw_only=True)

    def hold_request(self) -> None:
        """Must come before anything that lets another task run."""
        if self._snapshot is None and self.request is not None:
            self._snapshot = Snapshot(self.request)

    def release_request(self, request: Any) -> Any:
        """The request as it was keyed."""
        snapshot, self._snapshot, self.request = self._snapshot, None, None
        return snapshot.restore(request) if snapshot else request

    @abstractmethod
    def serve(self, entry: Entry) -> Any:
        """What this caller gets from an entry. Raises `Declined` if the entry will not do."""

    @abstractmethod
    def keep(self, result: Any) -> Entry:
        """A snapshot of a live result. Raises `Declined` if it must not be stored."""

    @abstractmethod
    def canonical_body(self) -> bytes:
        """The request as it was keyed."""

    @abstractmethod
    def complete(self, entry: Entry) -> None:
        """Fills in the facts that can wait until the caller has its answer."""

    def stream_shape(self) -> Hashable | None:
        """Equal for calls that can share one live stream; `None` if this is not a stream."""
        return None

    def patience_seconds(self) -> float | None:
        """How long this caller would wait for its own provider call."""
        return None


def reason_for(error: Exception) -> str:
    """Why a pure step of the cache gave up. A bug in one costs a miss, and never the call."""
    if isinstance(error, Declined):
        return error.reason
    log_fault("A codec", error)
    return Reason.CODEC_ERROR
