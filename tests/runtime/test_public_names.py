"""What the package exports, and the functions that find their own runtime."""

import asyncio
import re

import pytest

import relay_async
from relay_async import RelayError, llm, plugin, tools
from tests.providers import CHAT, Provider, Script, config, drain, request, text_of, watched
from tests.resources import shared_file
from tests.scripts import run_script

SEARCH_IS_CACHED = {"enabled": True, "overrides": {"search": {"cacheable": True}}}


async def texts(provider):
    """One request, buffered and then streamed, on whichever runtime is current."""
    answer = await llm.execute("openai", request(), provider)
    chunks = await drain(llm.stream("openai", request(), provider.stream))
    return [text_of(CHAT, answer), text_of(CHAT, chunks)]


def test_the_exported_names():
    expected = """
        AdaptiveConfig AdaptiveRuntime Backend BackendSpec BlockingRuntime BlockingStream CacheMiss
        CallRefused ConfigError Explanation LLMRequest LLMStream Mark PromptCacheConfig RelayError
        ResponseCacheConfig Stats StoreError ToolCacheConfig ToolClass ToolOverride UpstreamError
        Usage Write WrongEventLoop adaptive llm options plugin tools usage_of
    """
    assert relay_async.__all__ == expected.split()
    for name in relay_async.__all__:
        assert getattr(relay_async, name).__name__.endswith(name)


def test_a_memory_runtime_loads_no_redis_http_cli_or_price_code():
    loaded = run_script("""
        import sys
        from relay_async import *
        AdaptiveRuntime({"response_cache": {"namespace": "n"}})
        print(*{name.partition(".")[0] for name in sys.modules})
    """)
    unwanted = {"redis", "httpx2", "aiohttp", "typer", "rich", "genai_prices", "sqlite3", "pytest"}
    assert "relay_codecs" in loaded and unwanted.isdisjoint(loaded.split())


@pytest.mark.parametrize("index", [0, 1])
def test_nemo_relays_python_examples_run_as_printed(index):
    spec = shared_file("spec/response-cache.txt").read_text("utf-8")
    example = re.findall(r"^```python\n(.*?)^```", spec, re.M | re.S)[index]
    example = example.replace("import nemo_relay", "import relay_async as nemo_relay")
    counting = (
        "from relay_async.cache.reporter import Reporter\n"
        "Reporter.hit = lambda *args: print('hit')\n"
    )
    assert run_script(example) == ""
    assert run_script(counting + example) == ["hit", ""][index]


async def test_with_no_runtime_calls_run_live():
    assert await texts(Provider()) == ["answer 1", "answer 2"]
    search = Script(1, 2)
    assert [await tools.execute("search", {}, search) for _ in range(2)] == [1, 2]


async def test_the_only_registered_runtime_is_used():
    runtime, search = watched(tools=SEARCH_IS_CACHED), Script(1, 2)
    await asyncio.create_task(runtime.register())
    try:
        assert await texts(Provider()) == ["answer 1", "answer 1"]
        assert [await tools.execute("search", {}, search) for _ in range(2)] == [1, 1]
    finally:
        await runtime.shutdown()
    assert await texts(Provider()) == ["answer 1", "answer 2"]


async def test_the_innermost_block_chooses_among_several():
    async with watched() as outer:
        async with watched() as inner:
            await texts(Provider())
        assert (outer.stats.hits, inner.stats.hits) == (0, 1)
        await texts(Provider())
        assert (outer.stats.hits, inner.stats.hits) == (1, 1)


async def test_several_runtimes_and_none_chosen_is_an_error():
    runtimes = [watched(), watched()]
    await asyncio.gather(*(runtime.register() for runtime in runtimes))
    try:
        with pytest.raises(RelayError, match="2 runtimes"):
            await texts(Provider())
    finally:
        await asyncio.gather(*(runtime.shutdown() for runtime in runtimes))


@pytest.mark.parametrize(("enabled", "second"), [(True, "answer 1"), (False, "answer 2")])
async def test_the_plugin_owns_one_runtime(enabled, second):
    document = {"components": [{"kind": "adaptive", "enabled": enabled, "config": config()}]}
    for _ in range(2):
        assert await plugin.initialize(document) == {"diagnostics": []}
    try:
        assert await texts(Provider()) == ["answer 1", second]
    finally:
        await plugin.clear_async()
    assert plugin.runtime() is None
    assert await texts(Provider()) == ["answer 1", "answer 2"]
