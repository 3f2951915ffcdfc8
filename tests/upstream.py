"""A provider on loopback that speaks all four surfaces, for sync and async tests alike."""

import asyncio
import json
import threading
from typing import NamedTuple

from aiohttp import web

from relay_codecs.surfaces import CODECS
from tests.providers import CHAT, GEMINI, MESSAGES, RESPONSES, answer_with, chunks_with


class Seen(NamedTuple):
    method: str
    path: str
    headers: dict
    body: bytes


def surface_of(path):
    endings = {"/chat/completions": CHAT, "/responses": RESPONSES, "/messages": MESSAGES}
    found = next((surface for end, surface in endings.items() if path.endswith(end)), None)
    return found or (GEMINI if path.lower().endswith("generatecontent") else None)


def events(surface, chunks):
    return [
        *map(CODECS[surface].frame, chunks),
        *([b"data: [DONE]\n\n"] if surface == CHAT else []),
    ]


class Upstream:
    """Answers "answer 1", "answer 2" and so on, from a thread of its own.

    Set `handler` to an aiohttp handler to answer otherwise. It runs on the server's event loop.
    """

    def __init__(self, handler=None):
        self.handler = handler or self.answer
        self.seen = []
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)

    @property
    def calls(self):
        return len(self.seen)

    def environment(self):
        return {
            "OPENAI_BASE_URL": f"{self.url}/v1",
            "ANTHROPIC_BASE_URL": self.url,
            "GOOGLE_GEMINI_BASE_URL": self.url,
            **dict.fromkeys(["OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GEMINI_API_KEY"], "stand-in"),
        }

    def export(self, monkeypatch):
        """Points the official SDKs here."""
        monkeypatch.delenv("GOOGLE_API_KEY", raising=False)
        for name, value in self.environment().items():
            monkeypatch.setenv(name, value)

    async def answer(self, request):
        surface, text = surface_of(request.path), f"answer {self.calls}"
        if surface is None:
            vector = {"object": "embedding", "index": 0, "embedding": [float(self.calls)]}
            return web.json_response({"object": "list", "data": [vector]})
        body = json.loads(await request.read())
        if not (body.get("stream") or "stream" in request.path):
            return web.json_response(answer_with(surface, text))
        usage = bool((body.get("stream_options") or {}).get("include_usage"))
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        for event in events(surface, chunks_with(surface, text, usage=usage)):
            await response.write(event)
        return response

    def __enter__(self):
        self._thread.start()
        self._run(self._start())
        return self

    def __exit__(self, *exc_info):
        self.stop()

    def stop(self):
        if self._thread.is_alive():
            self._run(self._runner.cleanup())
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()

    def _run(self, work):
        asyncio.run_coroutine_threadsafe(work, self._loop).result(30)

    async def _start(self):
        app = web.Application(client_max_size=2**28)
        app.router.add_route("*", "/{path:.*}", self._handle)
        self._runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.2)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=2048).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"

    async def _handle(self, request):
        body = await request.read()
        headers = {name.lower(): value for name, value in request.headers.items()}
        self.seen.append(Seen(request.method, request.path_qs, headers, body))
        return await self.handler(request)
