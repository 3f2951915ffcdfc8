"""Reads a client's request, or refuses it."""

import re
from functools import lru_cache
from hmac import compare_digest
from tempfile import SpooledTemporaryFile

from aiohttp import HttpVersion11, web

from relay_async.gateway.settings import TOKEN_HEADER
from relay_async.gateway.upstreams import is_loopback
from relay_async.http.messages import error_response

MAX_BODY_BYTES = 128 * 2**20
HOP_HEADERS = frozenset(
    {"connection", "keep-alive", "proxy-connection", "te", "trailer", "transfer-encoding"}
    | {"upgrade", "proxy-authenticate", "proxy-authorization"}
)
"""These concern one connection, so they are forwarded in neither direction."""

_NOT_FORWARDED = HOP_HEADERS | {"host", "content-length", "expect", TOKEN_HEADER}
_SPOOL_BYTES = 8 * 2**20
_HOST = re.compile(r"(?:\[(.+)\]|([^:]+))(?::\d*)?")
_PARENT_SEGMENT = re.compile(r"(?:/|\\|%2f|%5c)(?:\.|%2e){2}(?:$|[/\\;#]|%2f|%5c)", re.IGNORECASE)


class Refusal(Exception):
    """The gateway answers this request itself, with an error."""

    def __init__(self, status: int, kind: str, message: str) -> None:
        super().__init__(message)
        self.head = error_response(status, kind, f"relay-async: {message}")


def check_access(request: web.BaseRequest, token: str | None) -> None:
    if token is None:
        # A web page can point its own name at 127.0.0.1, but it cannot change `Host`.
        if not _names_loopback(request.headers.get("Host", "")):
            message = "Host must be localhost or a loopback address, unless there is --access-token"
            raise Refusal(403, "host_not_allowed", message)
    elif not compare_digest(_raw(request.headers.get(TOKEN_HEADER, "")), _raw(token)):
        raise Refusal(401, "access_token_required", f"send the access token in {TOKEN_HEADER}")


@lru_cache(maxsize=64)
def _names_loopback(host: str) -> bool:
    match = _HOST.fullmatch(host)
    return match is not None and is_loopback(match[1] or match[2])


def _raw(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


@lru_cache(maxsize=256)
def split_target(target: str) -> tuple[str, str]:
    """The first segment of the path, and all that follows it, still percent-encoded."""
    path = target.partition("?")[0]
    if _PARENT_SEGMENT.search(path):
        raise Refusal(400, "invalid_path", "a path may not have a .. segment")
    name = path[1:].partition("/")[0]
    return name, target[1 + len(name) :]


def forwarded_headers(request: web.BaseRequest) -> dict[str, str]:
    headers: dict[str, str] = {}
    for name, value in request.headers.items():
        if (name := name.lower()) in headers:
            headers[name] += f"; {value}" if name == "cookie" else f", {value}"
        elif name not in _NOT_FORWARDED:
            headers[name] = value
    if (connection := request.headers.get("Connection")) is not None:
        for name in connection.lower().split(","):
            headers.pop(name.strip(), None)
    return headers


async def read_body(request: web.BaseRequest) -> bytes:
    content = request.content
    if content.is_eof():
        return content.read_nowait()
    length = request.content_length
    _check_size(length or 0)
    if request.version == HttpVersion11 and "Expect" in request.headers and request.transport:
        request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
    if length is not None:
        return await content.read()
    # A body of unknown length may yet prove too large, so it does not get the memory until it ends.
    with SpooledTemporaryFile(_SPOOL_BYTES) as spool:
        async for data in content.iter_any():
            _check_size(spool.tell() + len(data))
            spool.write(data)
        spool.seek(0)
        return spool.read()


def _check_size(size: int) -> None:
    if size > MAX_BODY_BYTES:
        limit = f"{MAX_BODY_BYTES // 2**20} MiB"
        raise Refusal(413, "request_too_large", f"a request's body may be at most {limit}")
