"""Marks, subscribers and counters."""

import asyncio
import json
import logging

import pytest

from relay_async import Mark
from tests.providers import (
    CHAT,
    SURFACES,
    Provider,
    Script,
    answer_with,
    ask,
    decisions,
    request,
    watched,
)

PREFIX = "nemo_relay.response_cache."


def attributes(mark):
    assert all(name.startswith(PREFIX) for name in mark.attributes)
    return {name.removeprefix(PREFIX): value for name, value in mark.attributes.items()}


async def test_every_decision_has_a_mark_with_its_attributes():
    provider = Provider()
    async with watched(ttl_seconds=60) as runtime:
        for sent in (request(), request(), request(store=True)):
            await ask(runtime, provider, sent)
    miss, hit, bypass = runtime.seen
    common = {"backend": "in_memory", "surface": "llm"}
    keyed = common | {"key_hash": attributes(miss)["key_hash"], "ttl_ms": 60_000}
    assert attributes(miss) == keyed
    assert attributes(hit) == keyed | {
        "age_ms": pytest.approx(0, abs=30_000),
        "saved_tokens": 1200,
        "saved_cost_usd": pytest.approx(1000 * 2.5e-6 + 200 * 10e-6),
    }
    assert bypass.to_dict() == {
        "name": "response_cache",
        "data": {"status": "bypass", "reason": "stateful_store"},
        "attributes": {PREFIX + name: value for name, value in common.items()},
    }


async def test_the_mark_comes_before_the_provider_call():
    async with watched() as runtime:
        said = await runtime.execute("x", request(), lambda _: decisions(runtime))
    assert said == ["miss"]


@pytest.mark.parametrize("surface", SURFACES)
@pytest.mark.parametrize("stream", [False, True])
async def test_stats_total_what_hits_saved(surface, stream):
    provider = Provider(surface)
    usage = {"stream_options": {"include_usage": True}} if surface == CHAT else {}
    async with watched() as runtime:
        before = runtime.stats
        for _ in range(3):
            await ask(runtime, provider, request(surface, **usage), stream=stream)
    stats = runtime.stats
    assert (stats.hits, stats.misses, stats.writes, stats.saved_tokens) == (2, 1, 1, 2400)
    assert stats.saved_cost_usd == 2 * attributes(runtime.seen[1])["saved_cost_usd"] > 0
    assert before.hits == 0
    assert json.loads(json.dumps(stats.to_dict()))["hits"] == 2


async def test_an_unknown_model_has_no_cost():
    provider = Script(answer_with(CHAT, "Hi") | {"model": "home-made"})
    async with watched() as runtime:
        for _ in range(2):
            await runtime.execute("openai", request(model="home-made"), provider)
    assert attributes(runtime.seen[1])["saved_tokens"] == 1200
    assert "saved_cost_usd" not in attributes(runtime.seen[1])


async def test_stats_and_the_debug_log_say_why_an_answer_was_not_stored(caplog):
    caplog.set_level(logging.DEBUG, "relay_async")
    async with watched() as runtime:
        await runtime.execute("openai", request(), Script({"error": {"message": "no"}}))
    assert runtime.stats.not_stored_by_reason == {"provider_error": 1}
    assert "not stored: provider_error" in caplog.text


async def test_no_mark_or_log_holds_a_prompt_an_answer_or_a_credential(caplog):
    caplog.set_level(logging.DEBUG, "relay_async")
    private = {"headers": {"authorization": "SECRET"}, "url": "https://h/v1/x?key=SECRET"}
    marks = []
    async with watched() as runtime:
        runtime.subscribe(marks.append)
        for answer in ({"error": "SECRET"}, answer_with(CHAT, "SECRET"), None):
            for fields in ({"user": "SECRET"}, {"temperature": 1}):
                sent = request(prompt="SECRET", **private, **fields)
                await runtime.execute("openai", sent, Script(answer))
    assert "hit" in decisions(runtime)
    assert "SECRET" not in repr(marks) + caplog.text + repr(sent) + repr(runtime.stats)


async def test_wait_for_idle_waits_for_async_subscribers_but_calls_do_not():
    gate, seen = asyncio.Event(), []

    async def subscriber(mark):
        await gate.wait()
        seen.append(mark.status or mark.name)

    async with watched() as runtime:
        runtime.subscribe(subscriber)
        for _ in range(2):
            await ask(runtime, Provider(), request())
        assert not seen
        gate.set()
        await runtime.wait_for_idle()
        assert seen == ["miss", "usage", "hit"]


async def test_the_queue_of_marks_is_bounded():
    gate = asyncio.Event()
    async with watched() as runtime:
        runtime.subscribe(lambda mark: gate.wait())
        for _ in range(10_050):
            await runtime.execute("x", request(store=True), lambda _: 1)
        assert 49 <= runtime.stats.marks_dropped <= 50
        gate.set()


async def test_a_failing_subscriber_fails_no_call_and_warns_once(caplog):
    def plain(mark):
        raise RuntimeError

    async def awaited(mark):
        raise RuntimeError

    provider, later = Provider(), []
    async with watched() as runtime:
        for subscriber in (plain, awaited, later.append):
            runtime.subscribe(subscriber)
        for _ in range(2):
            assert await ask(runtime, provider, request()) == "answer 1"
    assert len(later) == 3
    assert [record.levelname for record in caplog.records] == ["WARNING"]


async def test_a_subscriber_can_leave():
    marks = []
    async with watched() as runtime:
        leave = runtime.subscribe(marks.append)
        await runtime.execute("x", request(store=True), lambda _: 1)
        leave()
        await runtime.execute("x", request(store=True), lambda _: 1)
    assert len(marks) == 1 and isinstance(marks[0], Mark)
