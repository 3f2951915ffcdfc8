"""What the recording tests share."""

import json
import secrets
from contextlib import contextmanager

import httpx2
from aiohttp import web

from relay_async import AdaptiveRuntime, BlockingRuntime
from relay_codecs.surfaces import CODECS
from tests.providers import CHAT, MESSAGES, RESPONSES, answer_with, config
from tests.upstream import events, surface_of

KEY = "sk-proj-0123456789abcdefghij"
NOWHERE = "http://127.0.0.1:9"


def settings(folder, mode, **fields):
    backend = {"kind": "directory", "config": {"path": str(folder)}}
    return config(mode=mode, backend=backend, **fields)


def runtime_on(folder, mode, **fields):
    return AdaptiveRuntime(settings(folder, mode, **fields))


def refuse(request):
    raise AssertionError(f"{request.url} went live")


@contextmanager
def client_on(folder, mode, respond=refuse, **fields):
    """An HTTP client whose upstream is the function `respond`."""
    with BlockingRuntime(settings(folder, mode, **fields)) as runtime:
        transport = runtime.transport(httpx2.MockTransport(respond))
        with httpx2.Client(base_url=NOWHERE, transport=transport) as client:
            yield client


def in_turn(*responses):
    remaining = iter(responses)
    return lambda request: next(remaining)


def sse(surface, chunks):
    content = b"".join(events(surface, chunks))
    return httpx2.Response(200, content=content, headers={"content-type": "text/event-stream"})


def files_in(folder):
    return sorted(path for path in folder.rglob("*") if path.is_file())


def state_of(folder):
    """Differs if a file was so much as written again."""
    return {p: (p.read_bytes(), p.stat().st_mtime_ns, p.stat().st_ino) for p in files_in(folder)}


def text_in(folder):
    return "".join(path.name + path.read_text("utf-8") for path in files_in(folder))


def cacheable(*names):
    return {"enabled": True, "classes": {"pure": {"cacheable": True, "members": list(names)}}}


class ToolUsingModel:
    """An `Upstream` handler that calls a tool before it answers, with random IDs and words."""

    def __init__(self):
        self._responses = set()

    async def __call__(self, request):
        surface, body = surface_of(request.path), await request.json()
        if body.get("previous_response_id") not in {None, *self._responses}:
            return web.json_response({"error": {"message": "no such response"}}, status=404)
        answer = answer_with(surface, f"It is {secrets.token_hex(4)} there.")
        if body.get("tools") and "sunny" not in json.dumps(body):
            self._call_tool(surface, answer)
        if surface == RESPONSES:
            answer["id"] = f"resp_{secrets.token_hex(8)}"
            self._responses.add(answer["id"])
        if not (body.get("stream") or "stream" in request.path):
            return web.json_response(answer)
        chunks = CODECS[surface].replay(answer, surface != CHAT, 3)
        return web.Response(
            body=b"".join(events(surface, chunks)), content_type="text/event-stream"
        )

    def _call_tool(self, surface, answer):
        call_id, city = f"call_{secrets.token_hex(8)}", {"city": secrets.token_hex(4)}
        function = {"name": "weather", "arguments": json.dumps(city)}
        if surface == CHAT:
            call = {"id": call_id, "type": "function", "function": function}
            message = {"role": "assistant", "content": None, "tool_calls": [call]}
            answer["choices"][0] |= {"message": message, "finish_reason": "tool_calls"}
        elif surface == RESPONSES:
            labels = {"type": "function_call", "id": "fc_1", "status": "completed"}
            answer["output"] = [{**labels, "call_id": call_id, **function}]
        elif surface == MESSAGES:
            block = {"type": "tool_use", "id": call_id, "name": "weather", "input": city}
            answer |= {"content": [block], "stop_reason": "tool_use"}
        else:
            part = {"functionCall": {"name": "weather", "args": city}}
            answer["candidates"][0]["content"]["parts"] = [part]
