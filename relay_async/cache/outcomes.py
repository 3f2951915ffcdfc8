"""What the engine can decide about a call."""

from collections.abc import AsyncGenerator
from dataclasses import dataclass
from typing import Any

from relay_async.cache.entry import Entry
from relay_async.cache.plan import Bypass
from relay_async.cache.ticket import Ticket


@dataclass(slots=True)
class Hit:
    value: Any
    entry: Entry
    reason: str | None = None


@dataclass(slots=True)
class Follow:
    """Another caller's live stream, from its first item."""

    items: AsyncGenerator[Any]


@dataclass(slots=True)
class Miss:
    """The call runs live. Without a ticket, its answer is not wanted."""

    ticket: Ticket | None
    reason: str | None = None


Outcome = Hit | Follow | Miss | Bypass
