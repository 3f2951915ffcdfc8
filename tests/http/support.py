"""One way to drive sync clients, async clients and the gateway, so that a test is written once."""

import asyncio
import inspect
import re
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from contextvars import copy_context
from functools import partial

import anthropic
import httpx2
import openai
import pytest
from aiohttp import web
from google import genai

from relay_async import AdaptiveRuntime, BlockingRuntime
from relay_async.gateway.server import serving
from relay_async.gateway.settings import Settings, listen, url_of
from relay_async.gateway.upstreams import Upstream
from tests.providers import CHAT, chunks_with, config, path_and_body, text_of
from tests.streams import oracle
from tests.upstream import events

KEY = "sk-first-0123456789abcdef"
SSE = {"content-type": "text/event-stream"}
# Loading the system's certificates for each client would take most of these tests' time.
NO_CERTIFICATES = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)

wrapped_only = pytest.mark.parametrize("kind", ["async", "sync"])


async def on_own_thread(function, *args, **kwargs):
    """`to_thread`, but with no pool to limit how many block at once."""
    pool = ThreadPoolExecutor(1)
    future = pool.submit(copy_context().run, partial(function, *args, **kwargs))
    pool.shutdown(wait=False)
    return await asyncio.wrap_future(future)


class Side:
    """A runtime of one kind, and clients to match. Sync calls are made off the test's loop."""

    def __init__(self, is_async, upstream):
        self.is_async = is_async
        self.upstream = upstream
        self.runtimes = []
        self._https = []

    def start(self, settings=None, **fields):
        """Starts `runtime`, and `http`, an httpx2 client that it wraps."""
        kind = AdaptiveRuntime if self.is_async else BlockingRuntime
        self.runtime = kind(settings or config(**fields))
        self.runtimes.append(self.runtime)
        self.marks = []
        self.runtime.subscribe(self.marks.append)
        self.http = self.cached(self.plain_http(base_url=self.upstream.url))
        return self.runtime

    def cached(self, client):
        return self.runtime.wrap(client)

    @property
    def sdk_url(self):
        return self.upstream.url

    async def stop(self):
        for http in self._https:
            await self.close(http)
        for runtime in self.runtimes:
            await self.do(runtime.shutdown)

    def plain_http(self, **options):
        kind = httpx2.AsyncClient if self.is_async else httpx2.Client
        self._https.append(kind(verify=NO_CERTIFICATES, **{"timeout": 20, **options}))
        return self._https[-1]

    def sdk(self, name, **options):
        """An unwrapped client of an official SDK, for the upstream."""
        url = self.sdk_url
        if name == "genai":
            tls = {"verify": NO_CERTIFICATES, "ssl": NO_CERTIFICATES}
            settings = {"base_url": url, "client_args": tls, "async_client_args": tls, **options}
            return genai.Client(api_key=KEY, vertexai=False, http_options=settings)
        module, kind, place = {
            "openai": (openai, "OpenAI", {"base_url": f"{url}/v1"}),
            "azure": (openai, "AzureOpenAI", {"azure_endpoint": url, "api_version": "2026-01-01"}),
            "anthropic": (anthropic, "Anthropic", {"base_url": url}),
        }[name]
        options = {"api_key": KEY, "http_client": self.plain_http(), **place, **options}
        return getattr(module, "Async" * self.is_async + kind)(**options)

    def models(self, client):
        return (client.aio if self.is_async else client).models

    async def do(self, function, *args, **kwargs):
        if not self.is_async:
            return await on_own_thread(function, *args, **kwargs)
        result = function(*args, **kwargs)
        return await result if inspect.isawaitable(result) else result

    async def drain(self, items):
        return [item async for item in items] if self.is_async else await self.do(list, items)

    async def next(self, items):
        return await self.do(anext if self.is_async else next, items, None)

    async def close(self, thing):
        await self.do(thing.aclose if self.is_async else thing.close)

    @asynccontextmanager
    async def entered(self, manager):
        if self.is_async:
            async with manager as value:
                yield value
        else:
            value = await self.do(manager.__enter__)
            try:
                yield value
            finally:
                await self.do(manager.__exit__, None, None, None)

    async def open(self, surface=CHAT, *, stream=True, url=None, headers=None, **fields):
        """A response whose body has not been read, with `pieces` to read it by."""
        path, content = path_and_body(surface, stream=stream, **fields)
        request = self.http.build_request("POST", url or path, json=content, headers=headers)
        response = await self.do(self.http.send, request, stream=True)
        response.pieces = response.aiter_bytes() if self.is_async else response.iter_bytes()
        return response

    async def post(self, surface=CHAT, *, stream=False, **details):
        response = await self.open(surface, stream=stream, **details)
        await self.do(response.aread if self.is_async else response.read)
        return response

    async def ask(self, surface=CHAT, **details):
        return text_in(await self.post(surface, **details), surface)


class GatewaySide(Side):
    """Async clients, and a gateway on the test's own loop. Its upstreams are named by port."""

    def __init__(self, upstream):
        super().__init__(True, upstream)
        self._stop = asyncio.Event()
        self._servers = []

    def start(self, settings=None, *, access_token=None, **fields):
        self.upstreams = {}
        listener = listen("127.0.0.1", 0)
        self.url = url_of(listener)
        runtime = super().start(settings, **fields)
        served = Settings(upstreams=self.upstreams, access_token=access_token, drain_seconds=0)
        self._servers.append(asyncio.create_task(self._serve(runtime._core, served, listener)))
        return runtime

    async def stop(self):
        for http in self._https:
            await http.aclose()
        self._stop.set()
        await asyncio.gather(*self._servers)

    def cached(self, client):
        if isinstance(client, httpx2.AsyncClient):
            client.event_hooks["request"].append(self._aim_at_gateway)
        return client

    @property
    def sdk_url(self):
        return self.route(self.upstream.url)

    def route(self, url):
        """The gateway's URL for one on loopback."""
        url = httpx2.URL(url)
        name = str(url.port)
        self.upstreams[name] = Upstream(name, f"http://127.0.0.1:{name}")
        return f"{self.url}/{name}{url.raw_path.decode()}".rstrip("/")

    async def _aim_at_gateway(self, request):
        request.url = httpx2.URL(self.route(request.url))

    async def _serve(self, core, settings, listener):
        async with serving(core, settings, listener):
            await self._stop.wait()


def text_in(response, surface=CHAT):
    is_stream = "event-stream" in response.headers["content-type"]
    return text_of(surface, oracle.chunks_in(response.content) if is_stream else response.json())


def status(response):
    """Our `Cache-Status`, without the cache's name and the key."""
    return re.sub(r'^relay-async; |; key="[^"]*"', "", response.headers["cache-status"])


def replying(content, code=200, headers=None):
    async def handler(request):
        if isinstance(content, bytes):
            return web.Response(body=content, status=code, headers=headers)
        return web.json_response(content, status=code, headers=headers)

    return handler


class Held:
    """A handler that streams its first pieces, and the rest (or a cut) once it is released."""

    def __init__(self, surface=CHAT, *, pieces=None, first=1, cuts=False, headers=SSE):
        self.pieces = pieces or events(surface, chunks_with(surface, "a held answer"))
        self.release = threading.Event()
        self.disconnects = 0
        self._first, self._cuts, self._headers = first, cuts, headers

    async def __call__(self, request):
        response = web.StreamResponse(headers=self._headers)
        await response.prepare(request)
        try:
            for piece in self.pieces[: self._first]:
                await response.write(piece)
            await released(self.release)
        except asyncio.CancelledError:
            self.disconnects += 1
            raise
        if self._cuts:
            request.transport.close()
            return response
        for piece in self.pieces[self._first :]:
            await response.write(piece)
        return response


async def released(event):
    while not event.is_set():
        await asyncio.sleep(0.001)


def hold(upstream):
    """Makes the upstream wait with its answers until the returned event is set."""
    release, answer = threading.Event(), upstream.handler

    async def handler(request):
        await released(release)
        return await answer(request)

    upstream.handler = handler
    return release
