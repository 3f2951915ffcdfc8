"""A folder of recordings, one file for each exchange, named after its key."""

import os
import re
from collections.abc import AsyncIterator, Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from secrets import token_hex
from time import time

from relay_async.backends.protocol import Write
from relay_async.backends.recording import from_recording, to_recording
from relay_async.cache.entry import Entry, decode_entry
from relay_async.errors import StoreError, UnreadableEntry
from relay_async.log import printable

# Half of the key keeps paths short enough for Windows; the file holds all of it.
_NAME_DIGITS = 32
_FILE_NAME = re.compile(rf"[0-9a-f]{{{_NAME_DIGITS}}}\.json")


class DirectoryBackend:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        self.used: set[str] = set()
        """The keys that were read or written."""

    def get(self, namespace: str, key: str) -> bytes | None:
        file = self._file(key)
        found = _read(file)
        if found is None or found[0] != namespace:
            return None
        entry = found[1]
        if entry.key != key:
            raise UnreadableEntry(printable(f"The recording {file} holds another key"))
        self.used.add(key)
        return None if _has_expired(entry) else entry.encode()

    async def put(self, namespace: str, writes: Sequence[Write]) -> None:
        for write in writes:
            entry = decode_entry(write.value, write.key)
            entry.ttl_seconds = write.ttl_seconds
            self._write(self._file(write.key), to_recording(namespace, entry))
            self.used.add(write.key)

    async def delete(self, namespace: str, key: str) -> bool:
        file = self._file(key)
        found = _read(file)
        if found is None or found[0] != namespace:
            return False
        _remove([file])
        return True

    async def scan(self, namespace: str) -> AsyncIterator[tuple[str, bytes]]:
        for _, entry in self._recordings(namespace):
            if not _has_expired(entry):
                yield entry.key, entry.encode()

    async def clear(self, namespace: str) -> int:
        return _remove([file for file, _ in self._recordings(namespace)])

    async def aclose(self) -> None:
        """Nothing stays open between calls."""

    def unused(self, namespace: str) -> list[Path]:
        """The namespace's recordings that this backend has neither read nor written."""
        used = {self._file(key).name for key in self.used}
        return sorted(file for file, _ in self._recordings(namespace, skip=used))

    def prune(self, namespace: str) -> int:
        return _remove(self.unused(namespace))

    def _file(self, key: str) -> Path:
        name = f"{key[:_NAME_DIGITS]}.json"
        if not _FILE_NAME.fullmatch(name):
            raise StoreError("A key is 64 hex digits")
        return self.path / name

    def _recordings(
        self, namespace: str, skip: Collection[str] = ()
    ) -> Iterator[tuple[Path, Entry]]:
        """Only files that are surely ours: named as we name them, and readable."""
        try:
            names = sorted(os.listdir(self.path))
        except FileNotFoundError:
            return
        except OSError as error:
            raise _failure("list", self.path, error) from None
        for name in names:
            if _FILE_NAME.fullmatch(name) and name not in skip:
                with suppress(StoreError):
                    found = _read(file := self.path / name)
                    if found and found[0] == namespace and name.startswith(found[1].key[:32]):
                        yield file, found[1]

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
        message = f"The recording {file} {error}; repair it, or delete it and record again"
        raise UnreadableEntry(printable(message)) from None
    return namespace, entry


def _has_expired(entry: Entry) -> bool:
    return entry.ttl_seconds is not None and time() - entry.created >= entry.ttl_seconds


def _remove(files: list[Path]) -> int:
    for file in files:
        try:
            file.unlink(missing_ok=True)
        except OSError as error:
            raise _failure("delete", file, error) from None
    return len(files)


def _failure(verb: str, path: Path, error: OSError) -> StoreError:
    return StoreError(printable(f"Cannot {verb} {path}: {error.strerror}"))
