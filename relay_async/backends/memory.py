"""A store in the process's own memory, within a byte budget."""

import math
from collections import OrderedDict
from collections.abc import AsyncIterator, Sequence
from time import time

from relay_async.backends.protocol import Write

# What CPython spends on an entry beside its value: the key string, two tuples, a float, the
# bytes header, and a share of a hash table that is sparse under churn and copied to grow.
ENTRY_OVERHEAD_BYTES = 640


class MemoryBackend:
    """Evicts the oldest write first. A value that alone exceeds the budget is not stored."""

    def __init__(self, *, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._used_bytes = 0
        # Expiry is by the wall clock, because the monotonic one stops while a laptop sleeps.
        self._entries: OrderedDict[tuple[str, str], tuple[bytes, float]] = OrderedDict()

    def get(self, namespace: str, key: str) -> bytes | None:
        entry = self._entries.get((namespace, key))
        return entry[0] if entry is not None and entry[1] > time() else None

    async def put(self, namespace: str, writes: Sequence[Write]) -> None:
        now = time()
        for key, value, ttl_seconds in writes:
            self._remove((namespace, key))
            size = len(value) + ENTRY_OVERHEAD_BYTES
            if size <= self._max_bytes:
                self._make_room(size, now)
                expires = math.inf if ttl_seconds is None else now + ttl_seconds
                self._entries[namespace, key] = value, expires
                self._used_bytes += size

    async def delete(self, namespace: str, key: str) -> bool:
        return self._remove((namespace, key))

    async def scan(self, namespace: str) -> AsyncIterator[tuple[str, bytes]]:
        for key in reversed(self._keys(namespace)):
            if (value := self.get(namespace, key)) is not None:
                yield key, value

    async def clear(self, namespace: str) -> int:
        return sum(self._remove((namespace, key)) for key in self._keys(namespace))

    async def aclose(self) -> None:
        """There is nothing to let go of but the data, which stays."""

    def _keys(self, namespace: str) -> list[str]:
        return [key for owner, key in self._entries if owner == namespace]

    def _remove(self, name: tuple[str, str]) -> bool:
        """Removes an entry, and says whether it was there and unexpired."""
        entry = self._entries.pop(name, None)
        if entry is None:
            return False
        self._used_bytes -= len(entry[0]) + ENTRY_OVERHEAD_BYTES
        return entry[1] > time()

    def _make_room(self, size: int, now: float) -> None:
        """Drops the oldest entries for as long as they are expired or in the way."""
        while self._entries:
            name, (_, expires) = next(iter(self._entries.items()))
            if expires > now and self._used_bytes + size <= self._max_bytes:
                return
            self._remove(name)
