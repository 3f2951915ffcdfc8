"""Lifetimes, refreshes, per-call options and invalidation."""

import asyncio
import random
import time

import pytest

from relay_async import AdaptiveRuntime, CacheMiss, options
from relay_async.cache import engine
from tests.providers import Provider, Script, ask, decisions, request, watched


@pytest.fixture
def wait(monkeypatch):
    """Moves the engine's clock forward."""
    offset = [0.0]
    monkeypatch.setattr(engine, "time", lambda: time.time() + offset[0])
    return lambda seconds: offset.__setitem__(0, offset[0] + seconds)


async def test_an_entry_expires(wait):
    provider = Provider()
    async with watched(ttl_seconds=60) as runtime:
        await ask(runtime, provider, request())
        wait(59)
        assert await ask(runtime, provider, request()) == "answer 1"
        wait(2)
        assert await ask(runtime, provider, request()) == "answer 2"


async def test_a_lower_ttl_applies_to_what_is_already_stored(wait, tmp_path):
    provider, backend = Provider(), {"kind": "sqlite", "config": {"path": tmp_path / "c.db"}}
    for ttl_seconds, expected in [(3600, "answer 1"), (3600, "answer 1"), (10, "answer 2")]:
        async with watched(ttl_seconds=ttl_seconds, backend=backend) as runtime:
            assert await ask(runtime, provider, request()) == expected
        wait(30)


@pytest.mark.parametrize(("ttl_seconds", "expected"), [(5, "answer 2"), (500, "answer 1")])
async def test_a_call_sets_its_own_ttl(wait, ttl_seconds, expected):
    provider = Provider()
    async with watched(ttl_seconds=60) as runtime:
        with options(ttl_seconds=ttl_seconds):
            await ask(runtime, provider, request())
        wait(30 if ttl_seconds < 60 else 120)
        assert await ask(runtime, provider, request()) == expected


async def test_max_age(wait):
    provider = Provider()
    async with watched() as runtime:
        await ask(runtime, provider, request())
        wait(30)
        for seconds, expected in [(60, "answer 1"), (10, "answer 2"), (0, "answer 3")]:
            with options(max_age_seconds=seconds):
                assert await ask(runtime, provider, request()) == expected
    assert decisions(runtime) == ["miss", "hit", "miss:stale", "miss:stale"]


@pytest.mark.parametrize("stream", [False, True])
async def test_refresh_replaces_the_entry_unless_it_fails(stream):
    provider = Provider()
    async with watched() as runtime:
        await ask(runtime, provider, request())
        with options(refresh=True):
            assert await ask(runtime, provider, request(), stream=stream) == "answer 2"
            await runtime.execute("openai", request(), Script({"error": "overloaded"}))
        assert await ask(runtime, provider, request()) == "answer 2"
    assert decisions(runtime) == ["miss", "bypass:refresh", "bypass:refresh", "hit"]


async def test_bypass_rate_refreshes_a_share_of_calls(monkeypatch):
    monkeypatch.setattr(engine, "random", random.Random(1).random)
    provider = Provider()
    async with watched(bypass_rate=0.25) as runtime:
        for _ in range(400):
            assert await ask(runtime, provider, request()) == f"answer {provider.calls}"
    assert 70 < runtime.stats.bypasses_by_reason["sampled"] < 130
    assert runtime.stats.hits == 400 - provider.calls


async def test_no_store_reads_but_does_not_write():
    provider = Provider()
    async with watched() as runtime:
        with options(no_store=True):
            assert await ask(runtime, provider, request()) == "answer 1"
            assert await ask(runtime, provider, request(), stream=True) == "answer 2"
        await ask(runtime, provider, request())
        with options(no_store=True):
            assert await ask(runtime, provider, request()) == "answer 3"


async def test_only_if_cached_never_goes_live():
    provider = Provider()
    async with watched(bypass_rate=1.0) as runtime:
        await ask(runtime, provider, request())
        with options(only_if_cached=True):
            assert await ask(runtime, provider, request()) == "answer 1"
            for other in (request(prompt="other"), request(temperature=1)):
                for stream in (False, True):
                    with pytest.raises(CacheMiss):
                        await ask(runtime, provider, other, stream=stream)
    assert provider.calls == 1


async def test_sample_labels_keep_their_own_answers():
    provider = Provider()

    async def sample(label):
        with options(partition=label):
            return await ask(runtime, provider, request())

    async with watched() as runtime:
        first, second = [await asyncio.gather(*map(sample, range(5))) for _ in range(2)]
    assert first == second
    assert len(set(first)) == provider.calls == 5


async def test_a_stream_has_the_options_of_where_it_was_made():
    provider = Provider()
    async with watched() as runtime:
        with options(partition="a"):
            stream = runtime.stream("openai", request(), provider.stream)
        async for _ in stream:
            pass
        with options(partition="a"):
            assert await ask(runtime, provider, request()) == "answer 1"


@pytest.mark.parametrize("bad", [{"ttl_seconds": 0}, {"max_age_seconds": float("nan")}])
def test_senseless_options_are_refused(bad):
    with pytest.raises(ValueError, match=next(iter(bad))), options(**bad):
        pass


@pytest.mark.parametrize("flushed", [False, True])
@pytest.mark.parametrize("by_key", [False, True])
async def test_a_caller_can_evict_an_unusable_answer(flushed, by_key):
    provider = Provider()
    async with watched() as runtime:
        await ask(runtime, provider, request())
        if flushed:
            await runtime.flush()
        key = runtime.seen[0].attributes["nemo_relay.response_cache.key_hash"]
        target = {"key": key} if by_key else {"provider": "openai", "request": request()}
        assert await runtime.invalidate(**target) is True
        await runtime.flush()
        assert await runtime.invalidate(**target) is False
        assert [await ask(runtime, provider, request()) for _ in range(2)] == ["answer 2"] * 2


async def test_invalidate_says_what_it_needs():
    async with watched() as runtime:
        with pytest.raises(TypeError, match="key="):
            await runtime.invalidate("openai")
        with pytest.raises(ValueError, match="64 hex"):
            await runtime.invalidate(key="../etc")
        assert not await runtime.invalidate("openai", request(temperature=1))


@pytest.mark.parametrize("stream", [False, True])
async def test_only_if_cached_holds_with_no_cache_configured(stream):
    provider = Provider()
    async with AdaptiveRuntime({}) as runtime:
        with options(only_if_cached=True), pytest.raises(CacheMiss):
            await ask(runtime, provider, request(), stream=stream)
    assert provider.calls == 0


def test_a_lifetime_that_a_store_could_not_hold_is_refused():
    with pytest.raises(ValueError, match="ttl_seconds"), options(ttl_seconds=10**20):
        pass


async def test_a_query_that_only_looks_secret_is_keyed():
    provider, url = Provider(), "http://127.0.0.1/v1/chat/completions?max_new_tokens={}"
    async with watched() as runtime:
        answers = [await ask(runtime, provider, request(url=url.format(n))) for n in (1, 2, 1)]
    assert answers == ["answer 1", "answer 2", "answer 1"]
