"""HTTP requests and responses, apart from any HTTP library.

A response is a stream of items: one `Head`, and then the bytes of the decoded body.
"""

import json
from collections.abc import AsyncGenerator, Callable
from dataclasses import dataclass
from typing import Any

import orjson

from relay_async.cache.exact_json import parse
from relay_async.reasons import Declined
from relay_async.request import LLMRequest

JSON = "application/json"
EVENT_STREAM = "text/event-stream; charset=utf-8"

BODY_HEADERS = frozenset({"content-length", "content-encoding", "transfer-encoding"})
"""These describe the bytes on one connection, and are wrong for a decoded body."""


class HttpRequest(LLMRequest):
    """Header names are in lower case. The body is parsed only if someone reads `content`."""

    __slots__ = ("_content", "body", "method", "timeout_seconds")
    url: str

    def __init__(
        self,
        method: str,
        url: str,
        headers: dict[str, str],
        body: bytes,
        timeout_seconds: float | None = None,
    ) -> None:
        self.method = method
        self.url = url
        self.headers = headers
        self.body = body
        self.timeout_seconds = timeout_seconds
        self._content: dict[str, Any] | None = None

    @property
    def content(self) -> dict[str, Any]:
        """Empty if the body is not a JSON object."""
        if self._content is None:
            self._content = json_object(self.body) or {}
        return self._content

    @content.setter
    def content(self, content: dict[str, Any]) -> None:
        self._content = content

    def updated(self, request: LLMRequest) -> "HttpRequest":
        """This request as intercepts have left it. An unchanged body keeps its bytes."""
        if isinstance(request, HttpRequest) and request._content is None:
            if "".join(request.headers).islower():
                return request
            body = request.body
        else:
            body = self._body_for(request.content)
        headers = {name.lower(): value for name, value in request.headers.items()}
        url = str(request.url or self.url)
        return HttpRequest(self.method, url, headers, body, self.timeout_seconds)

    def _body_for(self, content: dict[str, Any]) -> bytes:
        body = to_json(content)
        if body == self.body:  # Most clients write compact JSON, which spares a second parse.
            return body
        original = json_object(self.body)
        return self.body if original is None or to_json(original) == body else body


@dataclass(slots=True)
class Head:
    status: int
    headers: list[tuple[str, str]]
    body: bytes | None = None
    """The whole body, if it is at hand. No bytes follow then."""

    def header(self, name: str) -> str | None:
        return next((value for key, value in self.headers if key.lower() == name), None)

    def is_event_stream(self) -> bool:
        return "text/event-stream" in (self.header("content-type") or "")


Items = AsyncGenerator[Any]
Send = Callable[[HttpRequest], Items]
"""Sends a request upstream. Its `Head` has no `body`, and none of the `BODY_HEADERS`."""


def json_object(data: bytes) -> dict[str, Any] | None:
    try:
        value = parse(data)
    except Declined:
        return None
    return value if type(value) is dict else None


def to_json(value: Any) -> bytes:
    try:
        return orjson.dumps(value)
    except TypeError:  # Such as an integer past 64 bits.
        return json.dumps(value).encode()


def error_response(status: int, kind: str, message: str, *, retry: bool = False) -> Head:
    """An error in a shape that the OpenAI, Anthropic and Google SDKs all read."""
    error = {"type": kind, "code": status, "status": kind.upper(), "message": message}
    headers = [("content-type", JSON)]
    if not retry:
        headers.append(("x-should-retry", "false"))
    return Head(status, headers, to_json({"type": "error", "error": error}))
