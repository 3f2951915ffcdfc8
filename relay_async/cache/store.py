"""A backend behind deadlines and a breaker.

Reads and writes have a breaker each, because a full or read-only store can still serve hits. No
caller pays for finding out that a store is back: reads are probed in the background, and writes
are in the background already.
"""

import asyncio
import math
import re
from collections.abc import AsyncIterator, Awaitable, Sequence
from itertools import count
from time import monotonic
from typing import TypeVar

from relay_async.backends.protocol import Backend, Write
from relay_async.cache.deadlines import Deadlines
from relay_async.config import ResponseCacheConfig
from relay_async.errors import StoreError, UnreadableEntry
from relay_async.log import logger
from relay_async.stats import Stats

T = TypeVar("T")

_FAILURES_TO_OPEN = 3
_FAILURE_MEMORY_SECONDS = 10.0
_PROBE_INTERVAL_SECONDS = 0.25
_MAX_PROBE_SECONDS = 0.75
_PROBES_OF_FAILED_KEY = 60
_RECORDING_TIMEOUT_SECONDS = 30.0
_URL_PASSWORD = re.compile(r"(://[^/:@\s]*:)\S*@")


class _Breaker:
    def __init__(self) -> None:
        self.failures = 0
        self.failed_at = -math.inf
        self.is_open = False

    def close(self) -> None:
        self.failures, self.is_open = 0, False


class Store:
    def __init__(self, backend: Backend, kind: str, config: ResponseCacheConfig, stats: Stats):
        self.backend = backend
        self._kind = kind
        self.namespace = config.namespace
        self._stats = stats
        # Recordings do not fail open, so they gain nothing by giving up early.
        self._fails_open = config.mode == "cache"
        floor = 0.0 if self._fails_open else _RECORDING_TIMEOUT_SECONDS
        read_seconds = max(config.timeout_seconds, floor)
        self._write_deadlines = Deadlines(max(config.write_timeout_seconds, read_seconds))
        self._read_deadlines = Deadlines(read_seconds)
        self._probe_deadlines = Deadlines(min(read_seconds, _MAX_PROBE_SECONDS))
        self._reads = _Breaker()
        self._writes = _Breaker()
        self._opened = asyncio.Event()
        self._failed_key = ""
        self._cause = ""

    def get(self, key: str) -> Awaitable[bytes | None] | bytes | None:
        """As a backend's `get`, but it fails only with `StoreError`."""
        if self._reads.is_open:
            self._stats.store_errors += 1
            raise StoreError(self._cause)
        try:
            found = self.backend.get(self.namespace, key)
        except Exception as error:
            raise self._read_failed(key, error) from None
        if found is None or isinstance(found, bytes):
            if self._reads.failures:
                self._succeeded(self._reads)
            return found
        return self._wait_for_read(key, found)

    async def put(self, writes: Sequence[Write]) -> None:
        await self._write(self.backend.put(self.namespace, writes))

    async def delete(self, key: str) -> bool:
        return await self._write(self.backend.delete(self.namespace, key))

    def scan(self) -> AsyncIterator[tuple[str, bytes]]:
        return self.backend.scan(self.namespace)

    def is_worth_writing(self) -> bool:
        if self._reads.is_open:
            return False
        since_failure = monotonic() - self._writes.failed_at
        return not self._writes.is_open or since_failure > 2 * _PROBE_INTERVAL_SECONDS

    async def probe(self) -> None:
        """Closes the breaker once reads work again. Runs until cancelled."""
        while True:
            await self._opened.wait()
            for attempt in count():
                await asyncio.sleep(_PROBE_INTERVAL_SECONDS)
                # The key that failed leads to the failed node of a cluster. But its value may
                # just be too large to arrive in time, so it does not get the last word.
                key = self._failed_key if attempt < _PROBES_OF_FAILED_KEY else "0" * 64
                if await self._can_read(key):
                    break
            self._opened.clear()
            self._writes.close()
            self._succeeded(self._reads)

    async def _wait_for_read(self, key: str, read: Awaitable[bytes | None]) -> bytes | None:
        try:
            found = await self._read_deadlines.wait(read)
        except Exception as error:
            raise self._read_failed(key, error) from None
        if self._reads.failures:
            self._succeeded(self._reads)
        return found

    def _read_failed(self, key: str, error: Exception) -> StoreError:
        if isinstance(error, UnreadableEntry):
            return error
        self._failed_key = key
        return self._failed(self._reads, error)

    async def _can_read(self, key: str) -> bool:
        try:
            found = self.backend.get(self.namespace, key)
            if isinstance(found, Awaitable):
                await self._probe_deadlines.wait(found)
        except Exception as error:
            return isinstance(error, UnreadableEntry)
        return True

    async def _write(self, operation: Awaitable[T]) -> T:
        try:
            result = await self._write_deadlines.wait(operation)
        except Exception as error:
            raise self._failed(self._writes, error) from None
        if self._writes.failures:
            self._succeeded(self._writes)
        return result

    def _failed(self, breaker: _Breaker, error: Exception) -> StoreError:
        self._stats.store_errors += 1
        self._cause = describe_failure(error)
        if self._fails_open:
            if not (self._reads.failures or self._writes.failures):
                logger.warning(
                    "The %s cache is failing, so calls run live: %s", self._kind, self._cause
                )
            breaker.failures += 1
            breaker.failed_at = monotonic()
            breaker.is_open = breaker.failures >= _FAILURES_TO_OPEN
            if self._reads.is_open:
                self._opened.set()
        return StoreError(self._cause)

    def _succeeded(self, breaker: _Breaker) -> None:
        # One success does not excuse recent failures: two nodes of three may be answering.
        if breaker.is_open or monotonic() - breaker.failed_at > _FAILURE_MEMORY_SECONDS:
            breaker.close()
            if not (self._reads.failures or self._writes.failures):
                logger.info("The %s cache is working again", self._kind)


def describe_failure(error: Exception) -> str:
    if isinstance(error, TimeoutError):
        return "it did not answer in time"
    text = str(error) if isinstance(error, StoreError) else f"{type(error).__name__}: {error}"
    return _URL_PASSWORD.sub(r"\1***@", text)
