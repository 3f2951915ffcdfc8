"""`explain` says why a request is not a hit."""

import random

import httpx2
import pytest

from relay_async import AdaptiveRuntime, BlockingRuntime, LLMRequest, options
from relay_async.cache import explain
from relay_async.cache.differences import ABSENT, Difference
from tests.providers import (
    CHAT,
    GEMINI,
    MESSAGES,
    NAMES,
    PATHS,
    RESPONSES,
    Provider,
    Script,
    answer_with,
    ask,
    body,
    config,
    request,
    watched,
)
from tests.recording.support import KEY, NOWHERE, files_in, runtime_on
from tests.redis_servers import RedisServer

URL = NOWHERE + PATHS[CHAT]


@pytest.fixture(scope="module")
def redis_server():
    with RedisServer() as server:
        yield server


@pytest.fixture(params=["in_memory", "sqlite", "redis", "directory"])
def backend(request, tmp_path):
    settings = {} if request.param == "in_memory" else {"path": str(tmp_path / "store")}
    if request.param == "redis":
        settings = {"url": request.getfixturevalue("redis_server").url, "key_prefix": str(tmp_path)}
    return {"kind": request.param, "config": settings}


def instructed(surface, system, prompt):
    fields = {
        CHAT: {
            "messages": [{"role": "system", "content": system}, *body(CHAT, prompt)["messages"]]
        },
        RESPONSES: {"instructions": system},
        MESSAGES: {"system": [{"type": "text", "text": system}]},
        GEMINI: {"systemInstruction": {"parts": [{"text": system}]}},
    }
    return request(surface, prompt, **fields[surface])


@pytest.mark.parametrize(
    ("surface", "path"),
    [
        (CHAT, "messages[0].content"),
        (RESPONSES, "instructions"),
        (MESSAGES, "system[0].text"),
        (GEMINI, "systemInstruction"),
    ],
)
async def test_a_timestamp_in_the_system_prompt(backend, surface, path):
    async with AdaptiveRuntime(config(backend=backend)) as runtime:
        for second, prompt in enumerate(["one", "two", "three"]):
            sent = instructed(surface, f"Be brief. It is 09:00:0{second}.", prompt)
            await ask(runtime, Provider(surface), sent)
        later = instructed(surface, "Be brief. It is 09:15:42.", "two")
        found = await runtime.explain(NAMES[surface], later)
    [difference] = found.differences
    assert (found.status, found.scope_differences) == ("miss", ())
    assert difference.startswith(path) and path in str(found)
    assert ("09:00:01" in str(found)) == (backend["kind"] == "directory")


async def test_other_backends_hold_no_prompt(tmp_path):
    backend = {"kind": "sqlite", "config": {"path": str(tmp_path / "db")}}
    async with AdaptiveRuntime(config(backend=backend)) as runtime:
        await ask(runtime, Provider(), instructed(CHAT, "confidential", "confidential"))
    stored = b"".join(file.read_bytes() for file in files_in(tmp_path))
    assert b"answer 1" in stored and b"confidential" not in stored


async def test_a_hit_has_an_age_and_explaining_changes_nothing():
    provider, sampled = Provider(), request(temperature=1)
    async with watched(cache_nondeterministic="sequence") as runtime:
        assert str(await runtime.explain("openai", sampled)) == (
            "miss: no stored request is like this one"
        )
        await ask(runtime, provider, request())
        found = await runtime.explain("openai", request())
        with options(max_age_seconds=0):
            stale = await runtime.explain("openai", request())
    assert found.status == "hit" and found.age_seconds >= 0 and " s old" in str(found)
    assert stale.reason == "stale" and "max_age_seconds" in str(stale)
    [mark] = runtime.seen
    assert found.key in mark.attributes.values()


@pytest.mark.parametrize(
    ("sent", "reason", "setting"),
    [
        (request(temperature=1), "nondeterministic_temperature", "cache_nondeterministic"),
        (request(RESPONSES, store=True), "stateful_store", "mode"),
        (request(RESPONSES, tools=[{"type": "mcp"}]), "hosted_tool", "mode"),
    ],
)
def test_a_bypass_names_its_setting(sent, reason, setting):
    with BlockingRuntime(config()) as runtime:
        found = runtime.explain("openai", sent)
    assert (found.status, found.reason, found.setting) == ("bypass", reason, setting)
    assert reason in str(found) and setting in str(found)


async def test_only_the_upstream_or_the_partition_differs(backend):
    async with AdaptiveRuntime(config(backend=backend)) as runtime:
        other = URL.replace(":9", ":10")
        await ask(runtime, Provider(), request(url=URL))
        await ask(runtime, Provider(), request(prompt="Hello there", url=other))
        moved = await runtime.explain("openai", request(url=other))
        with options(partition="tenant"):
            parted = await runtime.explain("openai", request(url=URL))
    assert (moved.differences, moved.scope_differences) == ((), ("upstream",))
    assert (URL in moved.diff and other in moved.diff) == (backend["kind"] == "directory")
    assert "only the partition differs" in str(parted)


async def test_only_the_credential_differs():
    upstream = httpx2.MockTransport(lambda _: httpx2.Response(200, json=answer_with(CHAT, "Hi")))
    mine, theirs = {"Authorization": f"Bearer {KEY}"}, {"Authorization": "Bearer other"}
    async with AdaptiveRuntime(config()) as runtime:
        async with httpx2.AsyncClient(transport=runtime.transport(upstream)) as client:
            await client.post(URL, json=body(), headers=mine)
        assert (await runtime.explain("openai", request(url=URL, headers=mine))).status == "hit"
        found = await runtime.explain("openai", request(url=URL, headers=theirs))
    assert str(found) == "miss: the body is stored; only the credential differs"


async def test_a_long_history_names_the_message(backend):
    def history(changed=None):
        contents = ["changed" if n == changed else f"turn {n}" for n in range(100)]
        return [{"role": "user", "content": content} for content in contents]

    async with AdaptiveRuntime(config(backend=backend)) as runtime:
        for length in 98, 100, 96:
            await ask(runtime, Provider(), request(messages=history()[:length]))
        found = await runtime.explain("openai", request(messages=history(70)))
    [difference] = found.differences
    assert difference.startswith("messages[70]")


@pytest.mark.parametrize("alphabet", ["abcdefgh ", "天地玄黄宇宙洪荒日月盈昃辰宿列张"])
async def test_the_nearest_recording_is_among_the_first_searched(tmp_path, monkeypatch, alphabet):
    dice = random.Random(0)
    system, *prompts = ("".join(dice.choices(alphabet, k=k)) for k in [5000] + [150] * 200)
    async with runtime_on(tmp_path, "record") as runtime:
        for prompt in prompts:
            await ask(runtime, Provider(), instructed(CHAT, system, prompt))
        monkeypatch.setattr(explain, "_MAX_ENTRIES", 3)
        for prompt in prompts[:10]:
            changed = instructed(CHAT, system, f"{prompt[:20]}ZEBRA{prompt[22:]}")
            found = await runtime.explain("openai", changed)
            assert prompt[10:30] in found.diff and "ZEBRA" in found.diff
            assert found.is_partial and "cut short" in str(found)


async def test_no_search_unless_asked(backend, monkeypatch):
    searches = Script(AssertionError())
    monkeypatch.setattr(explain._Search, "run", searches)
    async with AdaptiveRuntime(config(backend=backend)) as runtime:
        assert await ask(runtime, Provider(), request()) == "answer 1"
    assert searches.calls == 0


async def test_a_store_that_fails_is_reported(tmp_path):
    (tmp_path / "file").touch()
    async with runtime_on(tmp_path / "file", "cache") as runtime:
        assert (await runtime.explain("openai", request())).reason == "store_error"


async def test_a_prompt_cannot_command_the_terminal(tmp_path):
    async with runtime_on(tmp_path, "record") as runtime:
        await ask(runtime, Provider(), request())
        hostile = LLMRequest({}, body(prompt="\x1b[2J\x9b\u202e") | {"\x1b]0;": 1})
        text = str(await runtime.explain("openai", hostile))
    assert "[2J" in text and text.replace("\n", "").isprintable()


@pytest.mark.parametrize(
    ("stored", "asked", "before", "after"),
    [
        ("Be brief.", "Be brief. ", '"Be brief."', '"Be brief. "'),
        ("a\nb", "a\r\nb", r'"a\nb"', r'"a\r\nb"'),
        ("1", 1, '"1"', "1"),
        (ABSENT, {"a": None}, "(absent)", '{"a": null}'),
        ("a " * 9999 + "old", "a " * 9999 + "new", '"... a a a a a old"', '"... a a a a a new"'),
        ("x" * 9999 + "1", "x" * 9999 + "2", f'"...{"x" * 100}1"', f'"...{"x" * 100}2"'),
    ],
    ids=["space", "line end", "type", "absent", "long", "no spaces"],
)
def test_a_diff_is_short_and_shows_the_change(stored, asked, before, after):
    lines = str(Difference("path", stored, asked)).splitlines()
    assert lines == ["  path", f"    - recorded: {before}", f"    + now:      {after}"]
