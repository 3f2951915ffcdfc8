import asyncio
import contextvars

import pytest

from relay_async import options
from tests.providers import (
    CHAT,
    MESSAGES,
    SURFACES,
    Provider,
    ask,
    chunks_with,
    decisions,
    drain,
    request,
    settle,
    text_of,
    watched,
)

both = pytest.mark.parametrize("stream", [False, True], ids=["buffered", "streamed"])


@pytest.fixture
async def runtime():
    """Checks afterwards that no task or flight is left."""
    async with watched() as runtime:
        await settle()
        before = len(asyncio.all_tasks())
        yield runtime
        await settle()
        assert len(runtime._core.engine.flights) == 0
        assert len(asyncio.all_tasks()) == before


def held(surface=CHAT, after=0):
    provider = Provider(surface, held_after=after)
    provider.gate.clear()
    return provider


async def started(*calls):
    tasks = [asyncio.ensure_future(call) for call in calls]
    await settle()
    return tasks


@both
@pytest.mark.parametrize("surface", SURFACES)
async def test_a_stampede_makes_one_call(runtime, surface, stream):
    provider = held(surface)
    sent = request(
        surface, **{"stream_options": {"include_usage": True}} if surface == CHAT else {}
    )
    tasks = await started(*(ask(runtime, provider, sent, stream=stream) for _ in range(1000)))
    provider.gate.set()
    assert set(await asyncio.gather(*tasks)) == {"answer 1"}
    assert provider.calls == 1
    assert decisions(runtime) == ["miss"] + ["hit:coalesced"] * 999
    stats = runtime.stats
    assert (stats.hits, stats.coalesced, stats.saved_tokens) == (999, 999, 999 * 1200)


@both
async def test_buffered_and_streamed_callers_share_a_call(runtime, stream):
    provider = held()
    kinds = [stream, not stream, stream, not stream]
    tasks = await started(*(ask(runtime, provider, request(), stream=kind) for kind in kinds))
    provider.gate.set()
    assert await asyncio.gather(*tasks) == ["answer 1"] * 4
    assert provider.calls == 1


async def test_each_caller_gets_its_own_objects(runtime):
    provider = held()
    answers = await started(*(runtime.execute("openai", request(), provider) for _ in range(3)))
    streams = await started(
        *(drain(runtime.stream("openai", request(prompt="2"), provider.stream)) for _ in range(3))
    )
    provider.gate.set()
    assert len({id(answer["choices"]) for answer in await asyncio.gather(*answers)}) == 3
    assert len({id(chunks[0]["choices"]) for chunks in await asyncio.gather(*streams)}) == 3


async def test_a_follower_gets_the_chunks_so_far_and_then_follows_live(runtime):
    provider = held(after=2)
    leader = runtime.stream("openai", request(), provider.stream)
    so_far = [await anext(leader), await anext(leader)]
    [rest] = await started(drain(leader))
    follower = runtime.stream("openai", request(), provider.stream)
    assert [await anext(follower), await anext(follower)] == so_far
    provider.gate.set()
    assert await drain(follower) == await rest
    assert provider.calls == 1


@both
@pytest.mark.parametrize("leaving", [[0], [1], [0, 1]])
async def test_any_caller_may_cancel(runtime, stream, leaving):
    provider = held(after=2)
    tasks = await started(*(ask(runtime, provider, request(), stream=stream) for _ in range(3)))
    for index in leaving:
        tasks[index].cancel()
    await settle()
    assert provider.closed == 0
    provider.gate.set()
    results = await asyncio.gather(*tasks, return_exceptions=True)
    assert [result == "answer 1" for result in results] == [n not in leaving for n in range(3)]
    assert provider.calls == 1


@both
async def test_the_upstream_closes_when_the_last_caller_leaves(runtime, stream):
    provider = held(after=2)
    tasks = await started(*(ask(runtime, provider, request(), stream=stream) for _ in range(3)))
    for task in tasks:
        assert provider.closed == 0
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
    assert provider.closed == 1
    provider.gate.set()
    assert await ask(runtime, provider, request()) == "answer 2"


@both
async def test_a_leader_that_stops_reading_holds_nobody_up(runtime, stream):
    provider = Provider(MESSAGES)
    leader = runtime.stream("anthropic", request(MESSAGES), provider.stream)
    first = await anext(leader)
    assert await ask(runtime, provider, request(MESSAGES), stream=stream) == "answer 1"
    assert text_of(MESSAGES, [first, *await drain(leader)]) == "answer 1"
    assert provider.calls == 1


class FailsFirst(Provider):
    def __init__(self, failure, times=1):
        super().__init__()
        self.failure, self.times, self.failed = failure, times, 0

    async def _fails(self):
        await settle()
        self.failed += (fails := self.failed < self.times)
        if fails and isinstance(self.failure, Exception):
            raise self.failure
        return fails

    async def __call__(self, request):
        return self.failure if await self._fails() else await super().__call__(request)

    async def stream(self, request):
        if await self._fails():
            yield self.failure
        else:
            async for chunk in super().stream(request):
                yield chunk


@both
@pytest.mark.parametrize("failure", [OSError("down"), {"error": {"message": "overloaded"}}])
async def test_a_follower_takes_over_from_a_call_that_fails(runtime, stream, failure):
    provider = FailsFirst(failure)

    async def call():
        if stream:
            return await drain(runtime.stream("openai", request(), provider.stream))
        return await runtime.execute("openai", request(), provider)

    first, *rest = await asyncio.gather(*(call() for _ in range(50)), return_exceptions=True)
    assert first in (failure, [failure])
    assert {text_of(CHAT, result) for result in rest} == {"answer 1"}
    assert provider.calls == 1
    assert (runtime.stats.misses, runtime.stats.hits) == (2, 48)


@both
async def test_callers_do_not_queue_for_ever_behind_a_failing_provider(runtime, stream):
    active, most = 0, 0

    async def failing(request):
        nonlocal active, most
        most = max(most, active := active + 1)
        await settle()
        active -= 1
        raise OSError

    def call():
        sent = request()
        return (
            drain(runtime.stream("x", sent, failing))
            if stream
            else runtime.execute("x", sent, failing)
        )

    results = await asyncio.gather(*(call() for _ in range(50)), return_exceptions=True)
    assert len({id(result) for result in results if isinstance(result, OSError)}) == 50
    assert most > 40


async def test_a_failure_in_mid_stream_reaches_all_who_had_chunks(runtime):
    gate = asyncio.Event()

    async def breaking(request):
        yield chunks_with(CHAT, "Hi")[0]
        await gate.wait()
        raise ConnectionError

    tasks = await started(*(drain(runtime.stream("x", request(), breaking)) for _ in range(3)))
    gate.set()
    results = await asyncio.gather(*tasks, return_exceptions=True)
    assert [type(result) for result in results] == [ConnectionError] * 3


@both
async def test_other_partitions_and_bypasses_are_never_joined(runtime, stream):
    provider = held()

    async def call(sent, **given):
        with options(**given):
            return await ask(runtime, provider, sent, stream=stream)

    sampled = request(temperature=1)
    tasks = await started(
        call(request(), refresh=True),
        call(request()),
        call(request(), partition="b"),
        call(request(), refresh=True),
        call(sampled),
        call(sampled),
    )
    provider.gate.set()
    assert len(set(await asyncio.gather(*tasks))) == provider.calls == 6


async def test_a_follower_who_asks_for_usage_gets_it(runtime):
    provider = held()
    asking = request(stream_options={"include_usage": True})
    streams = [runtime.stream("x", sent, provider.stream) for sent in (request(), asking, asking)]
    tasks = await started(*map(drain, streams))
    provider.gate.set()
    await asyncio.gather(*tasks)
    assert [stream.usage is not None for stream in streams] == [False, True, True]
    assert provider.calls == 2


@both
async def test_coalescing_can_be_turned_off(stream):
    provider = held()
    async with watched(coalesce=False) as runtime:
        tasks = await started(*(ask(runtime, provider, request(), stream=stream) for _ in range(5)))
        provider.gate.set()
        await asyncio.gather(*tasks)
        await ask(runtime, provider, request())
    assert provider.calls == 5


async def test_a_provider_function_may_repeat_its_own_request(runtime):
    provider = Provider()

    async def nested(sent):
        return await runtime.execute("openai", sent, provider)

    answer = await asyncio.wait_for(runtime.execute("openai", request(), nested), 10)
    assert (text_of(CHAT, answer), provider.calls) == ("answer 1", 1)


async def test_the_provider_sees_the_callers_context(runtime):
    variable = contextvars.ContextVar("variable")
    variable.set("mine")
    assert await runtime.execute("openai", request(), lambda _: variable.get()) == "mine"


@both
async def test_a_retry_does_not_rejoin_the_call_that_it_gave_up_on(runtime, stream):
    hung = held()
    patient, impatient = await started(
        *(ask(runtime, hung, request(), stream=stream) for _ in "ab")
    )
    impatient.cancel()
    await settle()
    assert await ask(runtime, Provider(), request(), stream=stream) == "answer 1"
    patient.cancel()


@pytest.mark.parametrize("closes", [False, True])
async def test_a_stream_whose_client_was_closed_is_not_joined(runtime, closes):
    async def closed_after_one_chunk(request):
        yield chunks_with(CHAT, "lost")[0]
        raise ConnectionError

    left = runtime.stream("openai", request(), closed_after_one_chunk)
    await anext(left)
    if closes:
        await left.aclose()
    assert await ask(runtime, Provider(), request(), stream=True) == "answer 1"
    await left.aclose()


@pytest.mark.parametrize("how", ["invalidate", "refresh"])
async def test_a_call_under_way_does_not_undo_a_later_one(runtime, how):
    old, new = held(), Provider()
    new.requests.append(None)
    [first] = await started(ask(runtime, old, request()))
    if how == "invalidate":
        await runtime.invalidate("openai", request())
    with options(refresh=how == "refresh"):
        assert await ask(runtime, new, request()) == "answer 2"
    old.gate.set()
    assert [await first, await ask(runtime, new, request())] == ["answer 1", "answer 2"]


async def test_nobody_queues_again_behind_an_answer_that_is_not_json(runtime):
    gates = []

    async def provider(request):
        gates.append(asyncio.Event())
        await gates[-1].wait()
        return object()

    calls = await started(*(runtime.execute("openai", request(), provider) for _ in range(5)))
    gates[0].set()
    await settle()
    assert len(gates) == 5
    for gate in gates:
        gate.set()
    await asyncio.gather(*calls)
