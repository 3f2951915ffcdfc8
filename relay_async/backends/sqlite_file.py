"""Opens a cache database, and makes sure first that the file is one."""

import os
import sqlite3
import stat
from contextlib import closing, suppress
from pathlib import Path
from threading import Lock

from relay_async.errors import StoreError

APPLICATION_ID = int.from_bytes(b"RLAY")
SCHEMA_VERSION = 1

_SCHEMA = (
    # Ids rise with each write, so they order entries by age. The value comes last, so that the
    # other columns are read without walking through it.
    """CREATE TABLE entries (
        id INTEGER PRIMARY KEY,
        namespace TEXT NOT NULL,
        key TEXT NOT NULL,
        expires REAL NOT NULL,
        value BLOB NOT NULL,
        UNIQUE (namespace, key)
    )""",
    "CREATE INDEX entries_by_expiry ON entries (expires)",
    f"PRAGMA application_id = {APPLICATION_ID}",
    f"PRAGMA user_version = {SCHEMA_VERSION}",
)
_WRITER_SETTINGS = (
    "PRAGMA journal_mode = WAL",
    "PRAGMA synchronous = NORMAL",  # A power cut can lose the last writes, but damages nothing.
    "PRAGMA journal_size_limit = 4194304",
    "PRAGMA secure_delete = FAST",  # Some builds would write zeros over every evicted value.
)
_NOT_OURS = "it is not a relay-async cache, and was left alone; choose another path"

# Closing any descriptor of a file drops all of the process's locks on it, so no thread may
# connect to a new file until its creator has closed it.
_creating = Lock()


def store_error(path: Path, cause: str) -> StoreError:
    return StoreError(f"SQLite cache {str(path)!r}: {cause}")


def connect(path: Path, parameters: str = "mode=rw") -> sqlite3.Connection:
    """A connection that never waits for a lock, and begins no transaction by itself."""
    return sqlite3.connect(
        f"{path.as_uri()}?{parameters}",
        uri=True,
        timeout=0,
        isolation_level=None,
        check_same_thread=False,
    )


def pragma(connection: sqlite3.Connection, name: str) -> int:
    return int(connection.execute(f"PRAGMA {name}").fetchone()[0])


def open_writer(path: Path) -> sqlite3.Connection:
    """Connects, and creates the folder, the file and the schema where they are missing."""
    _create_private_file(path)
    status = path.stat()
    if not stat.S_ISREG(status.st_mode):
        raise store_error(path, "it is not a regular file; choose another path")
    if status.st_size:
        _inspect(path)
    else:
        with suppress(PermissionError):  # The empty file may be another user's.
            path.chmod(0o600)
    connection = connect(path)
    try:
        if pragma(connection, "page_count") == 0:
            _create_schema(connection)
        _check_identity(path, connection)
        if not pragma(connection, "auto_vacuum"):
            # Set any earlier, this would write a header that does not yet name us.
            connection.executescript("PRAGMA auto_vacuum = FULL; VACUUM")
        for setting in _WRITER_SETTINGS:
            connection.execute(setting)
    except BaseException:
        connection.close()
        raise
    return connection


def _create_private_file(path: Path) -> None:
    """SQLite gives the -wal and -shm files the permissions of this one."""
    for folder in reversed(path.parents):
        if not folder.is_dir():
            folder.mkdir(mode=0o700, exist_ok=True)
    with _creating, suppress(FileExistsError):
        os.close(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))


def _inspect(path: Path) -> None:
    """Reads the header alone. An ordinary connection would replay a stranger's journal."""
    with closing(connect(path, "mode=ro&immutable=1")) as connection:
        # Without this, a file that is shorter than its header says, as it is in the middle of
        # another process's checkpoint, counts as damaged.
        connection.execute("PRAGMA writable_schema = ON")
        try:
            _check_identity(path, connection)
        except sqlite3.DatabaseError as error:
            if error.sqlite_errorcode == sqlite3.SQLITE_NOTADB:
                raise store_error(path, _NOT_OURS) from error
            raise


def _check_identity(path: Path, connection: sqlite3.Connection) -> None:
    if pragma(connection, "application_id") != APPLICATION_ID:
        raise store_error(path, _NOT_OURS)
    if (version := pragma(connection, "user_version")) != SCHEMA_VERSION:
        raise store_error(
            path,
            f"its schema is version {version} and this relay-async reads version "
            f"{SCHEMA_VERSION}; upgrade relay-async or choose another path",
        )


def _create_schema(connection: sqlite3.Connection) -> None:
    """Runs before the switch to WAL, so that a file with any content has our header."""
    connection.execute("BEGIN EXCLUSIVE")
    with connection:
        if connection.execute("SELECT count(*) FROM sqlite_master").fetchone() == (0,):
            for statement in _SCHEMA:
                connection.execute(statement)
