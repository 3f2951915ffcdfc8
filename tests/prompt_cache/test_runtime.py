"""Marking, usage and prefix breaks, through the runtime."""

import copy

import pytest

from relay_async import (
    AdaptiveConfig,
    AdaptiveRuntime,
    LLMRequest,
    PromptCacheConfig,
    options,
    usage_of,
)
from relay_async.backends.memory import MemoryBackend
from tests.providers import (
    CHAT,
    GEMINI,
    MESSAGES,
    RESPONSES,
    SURFACES,
    Provider,
    Script,
    answer_with,
    ask,
    body,
    config,
    drain,
    request,
)

ECHO = {"name": "echo", "input_schema": {"type": "object"}}


def marking(**fields):
    """A runtime without a response cache, whose `seen` lists its marks."""
    runtime = AdaptiveRuntime(AdaptiveConfig(prompt_cache=PromptCacheConfig(**fields)))
    runtime.seen = []
    runtime.subscribe(runtime.seen.append)
    return runtime


def data_of(runtime, name):
    return [mark.data for mark in runtime.seen if mark.name == name]


def chat_answer(prompt_tokens, cached):
    details = {"prompt_tokens_details": {"cached_tokens": cached}}
    usage = {"prompt_tokens": prompt_tokens, "completion_tokens": 1, **details}
    return answer_with(CHAT, "Hi") | {"usage": usage}


def messages_answer(fresh, read, written):
    cached = {"cache_read_input_tokens": read, "cache_creation_input_tokens": written}
    usage = {"input_tokens": fresh, "output_tokens": 1, **cached}
    return answer_with(MESSAGES, "Hi") | {"usage": usage}


@pytest.mark.parametrize("surface", [CHAT, RESPONSES])
@pytest.mark.parametrize("stream", [False, True])
async def test_openai_gets_the_cache_key(surface, stream):
    provider = Provider(surface)
    async with marking(key="session-1") as runtime:
        await ask(runtime, provider, request(surface), stream=stream)
        with options(prompt_cache_key="chat-2"):
            await ask(runtime, provider, request(surface), stream=stream)
            await ask(runtime, provider, request(surface, prompt_cache_key="own"), stream=stream)
    keys = [sent.content["prompt_cache_key"] for sent in provider.requests]
    assert keys == ["session-1", "chat-2", "own"]


async def test_anthropic_gets_three_long_markers_and_reports_its_whole_context():
    sent = []

    def provider(request):
        sent.append(request.content)
        return messages_answer(5, 900, 40)

    mine = request(MESSAGES, system="Be brief.", tools=[ECHO])
    original = copy.deepcopy(mine.content)
    async with marking(long_ttl=True) as runtime:
        usage = usage_of(await runtime.execute("anthropic", mine, provider))
    [content] = sent
    marked = [content["tools"][-1], content["system"][-1], content["messages"][-1]["content"][-1]]
    assert [part["cache_control"] for part in marked] == [{"type": "ephemeral", "ttl": "1h"}] * 3
    assert mine.content == original
    assert (usage.cache_read_tokens, usage.cache_write_tokens) == (900, 40)
    assert (usage.prompt_tokens, usage.context_tokens) == (5, 945)
    assert data_of(runtime, "usage")[0]["context_tokens"] == 945


async def test_cache_reads_show_from_the_second_turn():
    provider = Script(chat_answer(100, 0), chat_answer(100, 90))
    async with marking(key="s") as runtime:
        answers = [await runtime.execute("openai", request(), provider) for _ in range(2)]
    assert [usage_of(answer).cache_read_tokens for answer in answers] == [0, 90]
    assert [data["cache_read_tokens"] for data in data_of(runtime, "usage")] == [0, 90]
    assert runtime.stats.cache_read_tokens == 90


@pytest.mark.parametrize("surface", SURFACES)
async def test_without_the_section_the_request_goes_out_as_it_came(surface):
    provider, mine = Provider(surface), request(surface)
    async with AdaptiveRuntime(config()) as runtime:
        with options(prompt_cache_key="unused"):
            await ask(runtime, provider, mine)
    assert provider.requests[0] is mine and mine.content == body(surface)


@pytest.mark.parametrize(
    "sent",
    [
        request(GEMINI),
        LLMRequest({}, {"prompt": "unknown surface"}),
        LLMRequest({}, {"messages": 7}),
        LLMRequest({}, "no object"),
        request(url="https://strict.example/v1/chat/completions"),
    ],
)
async def test_other_requests_go_out_unmarked(sent):
    async with marking(key="s", skip_hosts=["Strict.example"]) as runtime:
        assert await runtime.execute("x", sent, lambda given: given) is sent


async def test_a_history_marked_for_ten_turns_is_clean_for_another_provider():
    history, anthropic, openai = [], Provider(MESSAGES), Provider(CHAT)
    async with marking(key="s") as runtime:
        for turn in range(10):
            history.append({"role": "user", "content": [{"type": "text", "text": f"{turn}"}]})
            await ask(runtime, anthropic, request(MESSAGES, messages=history))
            assert repr(anthropic.requests[-1].content).count("cache_control") == 1
        await ask(runtime, openai, request(CHAT, messages=history, max_tokens=9))
    assert "cache_control" not in repr(openai.requests[0].content)


async def test_marking_changes_no_key_and_later_intercepts_can_override_it():
    backend, provider = MemoryBackend(max_bytes=2**20), Provider()

    def override(name, sent, call_next):
        key = sent.content["prompt_cache_key"].upper()
        return call_next(sent.replace(content=sent.content | {"prompt_cache_key": key}))

    for extra in ({"prompt_cache": {"key": "a"}}, {"prompt_cache": {"key": "b"}}, {}):
        async with AdaptiveRuntime(config(backend=backend) | extra) as runtime:
            runtime.middleware.add_execution_intercept(override, on="llm", priority=101)
            assert await ask(runtime, provider, request()) == "answer 1"
    assert [sent.content["prompt_cache_key"] for sent in provider.requests] == ["A"]


@pytest.mark.parametrize("surface", SURFACES)
async def test_a_stream_has_its_usage_live_and_replayed_but_only_one_usage_mark(surface):
    provider, marks = Provider(surface), []
    sent = request(surface, stream_options={"include_usage": True})
    async with AdaptiveRuntime(config()) as runtime:
        runtime.subscribe(marks.append)
        for _ in range(2):
            stream = runtime.stream(surface, sent, provider.stream)
            assert stream.usage is None
            await drain(stream)
            assert (stream.usage.total_tokens, stream.usage.context_tokens) == (1200, 1000)
            assert not stream.usage.cache_write_tokens
    assert [mark.status or mark.name for mark in marks] == ["miss", "usage", "hit"]


@pytest.mark.parametrize(
    ("surface", "answer", "saving_per_token"),
    [
        (CHAT, chat_answer(1000, 800), 2.5e-6 - 1.25e-6),
        (MESSAGES, messages_answer(200, 800, 0), 3e-6 - 0.3e-6),
    ],
)
async def test_the_two_caches_savings_are_kept_apart(surface, answer, saving_per_token):
    async with AdaptiveRuntime(config()) as runtime:
        for _ in range(3):
            await runtime.execute(surface.partition("_")[0], request(surface), Script(answer))
    stats = runtime.stats
    assert usage_of(answer).context_tokens == 1000
    assert (stats.cache_read_tokens, stats.hits, stats.saved_tokens) == (800, 2, 2 * 1001)
    assert stats.prompt_cache_saved_usd == pytest.approx(800 * saving_per_token)


async def test_a_broken_prefix_is_named_within_its_own_conversation():
    provider = Provider(MESSAGES)
    tools = [ECHO | {"name": f"tool_{n}"} for n in range(5)]
    changed = [*tools[:3], ECHO, tools[4]]
    async with marking() as runtime:
        for key, sent in [("a", tools), ("b", changed), ("a", tools), ("a", changed)]:
            with options(prompt_cache_key=key):
                await ask(runtime, provider, request(MESSAGES, tools=sent))
    assert data_of(runtime, "prompt_cache") == [
        {"status": "break", "reason": "prefix_changed", "part": "tools[3]"}
    ]
