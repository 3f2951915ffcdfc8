"""Which requests share an entry."""

import json
import os
import subprocess
import sys

import pytest

from relay_async import LLMRequest, options
from tests.providers import (
    CHAT,
    GEMINI,
    MESSAGES,
    NAMES,
    RESPONSES,
    SURFACES,
    Provider,
    Script,
    answer_with,
    ask,
    body,
    decisions,
    request,
    watched,
)
from tests.resources import ROOT


async def shares(first, second, surface=CHAT, **settings):
    """Whether the second request is a hit on the first one's answer."""
    provider = Provider(surface)
    async with watched(**settings) as runtime:
        answers = [await ask(runtime, provider, each) for each in (first, second, second)]
    assert decisions(runtime)[::2] == ["miss", "hit"]
    assert provider.calls == len(set(answers))
    return provider.calls == 1


@pytest.mark.parametrize(
    "change",
    [
        {"tool_choice": "none"},
        {"seed": 1},
        {"max_tokens": 5},
        {"n": 1},
        {"instructions": "Be brief"},
        {"thinking": {"type": "adaptive"}},
        {"service_tier": "flex"},
        {"prompt_cache_key": "a"},
        {"invented": None},
        {"invented": {"user": "nested noise is content"}},
        {"model": "other"},
    ],
    ids=lambda change: next(iter(change)),
)
@pytest.mark.parametrize("surface", SURFACES)
async def test_every_other_field_is_keyed(surface, change):
    assert not await shares(request(surface), request(surface, **change), surface)


@pytest.mark.parametrize(
    "noise",
    [
        {"stream": False},
        {"stream_options": {"include_obfuscation": False}},
        {"user": "grace"},
        {"metadata": {"run": "7"}},
        {"store": False},
    ],
    ids=lambda noise: next(iter(noise)),
)
@pytest.mark.parametrize("surface", SURFACES)
async def test_noise_is_not_keyed(surface, noise):
    assert await shares(request(surface), request(surface, **noise), surface)


async def test_field_order_and_number_spelling_do_not_matter():
    shuffled = dict(reversed(body(top_p=1.0, temperature=0.0).items()))
    assert await shares(request(top_p=1), LLMRequest({}, shuffled))


async def test_the_two_token_limits_are_different_fields():
    assert not await shares(request(max_tokens=9), request(max_completion_tokens=9))


def history(surface, calls, results):
    """Two parallel calls with these IDs, and results "A" and "B" for those."""
    pairs = list(zip(results, "AB", strict=True))
    named = list(zip(calls, "fg", strict=True))
    if surface == CHAT:
        made = [{"id": id, "function": {"name": name, "arguments": "{}"}} for id, name in named]
        replies = [{"role": "tool", "tool_call_id": id, "content": text} for id, text in pairs]
        return request(surface, messages=[{"role": "assistant", "tool_calls": made}, *replies])
    if surface == RESPONSES:
        made = [
            {"type": "function_call", "id": f"fc_{id}", "call_id": id, "name": name}
            for id, name in named
        ]
        replies = [{"type": "function_call_output", "call_id": id, "output": t} for id, t in pairs]
        return request(surface, input=made + replies)
    if surface == MESSAGES:
        made = [{"type": "tool_use", "id": id, "name": name, "input": {}} for id, name in named]
        replies = [{"type": "tool_result", "tool_use_id": id, "content": t} for id, t in pairs]
        turns = [{"role": "assistant", "content": made}, {"role": "user", "content": replies}]
        return request(surface, messages=turns)
    made = [{"functionCall": {"id": id, "name": name}} for id, name in named]
    replies = [{"function_response": {"id": id, "response": {"text": t}}} for id, t in pairs]
    return request(surface, contents=[{"role": "model", "parts": made}, {"parts": replies}])


@pytest.mark.parametrize("surface", SURFACES)
async def test_tool_call_ids_are_renumbered(surface):
    first = history(surface, "ab", "ab")
    untouched = json.dumps(first.content)
    assert await shares(first, history(surface, "xy", "xy"), surface)
    assert not await shares(first, history(surface, "xy", "yx"), surface)
    assert json.dumps(first.content) == untouched


@pytest.mark.parametrize("surface", SURFACES)
async def test_a_result_without_its_call_keeps_its_id(surface):
    assert not await shares(history(surface, "ab", "xy"), history(surface, "ab", "yx"), surface)
    assert not await shares(history(surface, "ab", "ab"), history(surface, "ab", [0, 1]), surface)


@pytest.mark.parametrize(("surface", "name"), [(CHAT, "anthropic"), (MESSAGES, "openai")])
async def test_the_shape_outweighs_the_providers_name(surface, name):
    provider = Provider(surface)
    async with watched() as runtime:
        for ids in ("ab", "xy"):
            await runtime.execute(name, history(surface, ids, ids), provider)
    assert (decisions(runtime), provider.calls) == (["miss", "hit"], 1)


@pytest.mark.parametrize(
    "block",
    [
        {"type": "thinking", "thinking": "Hm.", "signature": "sig"},
        {"type": "text", "text": "As toolu_0123456789 showed"},
    ],
    ids=["signed", "quoting"],
)
async def test_an_answer_bound_to_its_ids_is_served_only_for_them(block):
    answer = answer_with(MESSAGES, "Done")
    answer["content"].insert(0, block)
    provider, first = Script(answer), ["toolu_0123456789", "b"]
    async with watched() as runtime:
        for ids in (first, first, "xy", "xy"):
            await runtime.execute("anthropic", history(MESSAGES, ids, ids), provider)
    assert decisions(runtime) == ["miss", "hit", "miss:tool_ids_differ", "hit"]
    assert provider.calls == 2


@pytest.mark.parametrize(
    ("surface", "place"),
    [
        (
            CHAT,
            lambda s: {"response_format": {"type": "json_schema", "json_schema": {"schema": s}}},
        ),
        (RESPONSES, lambda s: {"text": {"format": {"type": "json_schema", "schema": s}}}),
        (MESSAGES, lambda s: {"output_config": {"format": {"type": "json_schema", "schema": s}}}),
        (GEMINI, lambda s: {"generationConfig": {"temperature": 0, "response_json_schema": s}}),
    ],
)
async def test_the_order_of_output_properties_is_keyed(surface, place):
    def asking(names, reverse=False):
        inner = {"type": "object", "properties": {name: {"type": "string"} for name in names}}
        fields = [("type", "array"), ("items", inner)]
        return request(surface, **place(dict(fields[::-1] if reverse else fields)))

    assert not await shares(asking("ab"), asking("ba"), surface)
    assert await shares(asking("ab"), asking("ab", reverse=True), surface)


@pytest.mark.parametrize(
    ("header", "allowlist", "is_keyed"),
    [
        ("X-Tenant", [], False),
        ("Authorization", [], False),
        ("X-Tenant", ["x-TENANT"], True),
        ("Anthropic-Version", [], True),
        ("anthropic-beta", [], True),
        ("OpenAI-Beta", [], True),
        ("x-nemo-relay-internal-dispatch-backend", [], True),
    ],
)
async def test_headers(header, allowlist, is_keyed):
    first = request(headers={header: "a"})
    for other in ({header: "b"}, {}):
        assert await shares(first, request(headers=other), header_allowlist=allowlist) != is_keyed
    assert await shares(first, request(headers={header.lower(): "a"}), header_allowlist=allowlist)


@pytest.mark.parametrize(
    ("other", "same"),
    [
        ("http://localhost:2/v1/chat/completions?api-version=1", False),
        ("https://localhost:1/v1/chat/completions?api-version=1", False),
        ("http://localhost:1/deployments/b/chat/completions?api-version=1", False),
        ("http://localhost:1/v1/chat/completions?api-version=2", False),
        (None, False),
        ("http://LOCALHOST:1/v1/chat/completions?api_key=secret&api-version=1", True),
    ],
)
async def test_the_upstream_is_keyed(other, same):
    url = "http://localhost:1/v1/chat/completions?api-version=1"
    assert await shares(request(url=url), request(url=other)) == same


async def test_geminis_model_is_in_its_url_and_its_two_methods_are_one():
    def to(model, method):
        content = body(GEMINI)
        del content["model"]
        return LLMRequest({}, content, url=f"http://localhost/v1/models/{model}:{method}")

    first = to("flash", "generateContent")
    assert await shares(first, to("flash", "streamGenerateContent?alt=sse"), GEMINI)
    assert not await shares(first, to("pro", "generateContent"), GEMINI)


async def key_of(name="openai", sent=None, **settings):
    async with watched(**settings) as runtime:
        await runtime.execute(name, sent or request(), Provider())
    return runtime.seen[0].attributes["nemo_relay.response_cache.key_hash"]


async def test_provider_namespace_and_allowlist_partition_the_key():
    keys = [
        await key_of(),
        await key_of("azure"),
        await key_of(namespace="other"),
        await key_of(header_allowlist=["x-absent"]),
    ]
    assert len(set(keys)) == len(keys)
    assert await key_of(header_allowlist=["X-Absent", "x-absent"]) == keys[-1]
    assert await key_of(header_allowlist=[], ttl_seconds=5) == keys[0]


async def test_partitions_nest():
    keys = []
    for tenant in ("a", "b"):
        with options(partition=tenant), options(partition=0):
            keys.append(await key_of())
    with options(partition=0):
        keys.append(await key_of())
    assert len({*keys, await key_of()}) == 4


async def test_the_key_is_the_same_in_another_process():
    script = (
        "import asyncio; from tests.cache.test_keys import *;"
        "print(asyncio.run(key_of(sent=history(CHAT, 'xy', 'xy'))))"
    )
    expected = await key_of(sent=history(CHAT, "ab", "ab"))
    for seed in ("1", "2"):
        environment = os.environ | {"PYTHONHASHSEED": seed}
        key = subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, env=environment)
        assert key.decode().strip() == expected


async def test_an_unknown_surface_is_keyed_raw():
    provider = Script({"text": "one"}, {"text": "two"})
    async with watched() as runtime:
        answers = [
            await runtime.execute("x", LLMRequest({}, {"user": user, "temperature": 0}), provider)
            for user in ("first prompt", "second prompt", "first prompt")
        ]
    assert [answer["text"] for answer in answers] == ["one", "two", "one"]
    assert provider.calls == 2


@pytest.mark.parametrize("stream", [False, True])
async def test_a_hit_echoes_this_callers_user_and_metadata(stream):
    answer = answer_with(RESPONSES, "Hi") | {"user": "grace", "metadata": {"secret": "a"}}
    provider = Script(answer)

    async def echoed(**fields):
        sent = request(RESPONSES, **fields)
        if stream:
            chunks = [chunk async for chunk in runtime.stream("openai", sent, provider.stream)]
            assert fields.get("user") == "grace" or "grace" not in json.dumps(chunks)
            got = chunks[-1]["response"]
        else:
            got = await runtime.execute(NAMES[RESPONSES], sent, provider)
        return got["user"], got["metadata"]

    writer = {"user": "grace", "metadata": {"secret": "a"}}
    async with watched() as runtime:
        await runtime.execute("openai", request(RESPONSES, **writer), provider)
        assert await echoed(user="bob", metadata={"b": "1"}) == ("bob", {"b": "1"})
        assert await echoed() == (None, {})
        assert await echoed(**writer) == ("grace", {"secret": "a"})
    assert provider.calls == 1
