"""One namespace of a backend, as the `cache` commands read it."""

import asyncio
import re
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from inspect import isawaitable
from pathlib import Path
from typing import TypeVar

from relay_async.backends.factory import open_backend
from relay_async.cache.entry import Entry, decode_entry
from relay_async.cache.key import KEY_PREFIX
from relay_async.cli import configs
from relay_async.cli.configs import CommandError
from relay_async.errors import UnreadableEntry

T = TypeVar("T")

_KEY_DIGITS = 64


class Shelf:
    def __init__(self, file: Path | None, namespace: str | None, recordings: Path | None) -> None:
        if recordings is not None and not recordings.is_dir():
            raise CommandError(f"{recordings} is not a folder; give the one that run --record made")
        overrides = configs.recordings_in(recordings) if recordings else {}
        if namespace is not None:
            overrides["namespace"] = namespace
        cache = configs.for_folder(file, **overrides).response_cache
        if cache is None:
            raise CommandError("the response cache is off; relay-async doctor says why")
        self.namespace = cache.namespace
        self.backend, self.kind = open_backend(cache.backend)
        if self.kind == "in_memory":
            raise CommandError(
                "an in_memory cache is private to its process; choose the sqlite or redis backend"
            )

    def __str__(self) -> str:
        return f"namespace {self.namespace!r} of {getattr(self.backend, 'path', self.kind)}"

    def run(self, work: Callable[[], Awaitable[T]]) -> T:
        async def main() -> T:
            try:
                return await work()
            finally:
                await self.backend.aclose()

        return asyncio.run(main())

    async def entries(self) -> AsyncIterator[Entry]:
        """Leaves out what is unreadable, which the cache too treats as absent."""
        async for key, data in self.backend.scan(self.namespace):
            with suppress(UnreadableEntry):
                yield decode_entry(data, key)

    async def entry(self, key: str) -> Entry:
        found = self.backend.get(self.namespace, key)
        if (data := await found if isawaitable(found) else found) is None:
            raise self.absent(key)
        return decode_entry(data, key)

    async def key_from(self, given: str) -> str:
        """The one key that starts with what the user gave."""
        start = given.strip(' "').lower().removeprefix(KEY_PREFIX)
        if not re.fullmatch(f"[0-9a-f]{{4,{_KEY_DIGITS}}}", start):
            raise CommandError(f"a key is 4 to {_KEY_DIGITS} hex digits; cache ls lists them")
        if len(start) == _KEY_DIGITS:
            return start
        keys = {key async for key, _ in self.backend.scan(self.namespace) if key.startswith(start)}
        if not keys:
            raise self.absent(start)
        if len(keys) > 1:
            raise CommandError(f"{len(keys)} keys start with {start}; give more digits")
        return keys.pop()

    def absent(self, key: str) -> CommandError:
        return CommandError(f"no entry {key} in {self}; cache ls lists them")
