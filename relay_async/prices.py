"""What tokens cost, by the price list that ships in genai-prices. Nothing is fetched.

The library spends 60 to 100 µs on each calculation, most of it in checking the price list again.
Within one price tier a cost is linear in the token counts, so we have the library price each kind
of token once, and keep those rates.
"""

from __future__ import annotations

import asyncio
import atexit
import os
import re
import threading
from bisect import bisect_left
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

from relay_async.log import logger
from relay_codecs.usage import Usage

if TYPE_CHECKING:
    from genai_prices.data_snapshot import DataSnapshot
    from genai_prices.types import ModelInfo, ModelPrice, Provider


_REMEMBERED_MODELS = 1024
_LONGEST_MODEL_NAME = 512


def cost_usd(
    usage: Usage, model: str | None, provider: str | None, host: str | None
) -> float | None:
    """What an answer cost. `None` if the model is unknown or the counts contradict each other."""
    costs = _costs(usage, model, provider, host)
    return None if costs is None else costs[0]


def prompt_cache_saving_usd(
    usage: Usage, model: str | None, provider: str | None, host: str | None
) -> float | None:
    """How much more the answer would have cost with no prompt cache. Writes make it negative."""
    costs = _costs(usage, model, provider, host)
    return None if costs is None else costs[1]


def _costs(
    usage: Usage, model: str | None, provider: str | None, host: str | None
) -> tuple[float, float] | None:
    """The cost and the prompt cache's saving."""
    try:
        if not model or len(model) > _LONGEST_MODEL_NAME:
            return None
        tariff = _loader.price_list().tariff(model, provider, host)
        return None if tariff is None else tariff.costs(usage)
    except Exception:
        logger.debug("Could not price an answer", exc_info=True)
        return None


class _Rates(NamedTuple):
    """Dollars for one call, and for one token of each kind."""

    call: float
    input: float
    read: float
    write: float
    write_1h: float
    output: float

    @classmethod
    def quoted(cls, prices: ModelPrice, size: int) -> _Rates:
        """Asks the library for the rates that apply to a prompt of `size` tokens."""
        import genai_prices

        def quote(**counts: int) -> float:
            return float(prices.calc_price(genai_prices.Usage(**counts))["total_price"])

        def rate(*kinds: str) -> float:
            return (quote(input_tokens=size, **dict.fromkeys(kinds, size)) - call) / size

        call = quote()
        output = quote(input_tokens=size, output_tokens=size) - quote(input_tokens=size)
        return cls(
            call=call,
            input=rate(),
            read=rate("cache_read_tokens"),
            write=rate("cache_write_tokens", "cache_write_5m_tokens"),
            write_1h=rate("cache_write_tokens", "cache_write_1h_tokens"),
            output=output / size,
        )


class _Tariff:
    """One set of a model's prices, by the size of the prompt."""

    def __init__(self, prices: ModelPrice) -> None:
        self._prices = prices  # also keeps its `id` from being reused
        tiers = (tier for price in vars(prices).values() for tier in getattr(price, "tiers", ()))
        self._floors = sorted({0, *(tier.start for tier in tiers)})
        self._rates: dict[int, _Rates] = {}

    def costs(self, usage: Usage) -> tuple[float, float] | None:
        output = usage.completion_tokens
        # Compaction, and audio on some servers, is billed input outside the context.
        size = max(usage.context_tokens, usage.total_tokens - output)
        read = usage.cache_read_tokens or 0
        write_1h = usage.cache_write_1h_tokens
        write = (usage.cache_write_tokens or 0) - write_1h
        if min(size - read - write - write_1h, read, write, write_1h, output) < 0:
            return None
        rates = self._rates_for(size)
        saving = (
            read * (rates.input - rates.read)
            + write * (rates.input - rates.write)
            + write_1h * (rates.input - rates.write_1h)
        )
        return rates.call + size * rates.input + output * rates.output - saving, saving

    def _rates_for(self, size: int) -> _Rates:
        floor = self._floors[bisect_left(self._floors, size or 1) - 1]
        if floor not in self._rates:
            self._rates[floor] = _Rates.quoted(self._prices, floor + 1)
        return self._rates[floor]


class _PriceList:
    """One edition of the library's data, and what we have looked up in it."""

    def __init__(self, snapshot: DataSnapshot) -> None:
        self.snapshot = snapshot
        self._model = lru_cache(_REMEMBERED_MODELS)(self._find_model)
        self._tariffs: dict[int, _Tariff] = {}

    def tariff(self, model: str, provider: str | None, host: str | None) -> _Tariff | None:
        if (found := self._model(model, provider, host)) is None:
            return None
        prices = found.get_prices(datetime.now(UTC))  # some change by date or by time of day
        if id(prices) not in self._tariffs:
            self._tariffs[id(prices)] = _Tariff(prices)
        return self._tariffs[id(prices)]

    def _find_model(self, model: str, provider: str | None, host: str | None) -> ModelInfo | None:
        for seller in self._sellers(model, provider, host):
            if found := seller.find_model(model, all_providers=self.snapshot.providers):
                return found
        return None

    def _sellers(self, model: str, provider: str | None, host: str | None) -> Iterator[Provider]:
        # The snapshot's own search remembers every name that it is ever asked for.
        from genai_prices.data_snapshot import find_provider_by_id

        sellers = self.snapshot.providers
        if host:
            yield from (each for each in sellers if re.match(each.api_pattern, f"https://{host}/"))
        if provider and (named := find_provider_by_id(sellers, provider)):
            yield named
        yield from (
            each for each in sellers if each.model_match and each.model_match.is_match(model)
        )


class _Loader:
    """Imports the library once, in the background if there is time."""

    def __init__(self) -> None:
        self.loading = threading.RLock()
        self.started = False
        self.thread: threading.Thread | None = None
        self.loaded: _PriceList | None = None
        self._current_snapshot: Callable[[], DataSnapshot]

    def price_list(self) -> _PriceList:
        price_list = self.loaded or self._load()
        snapshot = self._current_snapshot()
        if snapshot is not price_list.snapshot:  # the application has installed newer prices
            price_list = self.loaded = _PriceList(snapshot)
        return price_list

    def _load(self) -> _PriceList:
        with self.loading:
            if self.loaded is None:
                from genai_prices.data_snapshot import get_snapshot

                self._current_snapshot = get_snapshot
                price_list = _PriceList(get_snapshot())
                # The first look-up compiles patterns, and the first quote imports more.
                if tariff := price_list.tariff("gpt-5", None, "localhost"):
                    tariff.costs(Usage())
                self.loaded = price_list
            return self.loaded

    def load_quietly(self) -> None:
        try:
            self._load()
        except Exception:
            logger.debug("Could not load prices", exc_info=True)

    def wait(self) -> None:
        with self.loading:
            pass

    def reset_in_child(self) -> None:
        self.loading = threading.RLock()
        self.started = self.loaded is not None


_loader = _Loader()


def preload() -> None:
    """Starts to load the prices on a thread, so that no event loop has to wait 0.2 s for them."""
    if not _loader.started:
        _loader.started = True
        thread = threading.Thread(target=_loader.load_quietly, name="relay-prices", daemon=True)
        _loader.thread = thread
        try:
            thread.start()
        except RuntimeError:  # no thread to be had; the first price call loads them
            logger.debug("Could not preload prices", exc_info=True)


def is_loaded() -> bool:
    """Whether a price call would return without waiting for the library to load."""
    return _loader.loaded is not None


async def loaded() -> None:
    """Waits for that. It polls, because executors take no work while the interpreter exits."""
    preload()
    while not is_loaded() and _loader.thread is not None and _loader.thread.is_alive():
        await asyncio.sleep(0.005)


# A child forked in mid-import would inherit half-built modules, locked by a thread that it does not
# have, and a thread stopped at exit inside an extension module can abort the process. So both wait.
atexit.register(_loader.wait)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=lambda: _loader.loading.acquire(),
        after_in_parent=lambda: _loader.loading.release(),
        after_in_child=_loader.reset_in_child,
    )
