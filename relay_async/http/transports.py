"""httpx2 transports. They only convert requests and responses; the exchange does the rest."""

import asyncio
import sys
from collections.abc import AsyncIterator, Callable, Iterator
from functools import cache, partial
from typing import Any

import httpx2

from relay_async.errors import CacheMiss
from relay_async.http.conventions import PARTITION_HEADER
from relay_async.http.exchange import Exchange
from relay_async.http.messages import BODY_HEADERS, Head, HttpRequest, Items
from relay_async.portal import BlockingIterator, Caller

# Request extensions, for a client that was wrapped more than once.
_PASSED = "relay_async.exchanges"
_PARTITION = "relay_async.partition"

_CLOSED = "The response was closed while it was being read"


class AsyncCacheTransport(httpx2.AsyncBaseTransport):
    def __init__(self, exchange: Exchange, inner: httpx2.AsyncBaseTransport | None) -> None:
        self._exchange = exchange
        self._inner = inner or httpx2.AsyncHTTPTransport()

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        url = str(request.url)
        if not _is_for(self._exchange, request, url):
            return await self._inner.handle_async_request(request)
        trip = _Trip(self._exchange, request, url, await request.aread())
        try:
            head, items = await self._exchange.respond(trip.incoming, partial(self._send, trip))
        except CacheMiss as miss:
            raise _past_the_sdks(miss) from None
        return trip.response(head, _AsyncBody(items) if items else None)

    async def aclose(self) -> None:
        await self._inner.aclose()

    async def _send(self, trip: "_Trip", request: HttpRequest) -> Items:
        response = await self._inner.handle_async_request(trip.outgoing(request))
        try:
            yield trip.head(response)
            async for data in response.aiter_bytes():
                yield data
        finally:
            await response.aclose()


class CacheTransport(httpx2.BaseTransport):
    def __init__(
        self,
        exchange: Exchange,
        new_caller: Callable[[], Caller],
        inner: httpx2.BaseTransport | None,
    ) -> None:
        self._exchange = exchange
        self._new_caller = new_caller
        self._inner = inner or httpx2.HTTPTransport()

    def handle_request(self, request: httpx2.Request) -> httpx2.Response:
        url = str(request.url)
        if not _is_for(self._exchange, request, url):
            return self._inner.handle_request(request)
        trip, caller = _Trip(self._exchange, request, url, request.read()), self._new_caller()
        send = partial(caller.iterate, self._send, trip)
        items = None
        try:
            head, items = caller.wait(partial(self._exchange.respond, trip.incoming, send))
        except CacheMiss as miss:
            raise _past_the_sdks(miss) from None
        finally:
            if items is None:
                caller.release()
        return trip.response(head, _Body(caller, items) if items else None)

    def close(self) -> None:
        self._inner.close()

    def _send(self, trip: "_Trip", request: HttpRequest) -> Iterator[Head | bytes]:
        response = self._inner.handle_request(trip.outgoing(request))
        try:
            yield trip.head(response)
            yield from response.iter_bytes()
        finally:
            response.close()


def _is_for(exchange: Exchange, request: httpx2.Request, url: str) -> bool:
    has_passed = exchange in request.extensions.get(_PASSED, ())
    return not has_passed and exchange.handles(request.method, url)


def _past_the_sdks(miss: CacheMiss) -> CacheMiss:
    """The anthropic SDK takes any exception but its own for a connection error, and retries."""
    sdk = sys.modules.get("anthropic")
    return miss if sdk is None else _miss_that_is_also(sdk.AnthropicError)(*miss.args)


@cache
def _miss_that_is_also(error: type[Exception]) -> type[CacheMiss]:
    pickles_plainly = {"__reduce__": lambda miss: (CacheMiss, miss.args)}
    return type("CacheMiss", (CacheMiss, error), pickles_plainly)


class _Trip:
    """One request's conversions between httpx2's objects and the exchange's."""

    def __init__(self, exchange: Exchange, request: httpx2.Request, url: str, body: bytes) -> None:
        self._exchange = exchange
        self._request = request
        self._url = url
        self._extensions: dict[str, Any] = {}
        timeout = request.extensions.get("timeout", {}).get("read")
        headers = _headers_of(request)
        if _PARTITION in request.extensions:
            headers[PARTITION_HEADER] = request.extensions[_PARTITION]
        self._partition = headers.get(PARTITION_HEADER)
        self.incoming = HttpRequest(request.method, url, headers, body, timeout)

    def outgoing(self, request: HttpRequest) -> httpx2.Request:
        original = self._request
        # httpx2 works these out again from the URL and the body.
        stale = {"content-length", "transfer-encoding"}
        if request.url != self._url:
            stale.add("host")
        headers = [
            (name.encode(), value.encode(errors="surrogateescape"))
            for name, value in request.headers.items()
            if name not in stale
        ]
        extensions = {**original.extensions}
        extensions[_PASSED] = (*extensions.get(_PASSED, ()), self._exchange)
        if self._partition is not None:
            extensions[_PARTITION] = self._partition
        return httpx2.Request(
            request.method,
            original.url if request.url == self._url else request.url,
            headers=headers,
            content=request.body,
            extensions=extensions,
        )

    def head(self, response: httpx2.Response) -> Head:
        self._extensions = response.extensions
        raw = [
            (name.decode("latin-1"), value.decode("latin-1"))
            for name, value in response.headers.raw
        ]
        return Head(
            response.status_code, [pair for pair in raw if pair[0].lower() not in BODY_HEADERS]
        )

    def response(
        self, head: Head, stream: httpx2.SyncByteStream | httpx2.AsyncByteStream | None
    ) -> httpx2.Response:
        return httpx2.Response(
            head.status,
            headers=[
                (name.encode("latin-1"), value.encode("latin-1")) for name, value in head.headers
            ],
            stream=stream or httpx2.ByteStream(head.body or b""),
            extensions=self._extensions,
        )


def _headers_of(request: httpx2.Request) -> dict[str, str]:
    """Several times faster than `dict(request.headers)`, which first works out an encoding."""
    headers: dict[str, str] = {}
    for raw_name, raw_value in request.headers.raw:
        name, value = raw_name.lower().decode(), raw_value.decode("utf-8", "surrogateescape")
        headers[name] = f"{headers[name]}, {value}" if name in headers else value
    return headers


class _AsyncBody(httpx2.AsyncByteStream):
    """Another task may close it in mid-read, which a generator does not allow."""

    def __init__(self, items: Items) -> None:
        self._items = items
        self._reader: asyncio.Task[Any] | None = None
        self._was_cut = False

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self

    async def __anext__(self) -> bytes:
        reader = self._reader = asyncio.current_task()
        try:
            data: bytes = await anext(self._items)
            return data
        except asyncio.CancelledError:
            if self._was_cut and reader is not None and not reader.uncancel():
                raise httpx2.ReadError(_CLOSED) from None
            raise
        finally:
            self._reader = None

    async def aclose(self) -> None:
        if self._reader is None:
            await self._items.aclose()
        elif not self._was_cut:
            self._was_cut = self._reader.cancel()


class _Body(BlockingIterator[bytes], httpx2.SyncByteStream):
    def _closed_error(self) -> Exception:
        return httpx2.ReadError(_CLOSED)
