import subprocess
import sys
from copy import copy
from dataclasses import replace
from datetime import UTC, datetime
from decimal import Decimal

import genai_prices
import pytest
from genai_prices.data_snapshot import DataSnapshot, get_snapshot, set_custom_snapshot
from genai_prices.types import ModelPrice, TieredPrices

from relay_async import prices
from relay_async.prices import cost_usd, prompt_cache_saving_usd
from relay_codecs.metering import usage_of
from relay_codecs.usage import Usage


def tokens(size, output=0, read=0, write=0, write_1h=0):
    return Usage(size, output, size + output, read, write, size, write_1h)


def library_cost(usage, model, provider, when=None):
    written = usage.cache_write_tokens or 0
    counts = genai_prices.Usage(
        input_tokens=usage.context_tokens,
        output_tokens=usage.completion_tokens,
        cache_read_tokens=usage.cache_read_tokens,
        cache_write_tokens=written,
        cache_write_5m_tokens=written - usage.cache_write_1h_tokens,
        cache_write_1h_tokens=usage.cache_write_1h_tokens,
    )
    price = genai_prices.calc_price(
        counts, model, provider_id=provider, genai_request_timestamp=when
    )
    return float(price.total_price)


def stop_clock(monkeypatch, when):
    monkeypatch.setattr(prices, "datetime", type("Clock", (), {"now": lambda zone: when}))


def test_figures_equal_the_librarys_for_every_model_on_both_sides_of_every_tier(monkeypatch):
    stop_clock(monkeypatch, now := datetime.now(UTC))
    checked = 0
    for provider in get_snapshot().providers:
        for model in filter(lambda model: model.is_match(model.id), provider.models):
            tiered = [p for p in vars(model.get_prices(now)).values() if type(p) is TieredPrices]
            edges = {tier.start + step for p in tiered for tier in p.tiers for step in (0, 1)}
            for size in {5003, *edges}:
                usage = tokens(size, 211, size // 2, size // 5, size // 7)
                cost = library_cost(usage, model.id, provider.id, now)
                uncached = library_cost(tokens(size, 211), model.id, provider.id, now)
                ours = (usage, model.id, provider.id, None)
                assert cost_usd(*ours) == pytest.approx(cost, rel=1e-9), model.id
                assert prompt_cache_saving_usd(*ours) == pytest.approx(uncached - cost, abs=1e-10)
            checked += 1
    assert checked > 1000


def test_a_price_that_changes_with_the_date_is_followed(monkeypatch):
    usage, costs = tokens(1000, 100), []
    for when in (datetime(2025, 5, 1, tzinfo=UTC), datetime(2025, 8, 1, tzinfo=UTC)):
        stop_clock(monkeypatch, when)
        costs.append(cost_usd(usage, "o3", "openai", None))
        assert costs[-1] == pytest.approx(library_cost(usage, "o3", "openai", when))
    assert costs[0] > costs[1]


def test_prices_installed_by_the_application_are_used():
    usage = tokens(1_000_000)
    bundled = cost_usd(usage, "gpt-4o", "openai", None)
    provider, model = get_snapshot().find_provider_model("gpt-4o", None, "openai", None)
    provider = copy(provider)
    provider.models = [replace(model, prices=ModelPrice(input_mtok=Decimal(77)))]
    set_custom_snapshot(DataSnapshot([provider], from_auto_update=False))
    try:
        assert cost_usd(usage, "gpt-4o", "openai", None) == pytest.approx(77)
    finally:
        set_custom_snapshot(None)
    assert cost_usd(usage, "gpt-4o", "openai", None) == bundled


@pytest.mark.parametrize(
    ("model", "fields", "full", "cached"),
    [
        (
            "gpt-4o",
            {"prompt_tokens": 1000, "prompt_tokens_details": {"cached_tokens": 800}},
            2.5,
            1.25,
        ),
        ("claude-sonnet-4-5", {"input_tokens": 200, "cache_read_input_tokens": 800}, 3, 0.3),
    ],
)
def test_cached_tokens_are_billed_once(model, fields, full, cached):
    usage = usage_of({"usage": fields})
    assert usage.context_tokens == usage.total_tokens == 1000
    assert cost_usd(usage, model, None, None) == pytest.approx((200 * full + 800 * cached) / 1e6)
    saving = prompt_cache_saving_usd(usage, model, None, None)
    assert saving == pytest.approx(800 * (full - cached) / 1e6)


@pytest.mark.parametrize(("write_1h", "premium"), [(0, 0.25), (1000, 1)])
def test_writes_are_a_negative_saving(write_1h, premium):
    usage = tokens(1000, write=1000, write_1h=write_1h)
    saving = prompt_cache_saving_usd(usage, "claude-sonnet-4-5", "anthropic", None)
    assert saving == pytest.approx(-premium * 3 / 1000)


@pytest.mark.parametrize(
    ("model", "provider", "host", "seller"),
    [
        ("gpt-oss-120b", "groq", "api.cerebras.ai", "cerebras"),
        ("openai/gpt-oss-120b", "groq", "localhost:8080", "groq"),
        ("gpt-4o", "My OpenAI client", None, "openai"),
        ("Claude-Sonnet-4-5", "openai", "api.openai.com", "anthropic"),
        ("gemini-2.5-flash", "planner", None, "google"),
    ],
)
def test_the_host_decides_then_the_provider_then_the_model(model, provider, host, seller):
    usage = tokens(1000, 100)
    assert cost_usd(usage, model, provider, host) == pytest.approx(
        library_cost(usage, model, seller)
    )


@pytest.mark.parametrize(
    ("usage", "model"),
    [
        (tokens(10), "no-such-model"),
        (tokens(10), ""),
        (tokens(10), None),
        (tokens(10), "gpt-4o" + "x" * 1000),
        (tokens(10, read=11), "gpt-4o"),
        (tokens(10, read=6, write=6), "gpt-4o"),
        (tokens(10, write=1, write_1h=2), "gpt-4o"),
        (tokens(10, output=-1), "gpt-4o"),
        (None, "gpt-4o"),
    ],
)
def test_what_cannot_be_priced_is_none(usage, model):
    assert cost_usd(usage, model, "openai", None) is None
    assert prompt_cache_saving_usd(usage, model, "openai", None) is None


PRELUDE = """
import os, sys, threading
sys.addaudithook(lambda event, _: event in ("socket.connect", "socket.getaddrinfo") and os._exit(9))
from relay_async import prices
from relay_codecs.usage import Usage
assert not prices.is_loaded() and "genai_prices" not in sys.modules
def priced():
    return prices.cost_usd(Usage(1, 1, 2, None, None, 1), "gpt-4o", None, None) > 0
prices.preload()
"""
SCRIPTS = {
    "exit at once": "",
    "price at once": """
prices.preload()
assert threading.active_count() <= 2
assert priced() and prices.is_loaded()
""",
    "wait": """
for thread in set(threading.enumerate()) - {threading.current_thread()}:
    thread.join()
assert prices.is_loaded()
""",
    "fork": """
import signal, time
while "genai_prices" not in sys.modules:
    time.sleep(0.001)
if os.fork() == 0:
    signal.alarm(50)
    os._exit(0 if priced() else 1)
assert os.wait()[1] == 0 and priced()
""",
}


@pytest.mark.parametrize("name", SCRIPTS)
def test_preloading_is_quiet_and_offline(name):
    if name == "fork" and sys.platform == "win32":
        pytest.skip("needs fork")
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", PRELUDE + SCRIPTS[name]]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, "")
