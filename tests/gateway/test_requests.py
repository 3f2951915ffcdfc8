"""What the gateway lets in, and what it sends on. `tests/http` has all that it shares with wrap."""

import asyncio
import json

import aiohttp
import httpx2
import pytest
from aiohttp import web

from relay_async.gateway import incoming
from relay_async.gateway.upstreams import built_in_upstreams, proxy_for
from tests.http.support import KEY, replying, status
from tests.providers import CHAT, PATHS, body


async def raw(side, head, *parts):
    """Sends bytes as they are, and returns the response's status."""
    reader, writer = await asyncio.open_connection("127.0.0.1", httpx2.URL(side.url).port)
    writer.write(head.replace("\n", "\r\n").encode() + b"".join(parts))
    line = await asyncio.wait_for(reader.readline(), 20)
    writer.close()
    return int(line.split()[1])


def path_to(side, rest):
    return side.sdk_url.removeprefix(side.url) + rest


async def test_the_request_arrives_as_it_was_sent(side):
    headers = {"authorization": f"Bearer {KEY}", "connection": "x-hop", "x-hop": "1", "te": "a"}
    await side.http.put("/a%2Fb/c%20d?x=%26&y", content=b"\x00\xff", headers=headers)
    [seen] = side.upstream.seen
    assert (seen.method, seen.body) == ("PUT", b"\x00\xff")
    assert seen.path == "/a%2Fb/c%20d?x=%26&y"
    assert seen.headers["authorization"] == f"Bearer {KEY}"
    assert seen.headers["host"] == side.upstream.url.removeprefix("http://")
    assert not {"x-hop", "te", "content-type"} & seen.headers.keys()


async def test_it_adds_no_key_and_keeps_no_cookie(side, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    side.upstream.handler = replying({}, headers={"set-cookie": "a=1"})
    for _ in range(2):
        await side.plain_http().get(f"{side.sdk_url}/v1/models")
    assert not any({"cookie", "authorization"} & seen.headers.keys() for seen in side.upstream.seen)


async def test_an_unknown_upstream_lists_the_known_ones(side):
    name = path_to(side, "")
    response = await side.plain_http().post(f"{side.url}/v1/chat/completions", json=body())
    assert (response.status_code, side.upstream.calls) == (404, 0)
    assert name in response.json()["error"]["message"]


@pytest.mark.parametrize("rest", ["/../x", "/v1/%2e%2E/x", "/v1%2f..%2fx", "/v1/.."])
async def test_a_path_cannot_leave_its_upstream(side, rest):
    assert await raw(side, f"GET {path_to(side, rest)} HTTP/1.1\nHost: localhost\n\n") == 400
    assert side.upstream.calls == 0


async def test_a_redirect_is_not_followed_and_keeps_to_its_upstream(side):
    side.upstream.handler = replying(b"", 307, {"location": "/elsewhere"})
    response = await side.post()
    assert (response.status_code, side.upstream.calls) == (307, 1)
    assert response.headers["location"] == path_to(side, "/elsewhere")


@pytest.mark.parametrize(
    ("host", "code"),
    [
        *((host, 200) for host in ("localhost:1", "127.0.0.1", "[::1]:8787", "LOCALHOST")),
        *((host, 403) for host in ("example.test", "127.0.0.1.example.test", "localhost.test")),
    ],
)
async def test_host_must_name_loopback(side, host, code):
    assert (await side.post(headers={"host": host})).status_code == code
    assert side.upstream.calls == (code == 200)


async def test_an_access_token_takes_the_place_of_the_host_check(side):
    side.start(access_token="token")
    for headers in ({}, {"x-relay-token": "wrong"}, {"authorization": "Bearer token"}):
        assert (await side.post(headers=headers)).status_code == 401
    assert await side.ask(headers={"x-relay-token": "token", "host": "cache.test"}) == "answer 1"
    assert "x-relay-token" not in side.upstream.seen[0].headers
    pages = [await side.plain_http().get(f"{side.url}/{page}") for page in ("healthz", "metrics")]
    assert [page.status_code for page in pages] == [200, 401]


async def test_a_declared_size_over_the_limit_is_refused_before_the_body(side):
    head = f"POST {path_to(side, PATHS[CHAT])} HTTP/1.1\nHost: localhost\n"
    assert await raw(side, f"{head}Content-Length: {128 * 2**20 + 1}\n\n") == 413
    assert side.upstream.calls == 0


async def test_a_chunked_body_is_refused_once_it_passes_the_limit(side, monkeypatch):
    monkeypatch.setattr(incoming, "MAX_BODY_BYTES", 1000)
    head = f"POST {path_to(side, PATHS[CHAT])} HTTP/1.1\nHost: localhost\n"
    unfinished = [b"200\r\n" + b"x" * 512 + b"\r\n"] * 2
    assert await raw(side, f"{head}Transfer-Encoding: chunked\n\n", *unfinished) == 413


async def test_a_large_chunked_request_is_cached(side):
    content = json.dumps(body(prompt="x" * 10 * 2**20)).encode()

    async def pieces():
        for start in range(0, len(content), 2**16):
            yield content[start : start + 2**16]

    await side.http.post(PATHS[CHAT], content=pieces())
    assert status(await side.http.post(PATHS[CHAT], content=content)) == "hit"
    assert [seen.body == content for seen in side.upstream.seen] == [True]


async def test_a_client_that_asks_leave_to_send_gets_it(side):
    head = f"POST {path_to(side, PATHS[CHAT])} HTTP/1.1\nHost: localhost\nContent-Length: 9\n"
    assert await raw(side, f"{head}Expect: 100-continue\n\n") == 100


async def test_a_websocket_passes_through(side):
    async def shout(request):
        socket = web.WebSocketResponse()
        await socket.prepare(request)
        await socket.send_str((await socket.receive_str()).upper())
        await socket.close(code=4001)
        return socket

    side.upstream.handler = shout
    async with (
        aiohttp.ClientSession() as session,
        session.ws_connect(f"{side.sdk_url}/v1/realtime") as socket,
    ):
        await socket.send_str("hello")
        assert await socket.receive_str() == "HELLO"
        assert (await socket.receive()).data == 4001


def test_the_built_in_upstreams_take_both_spellings_of_a_base_url():
    upstreams = built_in_upstreams()
    assert sorted(upstreams) == ["anthropic", "gemini", "openai"]
    urls = {upstreams["openai"].url_for(rest) for rest in ("/v1/responses", "/responses")}
    assert urls == {"https://api.openai.com/v1/responses"}
    assert upstreams["anthropic"].url_for("/v1/messages") == "https://api.anthropic.com/v1/messages"


def test_the_proxy_variables_hold_except_for_loopback(upstream, monkeypatch):
    monkeypatch.setenv("https_proxy", "proxy.test:3128")
    monkeypatch.setenv("no_proxy", "inside.test")
    urls = ["https://outside.test", "https://inside.test", "https://localhost:1"]
    assert list(map(proxy_for, urls)) == ["http://proxy.test:3128", None, None]
