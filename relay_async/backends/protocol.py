"""What the cache asks of a store."""

from collections.abc import AsyncIterator, Awaitable, Sequence
from typing import NamedTuple, Protocol, runtime_checkable


class Write(NamedTuple):
    """One entry to store. Only recordings have no `ttl_seconds`."""

    key: str
    value: bytes
    ttl_seconds: float | None


@runtime_checkable
class Backend(Protocol):
    """Bytes under a namespace and a key of 64 hex digits.

    A backend reports trouble by raising. Deadlines, the breaker and logging are the engine's, and
    it may cancel any operation. A backend opens on first use, and again on first use after
    `aclose`, which may be on another event loop.
    """

    def get(self, namespace: str, key: str) -> Awaitable[bytes | None] | bytes | None:
        """The value, or `None`. A backend that need not wait may skip the awaitable."""

    async def put(self, namespace: str, writes: Sequence[Write]) -> None:
        """Stores each value, replacing what was there."""

    async def delete(self, namespace: str, key: str) -> bool:
        """Removes one value, and says whether it was there."""

    def scan(self, namespace: str) -> AsyncIterator[tuple[str, bytes]]:
        """The namespace's unexpired keys and values, newest first if the store knows."""

    async def clear(self, namespace: str) -> int:
        """Removes all of a namespace's values, and counts them."""

    async def aclose(self) -> None:
        """Lets go of connections, threads and tasks, but not of the data."""
