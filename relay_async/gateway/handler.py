"""Routes one request, and writes its answer. The exchange makes every cache decision."""

import logging
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import aclosing
from functools import partial

from aiohttp import ClientSession, web

from relay_async.core import Core
from relay_async.gateway import incoming, metrics, outgoing, responses, websocket
from relay_async.gateway.incoming import Refusal
from relay_async.gateway.settings import Settings
from relay_async.gateway.upstreams import Upstream
from relay_async.http.conventions import PARTITION_HEADER
from relay_async.http.messages import JSON, Head, HttpRequest, error_response
from relay_async.log import log_fault


class Gateway:
    def __init__(self, core: Core, settings: Settings, session: ClientSession) -> None:
        self.active = 0
        self.is_draining = False
        self.upstream_failures: Counter[str] = Counter()
        self.all_samples: Callable[[], Awaitable[metrics.Samples]] | None = None
        """Set if there are other workers, whose counters `/metrics` must include."""
        self._stats = core.marks.stats
        self._engine = core.engine
        self.is_recording = core.engine is not None and core.engine.mode == "record"
        self._exchange = core.exchange
        self._settings = settings
        self._session = session

    def samples(self) -> metrics.Samples:
        return metrics.samples_of(self._stats, self.upstream_failures, self.active)

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        try:
            name, rest = incoming.split_target(request.raw_path)
            token = self._settings.access_token
            if not (token and name == "healthz"):
                incoming.check_access(request, token)
            if (upstream := self._settings.upstreams.get(name)) is None:
                return self._whole(await self._own_page(name))
            self.active += 1
            try:
                return await self._forward(request, upstream, upstream.url_for(rest))
            finally:
                self.active -= 1
        except Refusal as refusal:
            return self._whole(refusal.head)
        except Exception as error:
            log_fault("A request", error, logging.ERROR)
            return self._whole(error_response(500, "gateway_error", "relay-async: see its log"))

    async def _own_page(self, name: str) -> Head:
        if name == "healthz":
            if self.is_draining:
                return Head(503, [("content-type", JSON)], b'{"status":"draining"}')
            return Head(200, [("content-type", JSON)], b'{"status":"ok"}')
        if name == "metrics":
            return metrics.page(await self.all_samples() if self.all_samples else self.samples())
        known = ", ".join(f"/{name}" for name in self._settings.upstreams)
        raise Refusal(404, "unknown_upstream", f"start the path with an upstream's name: {known}")

    async def _forward(
        self, request: web.BaseRequest, upstream: Upstream, url: str
    ) -> web.StreamResponse:
        body = await incoming.read_body(request)
        message = HttpRequest(request.method, url, incoming.forwarded_headers(request), body)
        send = partial(outgoing.send, self._session, upstream)
        try:
            if "sec-websocket-key" in message.headers:
                return await self._tunnel(request, upstream, message)
            if self._exchange.handles(message.method, url):
                head, items = await self._exchange.respond(message, send)
            else:
                message.headers.pop(PARTITION_HEADER, None)
                items = send(message, decode=False)
                head = await anext(items)
        except outgoing.UPSTREAM_ERRORS as error:
            self.upstream_failures[upstream.name] += 1
            return self._whole(outgoing.bad_gateway(upstream, error))
        if items is None:
            if self.is_recording:  # It may be a live answer, with the upstream's own headers.
                return self._whole(head)
            return responses.hit(request, head, closes=self.is_draining)
        async with aclosing(items):
            response, was_cut = await responses.stream(
                request, head, items, closes=self.is_draining
            )
        if was_cut:
            self.upstream_failures[upstream.name] += 1
        return response

    async def _tunnel(
        self, request: web.BaseRequest, upstream: Upstream, message: HttpRequest
    ) -> web.StreamResponse:
        if (engine := self._engine) is not None and engine.mode == "replay":
            engine.report.miss("llm", "websocket")
            raise Refusal(424, "cache_miss", "a WebSocket cannot be replayed")
        message.headers.pop(PARTITION_HEADER, None)
        return await websocket.tunnel(self._session, upstream, request, message)

    def _whole(self, head: Head) -> web.Response:
        return responses.whole(head, closes=self.is_draining)
