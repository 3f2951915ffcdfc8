"""Concurrent callers may fill in one dict. The provider gets each request as it was keyed."""

import asyncio

import pytest

from relay_async import LLMRequest
from tests.cache.test_failing_open import Flaky
from tests.providers import CHAT, answer_with, body, chunks_with, drain, text_of, watched

TOOLS = {"enabled": True, "classes": {"reads": {"members": ["read"], "cacheable": True}}}
CHANGES = {
    "field": lambda shared, text: shared.update(messages=[{"role": "user", "content": text}]),
    "list": lambda shared, text: shared["messages"].append({"role": "user", "content": text}),
    "deep": lambda shared, text: shared["messages"][-1].update(content=text),
}


def last_text(content):
    return content["messages"][-1]["content"]


async def buffered(runtime, shared):
    def echo(request):
        return answer_with(CHAT, last_text(request.content))

    return text_of(CHAT, await runtime.execute("openai", LLMRequest({}, shared), echo))


async def streamed(runtime, shared):
    def echo(request):
        return chunks_with(CHAT, last_text(request.content))

    return text_of(CHAT, await drain(runtime.stream("openai", LLMRequest({}, shared), echo)))


async def tool(runtime, shared):
    return await runtime.execute_tool("read", shared, last_text)


@pytest.mark.parametrize("reads_wait", [False, True])
@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("call", [buffered, streamed, tool])
async def test_each_caller_gets_its_own_answer(call, change, reads_wait):
    class Slow(Flaky):
        async def get(self, namespace, key):
            await asyncio.sleep(0)
            return await super().get(namespace, key)

    async def ask(shared, text):
        CHANGES[change](shared, text)
        return await call(runtime, shared)

    async with watched(tools=TOOLS, **{"backend": Slow()} if reads_wait else {}) as runtime:
        for _ in range(2):
            shared = body()
            assert await asyncio.gather(ask(shared, "A"), ask(shared, "B")) == ["A", "B"]
        assert runtime.stats.hits == 2


async def test_an_unchanged_request_is_passed_on_as_it_is():
    sent, seen = LLMRequest({}, body(metadata={"trace": object()})), []
    async with watched() as runtime:
        await runtime.execute("openai", sent, seen.append)
        assert runtime.stats.misses == 1
    assert seen[0] is sent
