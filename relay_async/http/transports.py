"""httpx2 transports. They only convert requests and responses; the exchange does the rest."""

from collections.abc import AsyncIterator, Callable, Iterator
from functools import partial
from typing import Any

import httpx2

from relay_async.http.exchange import Exchange
from relay_async.http.messages import BODY_HEADERS, Head, HttpRequest, Items
from relay_async.portal import BlockingIterator, Caller


class AsyncCacheTransport(httpx2.AsyncBaseTransport):
    def __init__(self, exchange: Exchange, inner: httpx2.AsyncBaseTransport | None) -> None:
        self._exchange = exchange
        self._inner = inner or httpx2.AsyncHTTPTransport()

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        url = str(request.url)
        if not self._exchange.handles(request.method, url):
            return await self._inner.handle_async_request(request)
        trip = _Trip(request, url, await request.aread())
        head, items = await self._exchange.respond(trip.incoming, partial(self._send, trip))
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
        if not self._exchange.handles(request.method, url):
            return self._inner.handle_request(request)
        trip, caller = _Trip(request, url, request.read()), self._new_caller()
        send = partial(caller.iterate, self._send, trip)
        head, items = caller.wait(partial(self._exchange.respond, trip.incoming, send))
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


class _Trip:
    """One request's conversions between httpx2's objects and the exchange's."""

    def __init__(self, request: httpx2.Request, url: str, body: bytes) -> None:
        self._request = request
        self._url = url
        self._extensions: dict[str, Any] = {}
        timeout = request.extensions.get("timeout", {}).get("read")
        self.incoming = HttpRequest(
            request.method, url, dict(request.headers.items()), body, timeout
        )

    def outgoing(self, request: HttpRequest) -> httpx2.Request:
        original = self._request
        # httpx2 works these out again from the URL and the body.
        stale = {
            "content-length",
            "transfer-encoding",
            *(["host"] if request.url != self._url else []),
        }
        headers = {name: value for name, value in request.headers.items() if name not in stale}
        return httpx2.Request(
            request.method,
            request.url,
            headers=httpx2.Headers(headers, encoding=original.headers.encoding),
            content=request.body,
            extensions=original.extensions,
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


class _AsyncBody(httpx2.AsyncByteStream):
    def __init__(self, items: Items) -> None:
        self._items = items

    async def __aiter__(self) -> AsyncIterator[bytes]:
        async for data in self._items:
            yield data

    async def aclose(self) -> None:
        await self._items.aclose()


class _Body(BlockingIterator[bytes], httpx2.SyncByteStream):
    pass
