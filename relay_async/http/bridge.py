"""Runs execution intercepts, which deal in dicts, on HTTP responses, which are bytes."""

from contextlib import aclosing
from typing import Any

from relay_async.cache.exact_json import parse
from relay_async.call import Call
from relay_async.errors import UpstreamError
from relay_async.http.messages import EVENT_STREAM, JSON, Head, Items, json_object, to_json
from relay_async.http.plan import frames
from relay_async.middleware import ExecutionIntercept, Handler, intercept_call, intercept_stream
from relay_async.reasons import Declined
from relay_async.request import LLMRequest
from relay_async.urls import Endpoint, endpoint_of
from relay_codecs.codec import Codec
from relay_codecs.request import asks_stream
from relay_codecs.sse import DONE, SSEParser


def bridge_call(intercept: ExecutionIntercept, inner: Handler, call: Call, request: Any) -> Any:
    if _streams(endpoint_of(call.detail.url), request):
        return inner(call, request)
    return _pass_errors(_bridge_call(intercept, inner, call, request))


def bridge_stream(intercept: ExecutionIntercept, inner: Handler, call: Call, request: Any) -> Any:
    endpoint = endpoint_of(call.detail.url)
    if endpoint.codec is None or not _streams(endpoint, request):
        return inner(call, request)
    bridge = _StreamBridge(inner, endpoint.codec, has_events=endpoint.streams_events)
    return _pass_errors(bridge.items(intercept, call, request))


async def whole_body(head: Head, items: Items) -> bytes:
    return b"".join([head.body or b"", *[data async for data in items]])


def _streams(endpoint: Endpoint, request: LLMRequest) -> bool:
    return endpoint.streams or asks_stream(request.content)


async def _pass_errors(items: Items) -> Items:
    has_started = False
    try:
        async with aclosing(items):
            async for item in items:
                has_started = True
                yield item
    except UpstreamError as error:
        if has_started:
            raise
        yield Head(error.status, error.headers)
        yield error.body


async def _bridge_call(
    intercept: ExecutionIntercept, inner: Handler, call: Call, request: LLMRequest
) -> Items:
    headers, body = [("content-type", JSON)], b""

    async def answer_of(call: Call, request: LLMRequest) -> Any:
        nonlocal headers, body
        async with aclosing(inner(call, request)) as items:
            head: Head = await anext(items)
            data = await whole_body(head, items)
        if head.status != 200 or (answer := json_object(data)) is None:
            raise UpstreamError(head.status, head.headers, data)
        headers, body = head.headers, data
        return answer

    result = to_json(await intercept_call(intercept, answer_of, call, request))
    yield Head(200, headers)
    yield body if body and result == to_json(parse(body)) else result


class _StreamBridge:
    def __init__(self, inner: Handler, codec: Codec, *, has_events: bool) -> None:
        self._inner = inner
        self._codec = codec
        self._has_events = has_events
        self._headers = [("content-type", EVENT_STREAM if has_events else JSON)]
        self._lacks_end_marker = False

    async def items(self, intercept: ExecutionIntercept, call: Call, request: LLMRequest) -> Items:
        async with aclosing(intercept_stream(intercept, self._chunks_of, call, request)) as chunks:
            if not self._has_events:
                array = to_json([chunk async for chunk in chunks])
                yield Head(200, self._headers)
                yield array
                return
            first = await anext(chunks, None)
            yield Head(200, self._headers)
            if first is not None:
                yield self._codec.frame(first)
            async for chunk in chunks:
                yield self._codec.frame(chunk)
        if not self._lacks_end_marker:  # A stream that was cut must not come out looking whole.
            for marker in frames(self._codec, []):
                yield marker

    async def _chunks_of(self, call: Call, request: LLMRequest) -> Items:
        async with aclosing(self._inner(call, request)) as items:
            head: Head = await anext(items)
            if head.status != 200 or not self._has_events:
                body = await whole_body(head, items)
                if head.status != 200 or not body.lstrip().startswith(b"["):
                    raise UpstreamError(head.status, head.headers, body)
                self._headers = head.headers
                for chunk in _parsed(head, body):
                    yield chunk
                return
            self._headers, self._lacks_end_marker = head.headers, True
            parser, since_last_event = SSEParser(), bytearray()
            data: bytes | None = head.body or b""
            while True:
                events = parser.close() if data is None else parser.feed(data)
                if events:
                    since_last_event.clear()
                since_last_event += data or b""
                for event in events:
                    if event.data.rstrip() == DONE:
                        self._lacks_end_marker = False
                    elif event.data.strip():
                        yield _parsed(head, event.data)
                if parser.stray:  # Such as an error in plain JSON, under status 200.
                    body = await whole_body(Head(200, [], bytes(since_last_event)), items)
                    raise UpstreamError(head.status, head.headers, body)
                if data is None:
                    return
                data = await anext(items, None)


def _parsed(head: Head, data: bytes) -> Any:
    try:
        return parse(data)
    except Declined:
        raise UpstreamError(head.status, head.headers, data) from None
