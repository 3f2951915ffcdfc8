"""Starting and stopping, from any task, on one event loop after another."""

import asyncio
import json
import threading

import pytest

from relay_async import AdaptiveRuntime, BackendSpec, ConfigError, WrongEventLoop
from tests.providers import Provider, ask, config, decisions, request, watched
from tests.redis_servers import RedisServer
from tests.scripts import run_script


@pytest.fixture(params=["sqlite", "redis"])
def backend(request, tmp_path):
    if request.param == "sqlite":
        yield BackendSpec.sqlite(tmp_path / "cache.db").to_dict()
    else:
        with RedisServer() as server:
            yield BackendSpec.redis(server.url).to_dict()


def test_a_bad_configuration_is_refused_at_once_with_every_problem():
    with pytest.raises(ConfigError) as refusal:
        AdaptiveRuntime({"response_cache": {"ttl_seconds": 0}})
    assert "namespace" in str(refusal.value) and "ttl_seconds" in str(refusal.value)


async def test_without_a_response_cache_every_call_is_live():
    provider = Provider()
    async with AdaptiveRuntime({}) as runtime:
        for stream in (False, False, True):
            await ask(runtime, provider, request(), stream=stream)
        await runtime.flush()
        assert not await runtime.invalidate("openai", request())
    assert provider.calls == 3


async def test_register_and_shutdown_may_run_in_different_tasks_and_twice():
    runtime, provider, before = watched(), Provider(), asyncio.all_tasks()
    await asyncio.gather(runtime.register(), runtime.register())
    for _ in range(2):
        assert await ask(runtime, provider, request()) == "answer 1"
    await asyncio.gather(runtime.shutdown(), runtime.shutdown())
    assert asyncio.all_tasks() == before


async def test_after_shutdown_calls_run_live_until_it_is_registered_again():
    runtime, provider = watched(), Provider()
    async with runtime:
        await ask(runtime, provider, request())
    assert await ask(runtime, provider, request()) == "answer 2"
    async with runtime:
        assert await ask(runtime, provider, request()) == "answer 1"
    assert decisions(runtime) == ["miss", "bypass:runtime_shut_down", "hit"]


async def test_a_call_under_way_outlives_shutdown():
    runtime, provider = watched(), Provider()
    provider.gate.clear()
    async with runtime:
        call = asyncio.create_task(ask(runtime, provider, request()))
        await asyncio.sleep(0.01)
    provider.gate.set()
    assert await call == "answer 1"
    assert runtime.stats.writes_dropped == 1


def test_one_runtime_serves_one_event_loop_after_another(backend):
    runtime = watched(backend=backend)

    async def main():
        return await ask(runtime, Provider(), request())

    for _ in range(2):
        asyncio.run(main())
    thread = threading.Thread(target=lambda: asyncio.run(main()))
    thread.start()
    thread.join()
    assert decisions(runtime) == ["miss", "hit", "hit"]
    assert runtime.stats.store_errors == 0


@pytest.mark.parametrize("stream", [False, True])
async def test_a_call_from_a_second_live_event_loop_says_so(stream):
    async with watched() as runtime:
        elsewhere = ask(runtime, Provider(), request(), stream=stream)
        with pytest.raises(WrongEventLoop, match="another event loop"):
            await asyncio.to_thread(asyncio.run, elsewhere)


ONE_STREAM = """
    import asyncio, json, sys
    from relay_async import AdaptiveRuntime
    from tests.providers import MESSAGES, Provider, request

    async def main():
        runtime, provider = AdaptiveRuntime(json.loads(sys.argv[1])), Provider(MESSAGES)
        await runtime.register()
        async for chunk in runtime.stream("anthropic", request(MESSAGES), provider.stream):
            if chunk["type"] == sys.argv[2]:
                break
        print(provider.calls, runtime.stats.hits)

    asyncio.run(main())
"""


@pytest.mark.parametrize("stop_at", ["nothing", "message_stop"])
def test_a_script_that_ends_without_shutdown_hits_on_its_next_run(backend, stop_at):
    settings = json.dumps(config(backend=backend))
    assert [run_script(ONE_STREAM, settings, stop_at) for _ in range(2)] == ["1 0", "0 1"]


def test_a_script_that_ends_in_mid_stream_stores_nothing(backend):
    settings = json.dumps(config(backend=backend))
    runs = [run_script(ONE_STREAM, settings, "content_block_stop") for _ in range(2)]
    assert runs == ["1 0", "1 0"]
