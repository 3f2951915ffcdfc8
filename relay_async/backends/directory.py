"""A folder of recordings, one file for each exchange, named after its key."""

import asyncio
import math
import os
import re
from collections.abc import AsyncGenerator, AsyncIterator, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from secrets import token_hex
from time import monotonic

from relay_async.backends.fingerprint import distance, fingerprint
from relay_async.backends.protocol import Write
from relay_async.backends.recording import HEAD_BYTES, fingerprint_in, from_recording, to_recording
from relay_async.cache.entry import Entry, decode_entry
from relay_async.errors import StoreError, UnreadableEntry
from relay_async.log import logger, printable

# Half of the key keeps paths short enough for Windows; the file holds all of it.
_NAME_DIGITS = 32
_FILE_NAME = re.compile(rf"[0-9a-f]{{{_NAME_DIGITS}}}\.json")
_RANKING_SECONDS = 1.0
_HEADS_BETWEEN_PAUSES = 64


class DirectoryBackend:
    """Nothing expires here: in cache mode, the engine judges an entry's age by its file's."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        self.used: set[str] = set()
        """The keys that were read or written."""

    def get(self, namespace: str, key: str) -> bytes | None:
        file = self.file_of(key)
        found = _read(file)
        if found is None:
            return None
        owner, entry = found
        if entry.key != key:
            raise _unreadable(file, "holds another request's key")
        if owner != namespace:
            return None
        self.used.add(key)
        return entry.encode()

    async def put(self, namespace: str, writes: Sequence[Write]) -> None:
        for key, value, _ in writes:
            self._write(self.file_of(key), to_recording(namespace, decode_entry(value, key)))
            self.used.add(key)

    async def delete(self, namespace: str, key: str) -> bool:
        return self.get(namespace, key) is not None and bool(remove([self.file_of(key)]))

    def scan(self, namespace: str) -> AsyncIterator[tuple[str, bytes]]:
        return self._scan(namespace, None)

    def scan_nearest(self, namespace: str, outline: bytes) -> AsyncIterator[tuple[str, bytes]]:
        """Like `scan`, but starts with the requests whose words are most like this one's."""
        return self._scan(namespace, fingerprint(outline))

    async def clear(self, namespace: str) -> int:
        return remove(self._files(namespace, self._names()))

    async def aclose(self) -> None:
        """Nothing stays open between calls."""

    def unused(self, namespace: str) -> list[Path]:
        """The namespace's recordings that this backend has neither read nor written."""
        used = set(map(_name_of, self.used))
        return list(self._files(namespace, (name for name in self._names() if name not in used)))

    def prune(self, namespace: str) -> int:
        return remove(self.unused(namespace))

    def file_of(self, key: str) -> Path:
        if not _FILE_NAME.fullmatch(name := _name_of(key)):
            raise StoreError("A key is 64 hex digits")
        return self.path / name

    def _names(self) -> list[str]:
        try:
            return sorted(filter(_FILE_NAME.fullmatch, os.listdir(self.path)))
        except FileNotFoundError:
            return []
        except OSError as error:
            raise _failure("list", self.path, error) from None

    def _own(self, namespace: str, name: str) -> Entry | None:
        """A file's entry, if it is surely ours: readable, and named after the key inside it."""
        try:
            found = _read(self.path / name)
        except StoreError as error:
            logger.warning("%s", error)
            return None
        if found and found[0] == namespace and _name_of(found[1].key) == name:
            return found[1]
        return None

    def _files(self, namespace: str, names: Iterable[str]) -> Iterator[Path]:
        return (self.path / name for name in names if self._own(namespace, name))

    async def _scan(self, namespace: str, like: bytes | None) -> AsyncGenerator[tuple[str, bytes]]:
        for name in self._names() if like is None else await self._ranked(like):
            if entry := self._own(namespace, name):
                yield entry.key, entry.encode()
            await asyncio.sleep(0)

    async def _ranked(self, like: bytes) -> list[str]:
        names, deadline = self._names(), monotonic() + _RANKING_SECONDS
        distances: dict[str, int] = {}
        for index, name in enumerate(names):
            with suppress(OSError), open(f"{self.path}{os.sep}{name}", "rb", buffering=0) as stream:
                if found := fingerprint_in(stream.read(HEAD_BYTES)):
                    distances[name] = distance(found, like)
            if index % _HEADS_BETWEEN_PAUSES == 0:
                await asyncio.sleep(0)
                if monotonic() > deadline:
                    break
        return sorted(names, key=lambda name: distances.get(name, math.inf))

    def _write(self, file: Path, data: bytes) -> None:
        draft = file.with_name(f".{token_hex(8)}.tmp")
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            draft.write_bytes(data)
            draft.replace(file)
        except OSError as error:
            with suppress(OSError):
                draft.unlink()
            raise _failure("write", file, error) from None


def _read(file: Path) -> tuple[str, Entry] | None:
    try:
        with open(file, "rb", buffering=0) as stream:
            namespace, entry = from_recording(stream.read())
            entry.created = os.fstat(stream.fileno()).st_mtime
    except FileNotFoundError:
        return None
    except OSError as error:
        raise _failure("read", file, error) from None
    except ValueError as error:
        raise _unreadable(file, str(error)) from None
    return namespace, entry


def remove(files: Iterable[Path]) -> int:
    """Deletes recordings, and counts them."""
    count = 0
    for file in files:
        try:
            file.unlink(missing_ok=True)
        except OSError as error:
            raise _failure("delete", file, error) from None
        count += 1
    return count


def _name_of(key: str) -> str:
    return f"{key[:_NAME_DIGITS]}.json"


def _unreadable(file: Path, problem: str) -> UnreadableEntry:
    message = f"The recording {file} {problem}; repair it, or delete it and record again"
    return UnreadableEntry(printable(message))


def _failure(verb: str, path: Path, error: OSError) -> StoreError:
    return StoreError(printable(f"Cannot {verb} {path}: {error.strerror}"))
