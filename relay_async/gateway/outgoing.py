"""Sends requests upstream. It adds no credential, keeps no cookie and follows no redirect."""

import os
from urllib.parse import urljoin

import aiohttp
from yarl import URL

from relay_async.gateway.incoming import HOP_HEADERS
from relay_async.gateway.upstreams import Upstream
from relay_async.http.messages import BODY_HEADERS, Head, HttpRequest, Items, error_response

MAX_HEADER_BYTES = 64 * 2**10
UPSTREAM_ERRORS = (aiohttp.ClientError, aiohttp.http.HttpProcessingError, TimeoutError)

_CONNECT_SECONDS = 30


def open_session() -> aiohttp.ClientSession:
    """With no limit on connections or on an answer's duration: clients have their own."""
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0),
        timeout=aiohttp.ClientTimeout(total=None, sock_connect=_CONNECT_SECONDS),
        cookie_jar=aiohttp.DummyCookieJar(),
        skip_auto_headers=("accept", "content-type", "user-agent"),
        max_line_size=MAX_HEADER_BYTES,
        max_field_size=MAX_HEADER_BYTES,
        middlewares=[_keep_handshake_in_place],
    )


async def _keep_handshake_in_place(
    request: aiohttp.ClientRequest, handler: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """`ws_connect` has no option to stop it from taking a key along a redirect."""
    response = await handler(request)
    if response.status != 101 and "Sec-WebSocket-Key" in request.headers:
        response.close()
        raise aiohttp.WSServerHandshakeError(request.request_info, (), status=response.status)
    return response


async def send(
    session: aiohttp.ClientSession, upstream: Upstream, request: HttpRequest, *, decode: bool = True
) -> Items:
    """To `decode` is to agree on an encoding ourselves, since the cache has to read the body."""
    headers = {"accept-encoding": "identity", **request.headers}
    if decode:
        del headers["accept-encoding"]
    async with session.request(
        request.method,
        URL(request.url, encoded=True),
        headers=headers,
        data=request.body or None,
        proxy=upstream.proxy,
        allow_redirects=False,
        auto_decompress=decode,
    ) as response:
        named = response.headers.get("Connection", "").lower().replace(",", " ").split()
        dropped = HOP_HEADERS.union(named, BODY_HEADERS if decode else ())
        kept = [
            (name, _relocate(value, request.url, upstream) if name.lower() == "location" else value)
            for name, value in response.headers.items()
            if name.lower() not in dropped
        ]
        yield Head(response.status, kept)
        async for data in response.content.iter_any():
            yield data


def _relocate(location: str, url: str, upstream: Upstream) -> str:
    """A client resolves a relative redirect against us, where it could name another upstream."""
    target = urljoin(url, location)
    if target.startswith(f"{upstream.url}/"):
        return f"/{upstream.name}{target.removeprefix(upstream.url)}"
    return target


def bad_gateway(upstream: Upstream, error: Exception) -> Head:
    if isinstance(error, aiohttp.WSServerHandshakeError) and error.status >= 400:
        return error_response(error.status, "websocket_refused", "The upstream refused it")
    route = " through the proxy" if upstream.proxy else ""
    message = f"relay-async: no answer from {upstream.url}{route}: {_cause(error)}"
    return error_response(502, "upstream_unreachable", message, retry=True)


def _cause(error: Exception) -> str:
    """Not `str(error)`, which may quote a key in the query or the proxy's password."""
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return str(error.certificate_error)
    if isinstance(error, aiohttp.ClientSSLError | aiohttp.ClientConnectorDNSError):
        return error.strerror or type(error).__name__
    if isinstance(error, TimeoutError):
        return "timed out"
    if isinstance(error, OSError) and error.errno:
        return os.strerror(error.errno)
    return type(error).__name__
