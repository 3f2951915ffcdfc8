"""Passes a WebSocket through, uncached. The SDKs open theirs on the same base URL."""

import asyncio
from contextlib import suppress
from typing import Any

from aiohttp import ClientSession, ClientWebSocketResponse, WSCloseCode, WSMsgType, web
from yarl import URL

from relay_async.gateway.incoming import MAX_BODY_BYTES, Refusal
from relay_async.gateway.upstreams import Upstream
from relay_async.http.messages import HttpRequest

Socket = web.WebSocketResponse[Any] | ClientWebSocketResponse[Any]


async def tunnel(
    session: ClientSession, upstream: Upstream, request: web.BaseRequest, message: HttpRequest
) -> web.StreamResponse:
    if not web.WebSocketResponse().can_prepare(request).ok:
        raise Refusal(400, "invalid_handshake", "this is not a valid WebSocket handshake")
    offered = message.headers.get("sec-websocket-protocol", "").replace(",", " ").split()
    async with session.ws_connect(
        URL(message.url, encoded=True),
        headers={k: v for k, v in message.headers.items() if not k.startswith("sec-websocket-")},
        protocols=offered,
        proxy=upstream.proxy,
        max_msg_size=MAX_BODY_BYTES,
    ) as theirs:
        chosen = [theirs.protocol] if theirs.protocol else []
        ours = web.WebSocketResponse(protocols=chosen, compress=False, max_msg_size=MAX_BODY_BYTES)
        await ours.prepare(request)
        await asyncio.gather(_copy(ours, theirs), _copy(theirs, ours))
    return ours


async def _copy(source: Socket, sink: Socket) -> None:
    code, reason = int(WSCloseCode.INTERNAL_ERROR), ""  # Unless the source closes in good order.
    with suppress(ConnectionError):
        while True:
            kind, data, extra = await source.receive()
            if kind is WSMsgType.TEXT:
                await sink.send_str(data)
            elif kind is WSMsgType.BINARY:
                await sink.send_bytes(data)
            else:
                if kind is WSMsgType.CLOSE:
                    code, reason = data or WSCloseCode.OK, extra or ""
                break
    await sink.close(code=code, message=reason.encode())
