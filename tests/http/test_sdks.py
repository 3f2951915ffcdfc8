"""The official SDKs build equal objects from a live and a cached answer."""

import pickle

import anthropic
import openai
import pydantic
import pytest
from google.genai import errors as genai_errors

from relay_async import CacheMiss, options
from tests.http.support import SSE, replying, wrapped_only
from tests.providers import CHAT, GEMINI, MESSAGES, RESPONSES, answer_with, body
from tests.streams import oracle, samples
from tests.upstream import events

CLIENTS = [
    ("openai", CHAT),
    ("openai", RESPONSES),
    ("azure", CHAT),
    ("azure", RESPONSES),
    ("anthropic", MESSAGES),
    ("genai", GEMINI),
]
every_client = pytest.mark.parametrize(("name", "surface"), CLIENTS)
with_helpers = pytest.mark.parametrize(("name", "surface"), CLIENTS[:-1])


class City(pydantic.BaseModel):
    name: str


class Api:
    """One surface of one wrapped client."""

    def __init__(self, side, name, surface, **options):
        side.start(cache_nondeterministic=True)
        self.side, self.surface = side, surface
        self.client = side.cached(side.sdk(name, **options))
        self.arguments = body(surface)
        if surface == MESSAGES:
            del self.arguments["temperature"]
        if surface == GEMINI:
            self.arguments["config"] = self.arguments.pop("generationConfig")

    @property
    def resource(self):
        if self.surface == GEMINI:
            return self.side.models(self.client)
        if self.surface == CHAT:
            return self.client.chat.completions
        return self.client.responses if self.surface == RESPONSES else self.client.messages

    async def buffered(self):
        create = self.resource.generate_content if self.surface == GEMINI else self.resource.create
        return dumped(await self.side.do(create, **self.arguments))

    async def raw_stream(self):
        if self.surface == GEMINI:
            stream = await self.side.do(self.resource.generate_content_stream, **self.arguments)
        else:
            stream = await self.side.do(self.resource.create, **self.arguments, stream=True)
        chunks = [dumped(chunk) for chunk in await self.side.drain(stream)]
        return oracle.view_of_chunks(self.surface, chunks)

    async def helper(self, **more):
        final = {CHAT: "completion", RESPONSES: "response", MESSAGES: "message"}[self.surface]
        async with self.side.entered(self.resource.stream(**self.arguments, **more)) as stream:
            return await self.side.do(getattr(stream, f"get_final_{final}"))


def dumped(model):
    fields = model.model_dump(mode="json", by_alias=True, exclude_unset=True, warnings=False)
    fields.pop("sdkHttpResponse", None)
    return fields


def assert_one_call_and_hits(side, hits=1):
    assert (side.upstream.calls, side.runtime.stats.hits) == (1, hits)


@every_client
async def test_buffered(side, name, surface):
    api = Api(side, name, surface)
    assert await api.buffered() == await api.buffered()
    assert_one_call_and_hits(side)


@every_client
async def test_raw_stream(side, name, surface):
    rich = samples.STREAMS[surface]()
    side.upstream.handler = replying(b"".join(events(surface, rich)), headers=SSE)
    api = Api(side, name, surface)
    assert await api.raw_stream() == await api.raw_stream()
    assert_one_call_and_hits(side)


@with_helpers
async def test_stream_helper(side, name, surface):
    api = Api(side, name, surface)
    assert await api.helper() == await api.helper()
    assert_one_call_and_hits(side)


@every_client
async def test_a_buffered_answer_serves_a_stream(side, name, surface):
    api = Api(side, name, surface)
    answer = oracle.view_of_answer(surface, await api.buffered(), usage=surface != CHAT)
    assert await api.raw_stream() == answer
    assert_one_call_and_hits(side)


@every_client
async def test_a_stream_serves_a_buffered_call(side, name, surface):
    api = Api(side, name, surface)
    if surface == CHAT:
        api.arguments["stream_options"] = {"include_usage": True}
    streamed = await api.raw_stream()
    api.arguments.pop("stream_options", None)
    assert oracle.view_of_answer(surface, await api.buffered()) == streamed
    assert_one_call_and_hits(side)


@with_helpers
async def test_parse_helpers(side, name, surface):
    side.upstream.handler = replying(answer_with(surface, '{"name": "Oslo"}'))
    api = Api(side, name, surface)
    field = {CHAT: "response_format", RESPONSES: "text_format", MESSAGES: "output_format"}[surface]
    live = await side.do(api.resource.parse, **api.arguments, **{field: City})
    assert await side.do(api.resource.parse, **api.arguments, **{field: City}) == live
    for answer in (live, await api.helper(**{field: City})):
        if surface == CHAT:
            assert answer.choices[0].message.parsed == City(name="Oslo")
        else:
            parsed = answer.output_parsed if surface == RESPONSES else answer.parsed_output
            assert parsed == City(name="Oslo")
    assert_one_call_and_hits(side, 2)


@with_helpers
async def test_with_options_and_raw_responses_stay_cached(side, name, surface):
    api = Api(side, name, surface)
    live = await api.buffered()
    api.client = api.client.with_options(timeout=7, max_retries=0)
    raw = await side.do(api.resource.with_raw_response.create, **api.arguments)
    assert "; hit" in raw.headers["cache-status"]
    assert dumped(await side.do(raw.parse)) == live
    async with side.entered(api.resource.with_streaming_response.create(**api.arguments)) as raw:
        assert dumped(await side.do(raw.parse)) == live
    assert_one_call_and_hits(side, 2)


@pytest.mark.parametrize("name", ["openai", "azure"])
async def test_embeddings_are_cached_a_whole_batch_at_a_time(side, name):
    create = side.cached(side.sdk(name)).embeddings.create
    batches = [["b"], ["a", "b", "c", "a"], ["b", "a", "c", "a"], ["a", "b", "c", "a"]]
    answers = [await side.do(create, model="embed", input=batch) for batch in batches]
    assert [answer.data[0].embedding for answer in answers] == [[1], [2], [3], [2]]
    assert answers[3] == answers[1]


@wrapped_only
@every_client
async def test_options_reach_the_client(side, name, surface):
    api = Api(side, name, surface)
    first = await api.buffered()
    with options(partition="other"):
        assert await api.buffered() != first
    with options(refresh=True):
        refreshed = await api.buffered()
    with options(only_if_cached=True):
        assert await api.buffered() == refreshed != first
    assert side.upstream.calls == 3


@wrapped_only
@every_client
async def test_only_if_cached_raises_cache_miss_without_retries(side, name, surface):
    api = Api(side, name, surface)
    with options(only_if_cached=True), pytest.raises(CacheMiss) as caught:
        await api.buffered()
    assert (side.upstream.calls, side.runtime.stats.misses) == (0, 1)
    assert pickle.loads(pickle.dumps(caught.value)).args == caught.value.args


@every_client
async def test_the_sdks_read_our_errors_and_do_not_retry(side, name, surface):
    api, asked = Api(side, name, surface), []
    side.runtime.middleware.add_guardrail(lambda *_: asked.append(1) or "not today", on="llm")
    errors = (openai.APIStatusError, anthropic.APIStatusError, genai_errors.APIError)
    with pytest.raises(errors, match="not today"):
        await api.buffered()
    assert (side.upstream.calls, len(asked)) == (0, 1)


@pytest.mark.parametrize(("name", "surface"), [("openai", CHAT), ("anthropic", MESSAGES)])
async def test_the_sdk_retries_as_it_was_told_to(side, name, surface):
    side.upstream.handler = replying({"error": {}}, 429, {"retry-after-ms": "1"})
    api = Api(side, name, surface, max_retries=3)
    with pytest.raises((openai.RateLimitError, anthropic.RateLimitError)):
        await api.buffered()
    assert side.upstream.calls == 4
