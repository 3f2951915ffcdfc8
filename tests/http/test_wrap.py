"""`wrap` gives a copy that keeps the client's settings, and leaves the client alone."""

import asyncio
import gc

import httpx2
import openai
import pytest
from google import genai

from relay_async import AdaptiveRuntime, BlockingRuntime
from tests.http.support import KEY, Held, Side, hold, status
from tests.providers import CHAT, MESSAGES, PATHS, body, config, settle, until
from tests.upstream import Upstream

SDKS = ["openai", "azure", "anthropic", "genai"]
QUESTION = {"model": "gemini-2.5-flash", "contents": "Hi", "config": {"temperature": 0}}


@pytest.fixture(params=["async", "sync"])
def kind(request):
    return request.param


def owning(side, name):
    """A client that makes its own connections, and closes them when it is collected."""
    return side.sdk(name) if name == "genai" else side.sdk(name, http_client=None)


async def ask(side, name, client):
    if name == "genai":
        return (await side.do(side.models(client).generate_content, **QUESTION)).text
    if name == "anthropic":
        arguments = body(MESSAGES)
        extra = {"temperature": arguments.pop("temperature")}
        answer = await side.do(client.messages.create, **arguments, extra_body=extra)
        return answer.content[0].text
    return (await side.do(client.chat.completions.create, **body())).choices[0].message.content


async def close(side, name, client):
    await side.do(client.aio.aclose if name == "genai" and side.is_async else client.close)


@pytest.mark.parametrize("name", SDKS)
async def test_the_original_stays_uncached_and_outlives_the_copy(side, name):
    original = owning(side, name)
    wrapped = side.runtime.wrap(original)
    assert type(wrapped) is type(original)
    answers = [await ask(side, name, client) for client in (wrapped, original, wrapped)]
    assert answers == ["answer 1", "answer 2", "answer 1"]
    await close(side, name, wrapped)
    del wrapped
    gc.collect()
    await settle()
    assert await ask(side, name, original) == "answer 3"
    await close(side, name, original)


@pytest.mark.parametrize("name", SDKS)
async def test_the_copy_outlives_the_original_even_in_mid_call(side, name):
    original = owning(side, name)
    wrapped, release = side.runtime.wrap(original), hold(side.upstream)
    call = asyncio.create_task(ask(side, name, wrapped))
    await until(lambda: side.upstream.calls)
    del original
    gc.collect()
    await settle()
    release.set()
    assert [await call, await ask(side, name, wrapped)] == ["answer 1"] * 2
    await close(side, name, wrapped)


@pytest.mark.parametrize("name", SDKS)
async def test_the_copy_works_after_the_original_is_closed(side, name):
    original = owning(side, name)
    wrapped = side.runtime.wrap(original)
    await close(side, name, original)
    assert [await ask(side, name, wrapped) for _ in range(2)] == ["answer 1"] * 2
    await close(side, name, wrapped)


@pytest.mark.parametrize("name", SDKS)
async def test_the_upstream_sees_the_same_request(side, name):
    extra = {"headers" if name == "genai" else "default_headers": {"X-Team": "blue"}}
    original = side.sdk(name, **extra)
    await ask(side, name, original)
    await ask(side, name, side.runtime.wrap(original))
    await close(side, name, original)
    plain, wrapped = side.upstream.seen
    if name == "genai":  # The original may use aiohttp, which has defaults of its own.
        for seen in (plain, wrapped):
            del seen.headers["accept-encoding"]
            seen.headers.pop("connection", None)
    assert wrapped == plain
    assert wrapped.headers["x-team"] == "blue"


@pytest.mark.parametrize("name", SDKS)
async def test_the_timeout_is_kept(side, name):
    hold(side.upstream)
    settings = {"timeout": 50} if name == "genai" else {"timeout": 0.05, "max_retries": 0}
    with pytest.raises(Exception) as caught:
        await ask(side, name, side.runtime.wrap(side.sdk(name, **settings)))
    assert "Timeout" in caught.typename


@pytest.mark.parametrize("name", SDKS)
@pytest.mark.parametrize("source", ["argument", "environment"])
async def test_the_proxy_is_kept(side, name, source, monkeypatch):
    with Upstream() as proxy:
        if source == "environment":
            monkeypatch.setenv("HTTP_PROXY", proxy.url)
            original = owning(side, name)
        elif name == "genai":
            arguments = {"proxy": proxy.url}
            original = side.sdk(name, client_args=arguments, async_client_args=arguments)
        else:
            original = side.sdk(name, http_client=side.plain_http(proxy=proxy.url))
        wrapped = side.runtime.wrap(original)
        assert [await ask(side, name, wrapped) for _ in range(2)] == ["answer 1"] * 2
        assert (proxy.calls, side.upstream.calls) == (1, 0)
        await close(side, name, original)


async def test_closing_the_only_client_closes_its_connections(side):
    side.upstream.handler = held = Held()
    kind = httpx2.AsyncClient if side.is_async else httpx2.Client
    side.http = side.runtime.wrap(kind(base_url=side.upstream.url))
    response = await side.open()
    await side.close(side.http)
    await until(lambda: held.disconnects)
    await side.close(response)


async def test_settings_of_the_copy_are_its_own(side):
    original = side.plain_http(headers={"a": "1"})
    wrapped = side.runtime.wrap(original)
    wrapped.headers["a"] = "2"
    wrapped.event_hooks["request"].append(print)
    assert (original.headers["a"], original.event_hooks["request"]) == ("1", [])


async def test_wrapping_twice_counts_once(side):
    side.http = side.runtime.wrap(side.http)
    assert [await side.ask(), await side.ask()] == ["answer 1"] * 2
    assert (side.runtime.stats.misses, side.runtime.stats.hits) == (1, 1)


async def test_a_partition_holds_through_two_runtimes(side):
    inner = side.http
    side.http = side.start().wrap(inner)
    answers = [await side.ask(headers={"x-relay-partition": label}) for label in "aba"]
    assert answers == ["answer 1", "answer 2", "answer 1"]


async def test_transport_sends_live_calls_through_the_one_given(side):
    sent = []
    inner = httpx2.MockTransport(lambda r: sent.append(r) or httpx2.Response(418, json={}))
    side.http = side.plain_http(transport=side.runtime.transport(inner))
    response = await side.post(url=side.upstream.url + PATHS[CHAT])
    assert (response.status_code, status(response), len(sent)) == (418, "fwd=miss", 1)


async def test_both_sides_of_a_genai_client(upstream):
    async with AdaptiveRuntime(config()) as runtime:
        with BlockingRuntime(config()) as blocking:
            original = Side(True, upstream).sdk("genai")
            client = blocking.wrap(runtime.wrap(original))
            aio = runtime.wrap(original.aio)
            texts = [client.models.generate_content(**QUESTION).text for _ in range(2)]
            texts += [(await c.models.generate_content(**QUESTION)).text for c in (client.aio, aio)]
            await original.aio.aclose()
    assert texts == ["answer 1", "answer 1", "answer 2", "answer 2"]


def test_one_wrapped_genai_client_across_event_loops(upstream):
    runtime = AdaptiveRuntime(config())
    models = runtime.wrap(Side(True, upstream).sdk("genai")).aio.models
    asked = [QUESTION | {"contents": text} for text in "aba"]
    texts = [asyncio.run(models.generate_content(**question)).text for question in asked]
    assert texts == ["answer 1", "answer 2", "answer 1"]


@pytest.mark.parametrize("name", ["openai", "anthropic"])
async def test_the_wrong_kind_of_client_names_the_other_runtime(side, name):
    other = Side(not side.is_async, side.upstream)
    fix = "BlockingRuntime" if side.is_async else "AdaptiveRuntime"
    with pytest.raises(TypeError, match=rf"use {fix}\.wrap"):
        side.runtime.wrap(other.sdk(name))


@pytest.mark.parametrize(
    ("thing", "words"),
    [(None, "not NoneType"), (openai.OpenAI, "not the class OpenAI"), ("openai", "not str")],
)
async def test_what_is_no_client_is_refused(side, thing, words):
    with pytest.raises(TypeError, match=words):
        side.runtime.wrap(thing)


def test_the_async_side_of_genai_is_refused_by_a_blocking_runtime(upstream):
    with pytest.raises(TypeError, match="use AdaptiveRuntime"):
        BlockingRuntime(config()).wrap(Side(True, upstream).sdk("genai").aio)


def test_settings_that_only_aiohttp_takes_are_refused(upstream):
    settings = {"base_url": upstream.url, "async_client_args": {"read_bufsize": 1}}
    with pytest.raises(TypeError, match="aiohttp's read_bufsize"):
        AdaptiveRuntime(config()).wrap(genai.Client(api_key=KEY, http_options=settings))
