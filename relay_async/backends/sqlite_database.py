"""The blocking half of the SQLite backend: two connections, and the SQL that runs on them."""

import math
import os
import random
import sqlite3
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from threading import RLock
from typing import TypeVar
from weakref import WeakSet

from relay_async.backends.protocol import Write
from relay_async.backends.sqlite_file import connect, open_writer, pragma, store_error

T = TypeVar("T")

_SELECT = "SELECT CAST(value AS BLOB) FROM entries WHERE namespace = ? AND key = ? AND expires > ?"
_DELETE = "DELETE FROM entries WHERE namespace = ? AND key = ?"
_LOCK_WAIT_SECONDS = 10
_CONTENDED = (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_PROTOCOL)
_DAMAGED = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
_EMPTY_PAGES = 5  # The header, the pointer map, the table and its two indexes.
_ROW_OVERHEAD_BYTES = 200
_STEP_ROWS = 500
_STEP_BYTES = 16 * 1024 * 1024
_SHRINK_BYTES = 1024 * 1024


class WouldWait(Exception):
    """The read cannot be answered at once."""


class Database:
    """`read_now` is for the event loop. Every other query goes through `run`, on a thread."""

    def __init__(self, path: Path, max_bytes: int) -> None:
        self._path = path
        self._max_bytes = max_bytes
        self._reader: sqlite3.Connection | None = None
        self._writer: sqlite3.Connection | None = None
        self._inode = 0
        self._reading = RLock()
        self._writing = RLock()
        with _registering:
            _databases.add(self)

    def read_now(self, namespace: str, key: str) -> bytes | None:
        if not self._reading.acquire(False):
            raise WouldWait
        try:
            if self._reader is None:
                raise WouldWait
            return _select(self._reader, namespace, key)
        except sqlite3.Error:
            raise WouldWait from None  # `run` will wait out a lock, or say what is wrong.
        finally:
            self._reading.release()

    def run(self, query: Callable[[], T], abandoned: Callable[[], bool]) -> T:
        """Opens the file if need be, and repeats the query while another connection has the lock.

        SQLite's own busy timeout cannot be interrupted, and does not cover the switch to WAL.
        """
        deadline = time.monotonic() + _LOCK_WAIT_SECONDS
        while True:
            try:
                with self._writing:
                    self._open()
                    return query()
            except OSError as error:
                raise store_error(self._path, str(error)) from error
            except sqlite3.Error as error:
                code = getattr(error, "sqlite_errorcode", 0) & 0xFF
                if code not in _CONTENDED or abandoned() or time.monotonic() > deadline:
                    raise store_error(self._path, self._diagnose(error, code)) from error
            time.sleep(random.uniform(0.0005, 0.01))

    def close(self) -> None:
        with self._writing:
            with self._reading:
                connections = self._reader, self._writer
                self._reader = self._writer = None
            for connection in filter(None, connections):
                connection.close()

    @contextmanager
    def held_closed(self) -> Iterator[None]:
        with self._writing:
            self.close()
            yield

    def read(self, namespace: str, key: str) -> bytes | None:
        return _select(self._connection, namespace, key)

    def put(self, namespace: str, writes: Sequence[Write]) -> bool:
        """Returns whether expired entries may remain, for `sweep`."""
        with self._transaction() as connection:
            now = time.time()
            more_expired = self._delete_expired(now)
            for key, value, ttl_seconds in writes:
                if len(value) + _ROW_OVERHEAD_BYTES > self._max_bytes:
                    connection.execute(_DELETE, (namespace, key))
                    continue
                expires = math.inf if ttl_seconds is None else now + ttl_seconds
                connection.execute(
                    "REPLACE INTO entries (namespace, key, expires, value) VALUES (?, ?, ?, ?)",
                    (namespace, key, expires, value),
                )
            self._evict()
        return more_expired

    def sweep(self) -> bool:
        """Deletes a step's worth of expired entries, and returns whether more may remain."""
        with self._transaction():
            return self._delete_expired(time.time())

    def delete(self, namespace: str, key: str) -> bool:
        with self._transaction() as connection:
            query = f"{_DELETE} AND expires > ?"
            return connection.execute(query, (namespace, key, time.time())).rowcount > 0

    def clear(self, namespace: str) -> int:
        with self._transaction() as connection:
            connection.execute("DELETE FROM entries WHERE expires <= ?", (time.time(),))
            query = "DELETE FROM entries WHERE namespace = ?"
            return connection.execute(query, (namespace,)).rowcount

    def page(self, namespace: str, before: float) -> list[tuple[int, str, bytes]]:
        """A step's worth of ids, keys and values, newest first."""
        # The plus sign keeps the planner off the indexes, which would mean a sort for each page.
        query = """SELECT id, key, CAST(value AS BLOB) FROM entries
            WHERE id < ? AND +namespace = ? AND +expires > ? ORDER BY id DESC"""
        rows, size = [], 0
        with closing(self._connection.execute(query, (before, namespace, time.time()))) as cursor:
            for row in cursor:
                rows.append(row)
                size += len(row[2])
                if len(rows) == _STEP_ROWS or size >= _STEP_BYTES:
                    break
        return rows

    @property
    def _connection(self) -> sqlite3.Connection:
        assert self._writer is not None, "queries go through run()"
        return self._writer

    def _open(self) -> None:
        if self._writer is not None and self._was_replaced():
            self.close()
        if self._writer is None:
            self._writer = open_writer(self._path)
            self._inode = self._path.stat().st_ino
        if self._reader is None:
            with ExitStack() as on_failure:
                reader = on_failure.enter_context(closing(connect(self._path)))
                _select(reader, "", "")  # The first read opens the log and parses the schema.
                on_failure.pop_all()
            self._reader = reader

    def _was_replaced(self) -> bool:
        """Anyone may empty a cache folder, and writes to a deleted file would be lost."""
        with suppress(FileNotFoundError):
            return self._path.stat().st_ino != self._inode
        return True

    def _diagnose(self, error: sqlite3.Error, code: int) -> str:
        if code in _DAMAGED:
            self.close()
            return f"it is damaged ({error}); delete it and its -wal and -shm files to start afresh"
        if code in (sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CANTOPEN):
            self.close()  # SQLite does not notice by itself when permissions are put right.
            return f"{error}; the file and its folder must be writable"
        if code == sqlite3.SQLITE_IOERR:
            return f"{error}; the disk may be full"
        return str(error)

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        connection = self._connection
        connection.execute("BEGIN IMMEDIATE")
        with connection:
            size_before = self._used_bytes()
            yield connection
            freed = size_before - self._used_bytes()
        if freed >= _SHRINK_BYTES:
            # The file shrinks only at a checkpoint. If this one is blocked, a later one will do.
            with suppress(sqlite3.OperationalError):
                connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()

    def _used_bytes(self) -> int:
        """From the header, so it costs the same at any size and is right across processes."""
        connection = self._connection
        pages = pragma(connection, "page_count") - pragma(connection, "freelist_count")
        return (pages - _EMPTY_PAGES) * pragma(connection, "page_size")

    def _delete_expired(self, now: float) -> bool:
        query = "SELECT id, length(value) FROM entries WHERE expires <= ? LIMIT ?"
        deleted, size = self._delete_rows(query, (now, _STEP_ROWS), _STEP_BYTES)
        return deleted == _STEP_ROWS or size >= _STEP_BYTES

    def _evict(self) -> None:
        query = "SELECT id, length(value) FROM entries ORDER BY id"
        while (excess := self._used_bytes() - self._max_bytes) > 0:
            if self._delete_rows(query, (), excess) == (0, 0):
                return

    def _delete_rows(self, query: str, values: Sequence[float], enough: int) -> tuple[int, int]:
        """Deletes a query's rows until they add up to `enough` bytes. Returns rows and bytes."""
        ids, size = [], 0
        with closing(self._connection.execute(query, values)) as cursor:
            for row_id, length in cursor:
                ids.append((row_id,))
                size += length + _ROW_OVERHEAD_BYTES
                if size >= enough:
                    break
        self._connection.executemany("DELETE FROM entries WHERE id = ?", ids)
        return len(ids), size


def _select(connection: sqlite3.Connection, namespace: str, key: str) -> bytes | None:
    row = connection.execute(_SELECT, (namespace, key, time.time())).fetchone()
    return None if row is None else row[0]


# A child inherits SQLite's record of the locks that the process holds, but not the locks. Even
# its new connections would then take none, and the parent could delete the log from under them.
# So no connection is open across a fork. Each reopens on its next use.
_databases: WeakSet[Database] = WeakSet()
_registering = RLock()
_forking = ExitStack()


def _before_fork() -> None:
    _forking.enter_context(_registering)
    for database in list(_databases):
        _forking.enter_context(database.held_closed())


def _after_fork() -> None:
    _forking.pop_all().close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork
    )
