"""Guardrails, intercepts, prompt caching and usage marks, over HTTP."""

import json

import httpx2
import pytest

from relay_async import LLMRequest
from relay_async.errors import UpstreamError
from tests.http.support import SSE, Held, replying, status, text_in
from tests.providers import (
    CHAT,
    GEMINI,
    MESSAGES,
    NAMES,
    PATHS,
    SURFACES,
    answer_with,
    body,
    chunks_with,
    config,
    text_of,
    until,
)
from tests.upstream import Upstream, events

every_surface = pytest.mark.parametrize("surface", SURFACES)
streamed_or_not = pytest.mark.parametrize("stream", [False, True])


def add_passive_intercepts(side, priority=10):
    """Returns the list of the answers and chunks that they see."""
    seen = []

    async def call(name, request, call_next):
        seen.append(await call_next(request))
        return seen[-1]

    async def stream(name, request, call_next):
        async for chunk in call_next(request):
            seen.append(chunk)
            yield chunk

    side.runtime.middleware.add_execution_intercept(call, on="llm", priority=priority)
    side.runtime.middleware.add_execution_intercept(stream, on="stream", priority=priority)
    return seen


@every_surface
async def test_a_guardrail_sees_the_request_and_can_refuse_a_hit(side, surface):
    await side.post(surface)
    seen = []
    side.runtime.middleware.add_guardrail(
        lambda name, request: seen.append((name, request.content)) or "no", on="llm"
    )
    response = await side.post(surface)
    assert (response.status_code, response.json()["error"]["type"]) == (403, "call_refused")
    assert seen == [(NAMES[surface], body(surface))]


@pytest.mark.parametrize("in_place", [False, True])
async def test_a_rewritten_body_is_keyed_and_sent(side, in_place):
    def rewrite(name, request):
        if not in_place:
            return request.replace(content=request.content | {"model": "small"})
        request.content["model"] = "small"
        return request

    side.runtime.middleware.add_request_intercept(rewrite, on="llm")
    assert [await side.ask(model=model) for model in "ab"] == ["answer 1"] * 2
    assert json.loads(side.upstream.seen[0].body) == body(model="small")


async def test_a_header_set_in_any_case_replaces_the_clients(side):
    keys = iter("aba")

    def rewrite(name, request):
        request.headers["Authorization"] = next(keys)
        return request

    side.runtime.middleware.add_request_intercept(rewrite, on="llm")
    answers = [await side.ask(headers={"authorization": "own"}) for _ in range(3)]
    assert answers == ["answer 1", "answer 2", "answer 1"]
    assert [seen.headers["authorization"] for seen in side.upstream.seen] == ["a", "b"]


async def test_an_intercept_can_send_the_call_elsewhere(side):
    with Upstream() as other:
        side.runtime.middleware.add_request_intercept(
            lambda _, old: LLMRequest(old.headers, old.content, url=other.url + PATHS[CHAT]),
            on="llm",
        )
        assert [await side.ask(), await side.ask()] == ["answer 1"] * 2
    assert [seen.headers["host"] for seen in other.seen] == [other.url.removeprefix("http://")]


async def test_bodies_that_nobody_changes_keep_their_bytes(side):
    add_passive_intercepts(side)
    sent = json.dumps(body(seed=2**70), indent=3).encode()
    answer = json.dumps(answer_with(CHAT, "é"), indent=1).encode()
    side.upstream.handler = replying(answer)
    assert (await side.do(side.http.post, PATHS[CHAT], content=sent)).content == answer
    assert side.upstream.seen[0].body == sent


@every_surface
@streamed_or_not
@pytest.mark.parametrize(("priority", "sees_hits"), [(10, True), (90, False)])
async def test_execution_intercepts_by_priority(side, surface, stream, priority, sees_hits):
    seen = add_passive_intercepts(side, priority)
    assert await side.ask(surface, stream=stream) == "answer 1"
    assert text_of(surface, seen if stream else seen[0]) == "answer 1"
    seen.clear()
    hit = await side.post(surface, stream=stream)
    assert (status(hit), text_in(hit, surface), bool(seen)) == ("hit", "answer 1", sees_hits)
    assert hit.content.endswith(b"[DONE]\n\n") == (stream and surface == CHAT)


async def test_an_intercept_sees_the_chunks_of_a_json_array(side):
    seen, chunks = add_passive_intercepts(side), chunks_with(GEMINI, "in an array")
    side.upstream.handler = replying(chunks)
    url = PATHS[GEMINI].replace(":generate", ":streamGenerate")
    assert (await side.post(GEMINI, url=url)).json() == seen == chunks


async def test_an_intercept_can_answer_by_itself(side):
    add = side.runtime.middleware.add_execution_intercept
    add(lambda *_: answer_with(CHAT, "canned"), on="llm", priority=1)
    add(lambda *_: chunks_with(CHAT, "canned"), on="stream", priority=1)
    assert [await side.ask(), await side.ask(stream=True)] == ["canned"] * 2
    assert side.upstream.calls == 0


async def test_an_intercept_can_fall_back_after_an_error(side):
    async def handler(request):
        is_down = (await request.json())["model"] == "gpt-4o"
        return await (replying({}, 503) if is_down else side.upstream.answer)(request)

    async def fall_back(name, request, call_next):
        try:
            return await call_next(request)
        except UpstreamError as error:
            assert error.status == 503
            return await call_next(request.replace(content=request.content | {"model": "spare"}))

    side.upstream.handler = handler
    side.runtime.middleware.add_execution_intercept(fall_back, on="llm", priority=1)
    assert [await side.ask(), await side.ask()] == ["answer 2"] * 2


@streamed_or_not
@pytest.mark.parametrize(
    ("code", "content"),
    [(429, b'{"error": {}}'), (200, b"<html>"), (200, b"<a>\n" * 50_000)],
    ids=["429", "html", "long"],
)
async def test_an_error_that_an_intercept_lets_pass_is_unchanged(side, stream, code, content):
    add_passive_intercepts(side)
    side.upstream.handler = replying(content, code, {"retry-after": "3"})
    failed = await side.post(stream=stream)
    assert (failed.status_code, failed.content, failed.headers["retry-after"]) == (
        code,
        content,
        "3",
    )


@pytest.mark.parametrize("priority", [10, 90])
async def test_a_short_stream_gains_no_end_marker_from_an_intercept(side, priority):
    add_passive_intercepts(side, priority)
    sent = b"".join(events(CHAT, chunks_with(CHAT, "cut short"))[:2])
    side.upstream.handler = replying(sent, headers=SSE)
    assert [(await side.post(stream=True)).content for _ in range(2)] == [sent] * 2
    assert side.upstream.calls == 2


@pytest.mark.parametrize("priority", [10, 90])
async def test_cuts_and_closes_pass_through_an_intercept(side, priority):
    add_passive_intercepts(side, priority)
    side.upstream.handler = held = Held(cuts=True)
    await side.close(await side.open())
    await until(lambda: held.disconnects)
    response = await side.open()
    held.release.set()
    with pytest.raises(httpx2.RemoteProtocolError):
        await side.drain(response.pieces)


@streamed_or_not
async def test_prompts_are_marked_inside_the_cache(side, stream):
    side.start(config() | {"prompt_cache": {"key": "chat-1"}})
    for surface in (MESSAGES, CHAT, MESSAGES, CHAT):
        await side.post(surface, stream=stream)
    messages, chat = side.upstream.seen
    assert b"cache_control" in messages.body and b"cache_control" not in chat.body
    assert json.loads(chat.body)["prompt_cache_key"] == "chat-1"


async def test_prompt_caching_works_alone_and_spares_signed_requests(side):
    side.start({"prompt_cache": {}})
    response = await side.post(MESSAGES)
    await side.post(MESSAGES, headers={"authorization": "AWS4-HMAC-SHA256 Signature=0"})
    assert [b"cache_control" in seen.body for seen in side.upstream.seen] == [True, False]
    assert "cache-status" not in response.headers


@every_surface
@streamed_or_not
async def test_only_live_calls_have_a_usage_mark(side, surface, stream):
    asks = {"stream_options": {"include_usage": True}} if stream and surface == CHAT else {}
    for _ in range(2):
        await side.post(surface, stream=stream, **asks)
    assert [mark.data["total_tokens"] for mark in side.marks if mark.name == "usage"] == [1200]
    assert side.runtime.stats.saved_tokens == 1200


@every_surface
async def test_usage_is_found_at_both_ends_of_a_long_stream(side, surface):
    sent = events(surface, chunks_with(surface, "x" * 2000, usage=True))
    side.upstream.handler = held = Held(pieces=sent)
    held.release.set()
    await side.post(surface, stream=True)
    assert [mark.data["total_tokens"] for mark in side.marks if mark.name == "usage"] == [1200]


async def test_the_providers_cache_reads_are_counted(side):
    answer = answer_with(CHAT, "hi")
    answer["usage"]["prompt_tokens_details"] = {"cached_tokens": 800}
    side.upstream.handler = replying(answer)
    for _ in range(2):
        await side.post()
    assert side.runtime.stats.cache_read_tokens == 800
