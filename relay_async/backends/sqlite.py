"""A store in one file, which survives a restart and is shared by a machine's processes."""

import asyncio
import math
import os
import weakref
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

from platformdirs import user_cache_path

from relay_async.backends.protocol import Write
from relay_async.backends.sqlite_database import Database, WouldWait
from relay_async.backends.worker import Worker
from relay_async.errors import StoreError

T = TypeVar("T")


def default_path() -> Path:
    return user_cache_path("relay-async", appauthor=False) / "cache.sqlite3"


class SQLiteBackend:
    """Evicts the oldest write first. A value that alone exceeds the budget is not stored.

    Reads run on the event loop, since in WAL mode they wait for no writer and cost a tenth of a
    hop to a thread. Opening, writing and every wait for a lock happen on the backend's thread.
    """

    def __init__(self, *, path: str | os.PathLike[str] | None, max_bytes: int) -> None:
        self.path = (default_path() if path is None else Path(path).expanduser()).absolute()
        self._database = Database(self.path, max_bytes)
        self._worker = Worker("relay-async-sqlite")
        # At exit, the engine's own handler may still have writes to flush.
        weakref.finalize(self, self._worker.stop, self._database.close).atexit = False

    def __repr__(self) -> str:
        return f"<SQLiteBackend {str(self.path)!r}>"

    def get(self, namespace: str, key: str) -> Awaitable[bytes | None] | bytes | None:
        try:
            return self._database.read_now(namespace, key)
        except WouldWait:
            return self._run(partial(self._database.read, namespace, key))

    async def put(self, namespace: str, writes: Sequence[Write]) -> None:
        if await self._run(partial(self._database.put, namespace, writes)):
            self._worker.follow_up(self._sweep)

    async def delete(self, namespace: str, key: str) -> bool:
        return await self._run(partial(self._database.delete, namespace, key))

    async def scan(self, namespace: str) -> AsyncIterator[tuple[str, bytes]]:
        before = math.inf
        while rows := await self._run(partial(self._database.page, namespace, before)):
            before = rows[-1][0]
            for _, key, value in rows:
                yield key, value

    async def clear(self, namespace: str) -> int:
        return await self._run(partial(self._database.clear, namespace))

    async def aclose(self) -> None:
        await self._worker.aclose(self._database.close)

    def _run(self, query: Callable[[], T]) -> asyncio.Future[T]:
        return self._worker.submit(partial(self._database.run, query))

    def _sweep(self) -> None:
        """Works off a backlog of expired entries in steps, so that no write waits for it all."""
        with suppress(StoreError):  # The next write resumes the sweep, or reports the trouble.
            if self._database.run(self._database.sweep, abandoned=lambda: True):
                self._worker.follow_up(self._sweep)
