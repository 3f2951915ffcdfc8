"""One gateway's life on one event loop: start, serve, finish what is under way, stop."""

import asyncio
import logging
import signal
import socket
import sys
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager, suppress
from time import monotonic
from typing import Any, TypeVar

from aiohttp import web

from relay_async.core import Core
from relay_async.gateway.handler import Gateway
from relay_async.gateway.outgoing import MAX_HEADER_BYTES, open_session
from relay_async.gateway.settings import BACKLOG, Settings

T = TypeVar("T")

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)

_POLL_SECONDS = 0.01
_MAX_OPEN_FILES = 65_536

# aiohttp logs a malformed request with its bytes, which may hold a key.
_SILENT = logging.Logger("aiohttp.server", logging.CRITICAL + 1)


class Stop:
    """A first request to stop lets the work under way finish. A second does not wait."""

    def __init__(self) -> None:
        self.requested = asyncio.Event()
        self.is_urgent = False

    def request(self) -> None:
        self.is_urgent = self.requested.is_set()
        self.requested.set()


@asynccontextmanager
async def serving(
    core: Core, settings: Settings, listener: socket.socket, stop: Stop | None = None
) -> AsyncIterator[Gateway]:
    """Leaving the block finishes the responses under way, and then the cache's writes."""
    await core.lifecycle.start()
    try:
        async with open_session() as session:
            gateway = Gateway(core, settings, session)
            server = web.Server(
                gateway.handle,
                # A client that leaves closes its upstream, unless the answer is to be recorded.
                handler_cancellation=not gateway.is_recording,
                auto_decompress=False,
                access_log=None,
                logger=_SILENT,
                max_line_size=MAX_HEADER_BYTES,
                max_field_size=MAX_HEADER_BYTES,
            )
            loop = asyncio.get_running_loop()
            acceptor = await loop.create_server(server, sock=listener, backlog=BACKLOG)
            try:
                yield gateway
            finally:
                acceptor.close()
                await _drain(server, gateway, settings.drain_seconds, stop or Stop())
    finally:
        await core.lifecycle.stop()


async def _drain(server: web.Server, gateway: Gateway, seconds: float, stop: Stop) -> None:
    """aiohttp's own shutdown stops reading uploads, and leaves a slow client's bytes unsent."""
    gateway.is_draining = True
    deadline = monotonic() + seconds
    while monotonic() < deadline and not stop.is_urgent:
        await asyncio.sleep(_POLL_SECONDS)
        transports = (each.transport for each in server.connections if each.transport)
        if not (gateway.active or any(each.get_write_buffer_size() for each in transports)):
            break
    server.pre_shutdown()
    await server.shutdown(_POLL_SECONDS)


async def serve_until_signalled(
    core: Core, settings: Settings, listener: socket.socket, on_ready: Callable[[], None]
) -> None:
    stop = Stop()
    for number in STOP_SIGNALS:
        on_signal(number, stop.request)
    async with serving(core, settings, listener, stop):
        on_ready()
        await stop.requested.wait()


def on_signal(number: int, callback: Callable[[], None]) -> None:
    loop = asyncio.get_running_loop()
    if sys.platform == "win32":
        signal.signal(number, lambda *_: loop.call_soon_threadsafe(callback))
    else:
        loop.add_signal_handler(number, callback)


def run_loop(main: Coroutine[Any, Any, T]) -> T:
    """Runs a process's gateway, on uvloop where that exists."""
    new_loop: Callable[[], asyncio.AbstractEventLoop] | None = None
    with suppress(ImportError):
        from uvloop import new_event_loop as new_loop
    _allow_open_files()
    with asyncio.Runner(loop_factory=new_loop) as runner:
        return runner.run(main)


def _allow_open_files() -> None:
    """A live stream takes two sockets, and the usual soft limit is 1,024 or 256."""
    with suppress(ImportError, ValueError, OSError):
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = _MAX_OPEN_FILES if hard == resource.RLIM_INFINITY else hard
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
