"""Pipelines to one Redis server.

A slow server and a dead socket look alike, so neither is waited for or given up early. An
exchange that is running has its connection to itself, and the next one opens another. Whichever
answers first is then reused. This is why redis-py's pool, retries and timeouts are not used.
"""

import asyncio
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from redis import exceptions
from redis.asyncio import connection

from relay_async.backends.redis_url import Address, describe
from relay_async.errors import StoreError

Command = tuple[Any, ...]

_WATCH_SECONDS = 0.1
_STALE_SECONDS = 0.3
_GIVE_UP_SECONDS = 10
_MAX_IDLE_CONNECTIONS = 4


class _Connection(connection.AbstractConnection):
    """Closes at once. A polite close waits for a frozen server to take what is unsent."""

    def abort(self) -> None:
        writer, self._writer, self._reader = self._writer, None, None
        if writer is not None:
            with suppress(RuntimeError):  # The loop may be closed.
                writer.transport.abort()

    async def disconnect(self, *args: Any, **kwargs: Any) -> None:
        self.abort()
        await super().disconnect(*args, **kwargs)

    async def exchange(self, commands: Sequence[Command]) -> list[Any]:
        try:
            await self.send_packed_command(self.pack_commands(commands), check_health=False)
            return [await self._reply() for _ in commands]
        except BaseException:
            self.abort()  # Its unread replies must never reach another caller.
            raise

    async def _reply(self) -> Any:
        try:
            return await self.read_response()
        except exceptions.AskError as redirect:
            return redirect


class _TCPConnection(_Connection, connection.Connection):
    pass


class _TLSConnection(_Connection, connection.SSLConnection):
    pass


class _UnixConnection(_Connection, connection.UnixDomainSocketConnection):
    pass


class Node:
    """One server. `on_slow` is called repeatedly for as long as a reply is overdue."""

    def __init__(
        self, address: Address, tls: bool, options: dict[str, Any], on_slow: Callable[[], object]
    ) -> None:
        self._address = address
        self._tls = tls
        self._options = options
        self._on_slow = on_slow
        self._loop = asyncio.get_running_loop()
        self._idle: list[tuple[_Connection, float]] = []  # With the time of its last reply.
        self._running: dict[asyncio.Timeout, float] = {}  # With its start, oldest first.
        self._watch: asyncio.TimerHandle | None = None
        self._closings = 0  # An exchange can still finish in the turn of the loop that closes.

    async def run(self, commands: Sequence[Command]) -> list[Any]:
        """A reply for each command. A cluster's redirects are replies; other errors raise."""
        try:
            async with asyncio.timeout(None) as limit:
                self._running[limit] = self._loop.time()
                if self._watch is None:
                    self._watch = self._loop.call_later(_WATCH_SECONDS, self._check)
                try:
                    return await self._exchange(commands)
                finally:
                    self._running.pop(limit, None)
        except TimeoutError:
            cause = "no reply"
        except (exceptions.RedisError, OSError) as error:
            cause = self._without_secrets(str(error) or type(error).__name__)
        # Raised out here, it chains no driver error, whose text may quote the password.
        raise self.error(cause)

    def error(self, cause: str) -> StoreError:
        return StoreError(f"Redis at {describe(self._address)}: {cause}")

    def close(self) -> None:
        """Fails the running exchanges and drops every connection. The node stays usable."""
        self._closings += 1
        self._give_up(started_before=math.inf)
        self._drop_idle(used_before=math.inf)
        if self._watch is not None:
            self._watch.cancel()
            self._watch = None

    async def _exchange(self, commands: Sequence[Command]) -> list[Any]:
        if self._idle:
            try:
                return await self._exchange_on(self._idle.pop()[0], commands)
            except (exceptions.ConnectionError, exceptions.ReadOnlyError):
                # The server restarted, or its name moved to another, while these lay idle.
                self._drop_idle(used_before=math.inf)
        return await self._exchange_on(self._new_connection(), commands)

    async def _exchange_on(self, link: _Connection, commands: Sequence[Command]) -> list[Any]:
        closings = self._closings
        replies = await link.exchange(commands)
        if len(self._idle) < _MAX_IDLE_CONNECTIONS and closings == self._closings:
            self._idle.append((link, self._loop.time()))
        else:
            link.abort()
        return replies

    def _new_connection(self) -> _Connection:
        # RESP2 without driver info needs no greeting, so an open server costs no round trip.
        options: dict[str, Any] = self._options | {
            "protocol": 2,
            "driver_info": None,
            "socket_timeout": None,
            "socket_connect_timeout": None,
            "socket_read_size": 256 * 1024,
        }
        host, port = self._address
        if port is None:
            return _UnixConnection(path=host, **options)
        return (_TLSConnection if self._tls else _TCPConnection)(host=host, port=port, **options)

    def _check(self) -> None:
        """One timer watches all exchanges, which is cheaper than a timer for each."""
        self._watch = None
        now = self._loop.time()
        self._give_up(started_before=now - _GIVE_UP_SECONDS)
        if not self._running:
            return
        self._watch = self._loop.call_later(_WATCH_SECONDS, self._check)
        oldest = next(iter(self._running.values()))
        if now - oldest >= _WATCH_SECONDS:
            self._on_slow()
        if now - oldest >= _STALE_SECONDS:
            # Whatever silently killed that connection probably killed those beside it.
            self._drop_idle(used_before=oldest)

    def _give_up(self, *, started_before: float) -> None:
        for limit, started in list(self._running.items()):
            if started < started_before:
                del self._running[limit]
                with suppress(RuntimeError):  # The loop may be closed.
                    limit.reschedule(0)

    def _drop_idle(self, *, used_before: float) -> None:
        while self._idle and self._idle[0][1] < used_before:
            self._idle.pop(0)[0].abort()

    def _without_secrets(self, message: str) -> str:
        # Redis answers an unknown command, AUTH included, by quoting its arguments.
        message = message.partition(", with args beginning with")[0]
        if password := self._options.get("password"):
            message = message.replace(password, "***")
        return " ".join(message.split())
