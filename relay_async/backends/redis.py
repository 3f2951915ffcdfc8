"""A store shared between processes and machines: one Redis server, a cluster, or Sentinel."""

import asyncio
import math
import re
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import suppress

from relay_async.backends.protocol import Write
from relay_async.backends.redis_node import Command
from relay_async.backends.redis_reads import ReadBatcher
from relay_async.backends.redis_routing import router_for
from relay_async.backends.redis_url import Address, RedisURL, describe, parse_redis_url

_KEY_DIGITS = 64
_MAX_TTL_MILLISECONDS = 2**53  # Redis refuses an expiry that overflows its clock.
_SCAN_KEYS = 1000
_SCAN_VALUES = 32


class _Session:
    """What a backend holds on one event loop."""

    def __init__(self, url: RedisURL) -> None:
        self.router = router_for(url)
        # One for each master, so that a frozen node delays no other node's reads.
        self._batchers: dict[Address | None, ReadBatcher] = {}
        # A loop's only hook for its own end is that it closes suspended async generators, after
        # its tasks have finished. That is the last chance to close sockets without a warning.
        self._guard = self._close_with_loop()
        with suppress(StopIteration):
            self._guard.asend(None).send(None)

    def get(self, key: bytes) -> asyncio.Future[bytes | None]:
        owner = self.router.owner(key)
        batcher = self._batchers.get(owner)
        if batcher is None:
            batcher = self._batchers[owner] = ReadBatcher(self.router)
        return batcher.get(key)

    async def aclose(self) -> None:
        await self._guard.aclose()

    def abandon(self) -> None:
        """Lets go of what can be let go of once the loop is closed."""
        self.router.close()

    async def _close_with_loop(self) -> AsyncGenerator[None]:
        try:
            yield
        finally:
            for batcher in self._batchers.values():
                batcher.close()
            await self.router.aclose()


class RedisBackend:
    """Keeps each value at `key_prefix + namespace + ":" + key`.

    A malformed `url` raises `ValueError`.
    """

    def __init__(self, *, url: str, key_prefix: str) -> None:
        self._url = parse_redis_url(url)
        self._key_prefix = key_prefix
        self._sessions: dict[asyncio.AbstractEventLoop, _Session] = {}

    def __repr__(self) -> str:
        return f"<RedisBackend {self._url.layout} {','.join(map(describe, self._url.addresses))}>"

    def get(self, namespace: str, key: str) -> asyncio.Future[bytes | None]:
        return self._session().get(self._name(namespace, key))

    async def put(self, namespace: str, writes: Sequence[Write]) -> None:
        if writes:
            await self._session().router.run([self._set(namespace, write) for write in writes])

    async def delete(self, namespace: str, key: str) -> bool:
        return bool(await self._unlink([self._name(namespace, key)]))

    async def scan(self, namespace: str) -> AsyncIterator[tuple[str, bytes]]:
        seen: set[bytes] = set()  # SCAN may repeat a key.
        async for page in self._pages(namespace):
            fresh = list(set(page) - seen)
            seen.update(fresh)
            for start in range(0, len(fresh), _SCAN_VALUES):
                names = fresh[start : start + _SCAN_VALUES]
                values = await self._session().router.read(names)
                for name, value in zip(names, values, strict=True):
                    if value is not None:
                        yield name[-_KEY_DIGITS:].decode(), value

    async def clear(self, namespace: str) -> int:
        return sum([await self._unlink(page) async for page in self._pages(namespace)])

    async def aclose(self) -> None:
        self._forget_closed_loops()
        if session := self._sessions.pop(asyncio.get_running_loop(), None):
            await session.aclose()

    def _session(self) -> _Session:
        loop = asyncio.get_running_loop()
        session = self._sessions.get(loop)
        if session is None:
            self._forget_closed_loops()
            session = self._sessions[loop] = _Session(self._url)
        return session

    def _forget_closed_loops(self) -> None:
        for loop in list(self._sessions):
            if loop.is_closed() and (session := self._sessions.pop(loop, None)):
                session.abandon()

    def _name(self, namespace: str, key: str) -> bytes:
        return f"{self._key_prefix}{namespace}:{key}".encode()

    def _set(self, namespace: str, write: Write) -> Command:
        command = ("SET", self._name(namespace, write.key), write.value)
        if write.ttl_seconds is None:
            return command
        milliseconds = min(max(write.ttl_seconds * 1000, 1), _MAX_TTL_MILLISECONDS)
        return (*command, "PX", math.ceil(milliseconds))

    async def _unlink(self, names: Sequence[bytes]) -> int:
        return sum(await self._session().router.run([("UNLINK", name) for name in names]))

    async def _pages(self, namespace: str) -> AsyncIterator[list[bytes]]:
        # Spelling out the digits keeps namespace "a" from matching the keys of "a:b".
        literal = re.sub(rb"[\\*?\[\]]", rb"\\\g<0>", self._name(namespace, ""))
        options = ("MATCH", literal + b"[0-9a-f]" * _KEY_DIGITS, "COUNT", _SCAN_KEYS)
        for node in await self._session().router.masters():
            cursor = None
            while cursor != b"0":
                ((cursor, names),) = await node.run([("SCAN", cursor or 0, *options)])
                if names:
                    yield names
