"""The cache's own headers, and what passes through untouched."""

import re
import time

import pytest
from aiohttp import web

from relay_async import LLMRequest, options
from relay_async.cache import engine
from relay_async.http import conventions
from tests.http.support import KEY, replying, status, text_in, wrapped_only
from tests.providers import CHAT, GEMINI, PATHS, SURFACES, answer_with, body, chunks_with, text_of
from tests.streams import oracle


def control(value):
    return {"headers": {"Cache-Control": value}}


@pytest.fixture
def later(monkeypatch):
    def advance(seconds):
        for module in (engine, conventions):
            monkeypatch.setattr(module, "time", lambda: time.time() + seconds)

    return advance


async def test_status_has_the_key_that_invalidate_takes(side, later):
    miss = await side.post()
    later(90)
    hit = await side.post()
    pattern = r'relay-async; fwd=miss; key="(sha256:[0-9a-f]{64})"'
    key = re.fullmatch(pattern, miss.headers["cache-status"])[1]
    assert hit.headers["cache-status"] == f'relay-async; hit; key="{key}"'
    assert "age" not in miss.headers and int(hit.headers["age"]) >= 90
    assert await side.do(side.runtime.invalidate, key=key)
    assert await side.ask() == "answer 2"


async def test_a_bypass_gives_its_reason(side):
    response = await side.post(temperature=1)
    assert status(response) == "fwd=bypass; detail=nondeterministic_temperature"


async def test_no_cache_refreshes(side):
    await side.post()
    assert status(await side.post(**control("no-cache"))) == "fwd=request; detail=refresh"
    assert await side.ask() == "answer 2"


async def test_no_store_reads_but_does_not_write(side):
    details = [control("no-store"), {}, control("no-store")]
    assert [await side.ask(**each) for each in details] == ["answer 1", "answer 2", "answer 2"]


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("max-age=600", "hit"),
        ("max-age=60", "fwd=stale; detail=stale"),
        ('private,  Max-Age="60"', "fwd=stale; detail=stale"),
        ("max-age=0", "fwd=stale; detail=stale"),
        ("max-age=soon, , =", "hit"),
        pytest.param("max-age=" + "9" * 5000, "hit", id="huge"),
    ],
)
async def test_max_age(side, later, value, expected):
    await side.post()
    later(90)
    assert status(await side.post(**control(value))) == expected


async def test_only_if_cached_never_goes_live(side):
    refused = await side.post(**control("only-if-cached"))
    assert (refused.status_code, status(refused)) == (504, "fwd=miss; detail=not_forwarded")
    assert refused.json()["error"]["type"] == "cache_miss"
    assert refused.headers["x-should-retry"] == "false"
    assert (await side.post(temperature=1, **control("only-if-cached"))).status_code == 504
    assert [await side.ask(), await side.ask(**control("only-if-cached"))] == ["answer 1"] * 2


async def test_the_partition_header_is_keyed_and_not_sent(side):
    answers = [await side.ask(headers={"X-Relay-Partition": label}) for label in "aba"]
    assert [*answers, await side.ask()] == ["answer 1", "answer 2", "answer 1", "answer 3"]
    assert not any("x-relay-partition" in seen.headers for seen in side.upstream.seen)


@wrapped_only
async def test_the_partition_header_is_keyed_inside_the_option(side):
    header = {"headers": {"X-Relay-Partition": "a"}}
    await side.post(**header)
    with options(partition="a"):
        assert [await side.ask(), await side.ask(**header)] == ["answer 1", "answer 2"]


async def test_a_hit_replays_no_header_of_the_first_caller(side):
    private = [("set-cookie", "a=1"), ("set-cookie", "b=2"), ("x-ratelimit-remaining", "7")]
    side.upstream.handler = replying(answer_with(CHAT, "hi"), headers=private)
    headers = {"authorization": f"Bearer {KEY}"}
    live, hit = await side.post(headers=headers), await side.post(headers=headers)
    assert set(private) <= set(live.headers.multi_items())
    assert set(hit.headers) - {"content-length", "date"} == {"content-type", "cache-status", "age"}
    assert hit.content == live.content


async def test_cookies_that_the_provider_sets_do_not_stop_hits(side):
    side.upstream.handler = replying(answer_with(CHAT, "hi"), headers={"set-cookie": "a=1; Path=/"})
    for _ in range(2):
        await side.post(headers={"authorization": f"Bearer {KEY}"})
    assert side.upstream.calls == 1


@pytest.mark.parametrize(
    ("method", "path"),
    [("GET", "/v1/models"), ("GET", PATHS[CHAT]), ("POST", "/v1/responses/r1/cancel")],
)
async def test_other_requests_pass_through(side, method, path):
    side.upstream.handler = replying({"ok": True})
    for _ in range(2):
        response = await side.do(side.http.request, method, path, json=body())
        assert "cache-status" not in response.headers and "content-length" in response.headers
    assert (side.upstream.calls, side.marks) == (2, [])


@pytest.mark.parametrize(
    "content",
    [b"", b'{"model": ', b"[1]", b"\xff\xfe", b'{"a": NaN}', b"[" * 5000, b'\xef\xbb\xbf{"a":1}'],
    ids=lambda content: repr(content[:12]),
)
async def test_malformed_json_goes_upstream_unchanged(side, content):
    side.start({"response_cache": {"namespace": "test"}, "prompt_cache": {"key": "k"}})
    side.runtime.middleware.add_request_intercept(lambda _, request: request.replace(), on="llm")
    side.upstream.handler = replying({"error": "bad"}, 400)
    response = await side.do(side.http.post, PATHS[CHAT], content=content)
    assert (response.status_code, status(response)) == (400, "fwd=bypass; detail=unparseable_body")
    assert side.upstream.seen[0].body == content


async def test_spacing_and_field_order_do_not_matter(side):
    await side.post()
    text = '{ "temperature": 0.0, "messages": [{"content": "Hello", "role": "user"}],\n'
    response = await side.do(side.http.post, PATHS[CHAT], content=text + '"model": "gpt-4o"}')
    assert status(response) == "hit"


@wrapped_only
async def test_odd_request_headers_arrive(side):
    async def echo(request):
        return web.json_response(
            [value.hex() for name, value in request.raw_headers if name == b"x-a"]
        )

    side.upstream.handler = echo
    for values in ([b"\xe9"], ["é".encode()], [b"1", b"\xe9"]):
        response = await side.post(headers=[(b"x-a", value) for value in values])
        assert b", ".join(map(bytes.fromhex, response.json())) == b", ".join(values)


@wrapped_only
async def test_a_redirect_is_left_to_the_client(side):
    side.upstream.handler = replying(b"", 307, {"location": "/elsewhere"})
    response = await side.post()
    assert (response.status_code, response.headers["location"]) == (307, "/elsewhere")


async def test_a_gemini_stream_without_sse_is_a_json_array(side):
    side.upstream.handler = replying(chunks_with(GEMINI, "in an array"))
    url = PATHS[GEMINI].replace(":generate", ":streamGenerate")
    for _ in range(2):
        assert text_of(GEMINI, (await side.post(GEMINI, url=url)).json()) == "in an array"
    assert await side.ask(GEMINI, stream=True) == await side.ask(GEMINI) == "in an array"
    assert side.upstream.calls == 1


@pytest.mark.parametrize("writer_asks", [False, True])
@pytest.mark.parametrize("reader_asks", [False, True, "buffered"])
async def test_usage_goes_to_those_who_ask_and_is_never_invented(side, writer_asks, reader_asks):
    await side.post(stream=True, stream_options={"include_usage": writer_asks})
    if reader_asks == "buffered":
        response = await side.post()
        parts = [response.json()]
    else:
        response = await side.post(stream=True, stream_options={"include_usage": reader_asks})
        parts = oracle.chunks_in(response.content)
    assert any(part.get("usage") for part in parts) == bool(reader_asks)
    is_missing = reader_asks and not writer_asks
    assert status(response) == ("fwd=miss; detail=usage_missing" if is_missing else "hit")


async def test_paced_replay_comes_in_small_pieces(side):
    side.start(replay_chars_per_second=90)
    await side.post()
    pieces = await side.drain((await side.open()).pieces)
    assert len(pieces) > 3
    assert text_of(CHAT, oracle.chunks_in(b"".join(pieces))) == "answer 1"
    assert text_in(await side.post()) == "answer 1"


@pytest.mark.parametrize("surface", SURFACES)
async def test_explain_and_invalidate_find_a_wrapped_call(side, surface):
    headers, runtime = {"Authorization": f"Bearer {KEY}"}, side.runtime
    url = side.upstream.url + PATHS[surface]
    mine, theirs = (LLMRequest(h, body(surface), url=url) for h in (headers, {"x-api-key": "b"}))
    await side.post(surface, headers=headers)
    assert (await side.do(runtime.explain, "any", mine)).status == "hit"
    assert "credential" in (await side.do(runtime.explain, "any", theirs)).scope_differences
    assert not await side.do(runtime.invalidate, "any", theirs)
    assert await side.do(runtime.invalidate, "any", mine)
    assert await side.ask(surface, headers=headers) == "answer 2"


async def test_calls_run_live_after_shutdown(side):
    await side.post()
    await side.do(side.runtime.shutdown)
    assert await side.ask(stream=True) == "answer 2"
    assert status(await side.post()) == "fwd=bypass; detail=runtime_shut_down"
