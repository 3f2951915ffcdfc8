"""Recordings in format 1, as users have committed them. Never change or record these again.

A failure here means that a change to keys, to the reading of requests or to the format would make
every user's recordings miss.
"""

from pathlib import Path

import httpx2

from relay_async import BlockingRuntime, LLMRequest, options
from relay_async.backends.directory import DirectoryBackend
from tests.recording.support import NOWHERE, cacheable, refuse, settings, state_of

FOLDER = Path(__file__).parent / "format_1"
SETTINGS = {"namespace": "golden", "header_allowlist": ["x-tenant"], "tools": cacheable("add")}

ASKED = {"role": "user", "content": "Olá, \U0001f980?"}
SCHEMA = {"type": "object", "properties": {"b": {"type": "string"}, "a": {"type": "number"}}}
CALL = {"id": "call_1", "type": "function", "function": {"name": "add", "arguments": "{}"}}
CHAT = {"model": "gpt-4o", "messages": [ASKED]}
TOOL_TURN = {
    "model": "gpt-4o",
    "temperature": 0.0,
    "top_p": 1e-7,
    "user": "someone",
    "messages": [
        ASKED,
        {"role": "assistant", "content": None, "tool_calls": [CALL]},
        {"role": "tool", "tool_call_id": "call_1", "content": "3"},
    ],
    "response_format": {"type": "json_schema", "json_schema": {"name": "n", "schema": SCHEMA}},
}
MCP = {"type": "mcp", "server_url": "https://example.com/?key=k", "authorization": "t"}
CHAINED = {"model": "gpt-4o", "input": "Go on", "previous_response_id": "resp_1", "tools": [MCP]}
CLAUDE = {"model": "claude-sonnet-4-5", "max_tokens": 64, "messages": [ASKED], "stream": True}
GEMINI = {"contents": [{"role": "user", "parts": [{"text": "Hi"}]}]}
VERSIONED = {"anthropic-version": "2023-06-01", "x-tenant": "blue", "x-api-key": "k"}

# The method, the URL, what is sent, and then the status and some of the answer.
EXCHANGES = [
    ("POST", "/v1/chat/completions", {"json": CHAT}, 200, b"first sample"),
    ("POST", "/v1/chat/completions", {"json": CHAT}, 200, b"second sample"),
    ("POST", "/v1/chat/completions", {"json": TOOL_TURN | {"stream": True}}, 200, b"no usage"),
    ("POST", "/v1/chat/completions", {"json": TOOL_TURN}, 200, b"with usage"),
    ("POST", "/v1/responses", {"json": CHAINED}, 200, b"chained"),
    ("POST", "/v1/messages", {"json": CLAUDE, "headers": VERSIONED}, 200, b"streamed"),
    ("POST", "/v1/messages", {"json": CLAUDE}, 200, b"verbatim"),
    ("POST", "/v1/models/g:streamGenerateContent?alt=sse&key=k", {"json": GEMINI}, 200, b"parts"),
    ("POST", "/v1/embeddings", {"json": {"model": "e", "input": "a"}}, 200, b"[0.5,-0.25]"),
    ("POST", "/v1/chat/completions", {"json": CHAT | {"n": 0}}, 400, b'{\n  "error": "n < 1"\n}\n'),
    ("GET", "/v1/files/f/content?b=2&a=1", {}, 200, b"one\r\ntwo\n"),
    ("POST", "/v1/files", {"files": {"file": ("a.bin", b"\xff")}}, 201, b"\x00\xff"),
]


def check(runtime, upstream, live):
    with httpx2.Client(base_url=NOWHERE, transport=runtime.transport(upstream)) as client:
        for method, url, sent, status, part in EXCHANGES:
            response = client.request(method, url, **sent)
            assert response.status_code == status and part in response.content, response.text
    with options(partition="sample 1"):
        answer = runtime.execute("openai", LLMRequest({}, CHAT), live)
    assert answer["choices"][0]["message"]["content"] == "direct"
    assert runtime.execute_tool("add", {"a": 1, "b": 2.0}, live) == {"sum": 3.0}


def test_format_1_replays():
    before = state_of(FOLDER)
    with BlockingRuntime(settings(FOLDER, "replay", **SETTINGS)) as runtime:
        check(runtime, httpx2.MockTransport(refuse), refuse)
    assert runtime.stats.hits == len(DirectoryBackend(FOLDER).unused("golden")) == len(before) == 14
    assert state_of(FOLDER) == before
