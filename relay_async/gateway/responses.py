"""Writes an answer to the client: whole, or as its bytes arrive."""

import asyncio
import socket
import struct
from email.utils import formatdate
from functools import lru_cache
from time import time

from aiohttp import HttpVersion11, web

from relay_async.http.messages import Head, Items
from relay_async.log import log_fault


def whole(head: Head, *, closes: bool) -> web.Response:
    response = web.Response(status=head.status, headers=head.headers, body=head.body)
    if closes:
        response.force_close()
    return response


def hit(request: web.BaseRequest, head: Head, *, closes: bool) -> web.StreamResponse:
    """`whole`, without aiohttp's general header logic where none of it applies."""
    is_usual = request.method == "POST" and request.version == HttpVersion11 and request.keep_alive
    if is_usual and head.status == 200 and head.body and not closes:
        lines = [f"{name}: {value}" for name, value in head.headers]
        if "".join(lines).isprintable():
            lines += (f"content-length: {len(head.body)}", _date_line(int(time())), "\r\n")
            return _Serialized(b"HTTP/1.1 200 OK\r\n" + "\r\n".join(lines).encode() + head.body)
    return whole(head, closes=closes)


@lru_cache(maxsize=1)
def _date_line(second: int) -> str:
    return f"date: {formatdate(second, usegmt=True)}"


class _Serialized(web.StreamResponse):
    """aiohttp's server uses only these three members of a response."""

    keep_alive = True

    def __init__(self, data: bytes) -> None:
        self._data = data

    async def prepare(self, request: web.BaseRequest) -> None:
        self._writer = request.writer

    async def write_eof(self, data: bytes = b"") -> None:
        await self._writer.write(self._data)


async def stream(
    request: web.BaseRequest, head: Head, items: Items, *, closes: bool
) -> tuple[web.StreamResponse, bool]:
    """The response, and whether its source broke off."""
    response = web.StreamResponse(status=head.status, headers=head.headers)
    if closes:
        response.force_close()
    try:
        await response.prepare(request)
        async for data in items:
            await response.write(data)
    except Exception as error:
        if request.transport is not None and not request.transport.is_closing():
            log_fault("A response", error)
            _cut(request.transport, has_chunks=request.version >= HttpVersion11)
            return response, True
    return response, False


def _cut(transport: asyncio.Transport, *, has_chunks: bool) -> None:
    """Closes the connection before the last chunk, so that no client takes the body for whole."""
    if not has_chunks:  # Then only a reset differs from a clean end.
        connection = transport.get_extra_info("socket")
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    transport.close()
