"""Guardrails, intercepts and sanitizers, around the cache."""

from contextvars import ContextVar
from dataclasses import replace

import pytest

from relay_async import CallRefused
from tests.providers import Provider, Script, ask, decisions, request, watched

TOOLS = {"enabled": True, "overrides": {"search": {"cacheable": True}}}
KINDS = ["llm", "stream", "tool"]


class Calls:
    """Makes one kind of call, and counts those that get through."""

    def __init__(self, runtime, kind):
        self.runtime, self.kind = runtime, kind
        self.on = "tool" if kind == "tool" else "llm"
        self.target = Script("answer 1", "answer 2") if kind == "tool" else Provider()

    async def __call__(self):
        if self.kind == "tool":
            return await self.runtime.execute_tool("search", {"q": 1}, self.target)
        return await ask(self.runtime, self.target, request(), stream=self.kind == "stream")


@pytest.fixture(params=KINDS)
async def calls(request):
    async with watched(tools=TOOLS) as runtime:
        yield Calls(runtime, request.param)


async def test_the_order_of_the_chain_and_where_a_hit_leaves_it(calls):
    middleware, trace = calls.runtime.middleware, []
    cache = 100 if calls.kind == "tool" else 50

    def intercept(label):
        return lambda name, sent, call_next: trace.append(label) or call_next(sent)

    for label, priority in [("inner", cache + 1), ("outer", cache - 1), ("outermost", -5)]:
        middleware.add_execution_intercept(intercept(label), on=calls.kind, priority=priority)
    middleware.add_execution_intercept(intercept("level"), on=calls.kind, priority=cache)
    middleware.add_request_intercept(lambda _, sent: trace.append("request") or sent, on=calls.on)
    middleware.add_guardrail(lambda *_: trace.append("guardrail"), on=calls.on, priority=999)

    before = ["guardrail", "request", "outermost", "outer"]
    assert [await calls(), await calls()] == ["answer 1"] * 2
    assert trace == [*before, "level", "inner", *before]
    assert calls.target.calls == 1


@pytest.mark.parametrize("kind", KINDS)
async def test_the_caches_priority_is_a_setting(kind):
    trace = []
    async with watched(priority=200, tools=TOOLS | {"priority": 200}) as runtime:
        runtime.middleware.add_execution_intercept(
            lambda name, sent, call_next: trace.append(name) or call_next(sent),
            on=kind,
            priority=150,
        )
        calls = Calls(runtime, kind)
        assert [await calls(), await calls()] == ["answer 1"] * 2
    assert len(trace) == 2


async def test_a_guardrail_refuses_even_what_is_cached_until_it_is_removed(calls):
    async def guardrail(name, sent):
        return "not today"

    await calls()
    remove = calls.runtime.middleware.add_guardrail(guardrail, on=calls.on)
    with pytest.raises(CallRefused, match="not today"):
        await calls()
    remove()
    assert await calls() == "answer 1"
    assert decisions(calls.runtime) == ["miss", "hit"]


async def test_a_request_intercept_is_keyed(calls):
    tenant = ContextVar("tenant")

    def add_tenant(name, sent):
        if calls.kind == "tool":
            return sent | {"tenant": tenant.get()}
        return sent.replace(content=sent.content | {"tenant": tenant.get()})

    calls.runtime.middleware.add_request_intercept(add_tenant, on=calls.on)
    answers = []
    for name in "abab":
        tenant.set(name)
        answers.append(await calls())
    assert answers == ["answer 1", "answer 2"] * 2


async def test_a_request_intercept_that_returns_nothing_is_an_error(calls):
    calls.runtime.middleware.add_request_intercept(lambda *_: None, on=calls.on)
    with pytest.raises(TypeError, match="must return"):
        await calls()


async def test_hooks_see_only_their_own_kind_of_call(calls):
    middleware = calls.runtime.middleware
    middleware.add_guardrail(lambda *_: "no", on="llm" if calls.on == "tool" else "tool")
    for kind in set(KINDS) - {calls.kind}:
        middleware.add_execution_intercept(lambda *_: 1 / 0, on=kind)
    assert await calls() == "answer 1"
    with pytest.raises(ValueError, match="llm, tool"):
        middleware.add_guardrail(lambda *_: None, on="stream")


async def test_a_sanitizer_changes_marks_and_nothing_else(calls):
    calls.runtime.middleware.add_sanitizer(lambda mark: replace(mark, attributes={}))
    calls.runtime.middleware.add_sanitizer(lambda mark: None if mark.status == "miss" else mark)
    assert [await calls(), await calls()] == ["answer 1"] * 2
    assert [(mark.status, mark.attributes) for mark in calls.runtime.seen] == [("hit", {})]
    assert calls.runtime.stats.misses == 1


async def test_a_failing_sanitizer_emits_nothing(calls):
    calls.runtime.middleware.add_sanitizer(lambda mark: 1 / 0)
    assert [await calls(), await calls()] == ["answer 1"] * 2
    assert calls.runtime.seen == []


async def test_a_routers_choice_of_backend_partitions_the_key():
    backends, provider = iter("abab"), Provider()

    def route(name, sent, call_next):
        header = {"x-nemo-relay-internal-dispatch-backend": next(backends)}
        return call_next(sent.replace(headers=sent.headers | header))

    async with watched() as runtime:
        runtime.middleware.add_execution_intercept(route, on="llm", priority=10)
        answers = [await ask(runtime, provider, request()) for _ in range(4)]
    assert answers == ["answer 1", "answer 2"] * 2


async def test_an_inner_intercept_can_veto_an_answer_before_it_is_stored():
    provider = Provider()

    async def second_opinion(name, sent, call_next):
        await call_next(sent)
        return await call_next(sent)

    async with watched() as runtime:
        runtime.middleware.add_execution_intercept(second_opinion, on="llm")
        assert [await ask(runtime, provider, request()) for _ in range(2)] == ["answer 2"] * 2
    assert provider.calls == 2


async def test_leaving_an_intercepted_stream_closes_its_upstream():
    provider = Provider(held_after=2)
    provider.gate.clear()

    async def relay(name, sent, call_next):
        async for chunk in call_next(sent):
            yield chunk | {"seen": True}

    async with watched() as runtime:
        for priority in (1, 99):
            runtime.middleware.add_execution_intercept(relay, on="stream", priority=priority)
        async with runtime.stream("openai", request(), provider.stream) as stream:
            assert (await anext(stream))["seen"]
        assert provider.closed == 1
    assert runtime.stats.writes == 0
