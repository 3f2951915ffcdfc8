"""The speed goals, judged on the medians of one run."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import product
from math import inf

from benchmarks.figures import Results, number, unit_of
from benchmarks.jobs import LITELLM, NEMO, OURS
from benchmarks.rows import OTHER_SURFACES, OUTAGES, SIZES, TENFOLD


@dataclass(frozen=True)
class Verdict:
    work: str
    goal: str
    measured: str
    met: bool | None
    """`None` if the run lacks a figure that the goal needs."""


@dataclass(frozen=True)
class Goal:
    work: str
    bound: float
    value: Callable[[Results], float]
    """Raises `KeyError` if a figure is lacking."""
    is_ceiling: bool = True
    unit: str = "x"

    def judge(self, results: Results) -> Verdict:
        goal = f"{'at most' if self.is_ceiling else 'at least'} {self.bound:,.10g}{self.unit}"
        try:
            value = self.value(results)
        except KeyError:
            return Verdict(self.work, goal, "not measured", None)
        met = value <= self.bound if self.is_ceiling else value >= self.bound
        return Verdict(self.work, goal, number(value) + self.unit, met)


def lead(name: str, results: Results, peers: tuple[str, ...] = (NEMO, LITELLM)) -> float:
    """How many times faster we are than the fastest of the peers that ran."""
    figures, ours = results.figures[name], results.p50(name, OURS)
    theirs = [figures[peer].p50 for peer in peers if peer in figures]
    if not theirs:
        raise KeyError(name)
    if unit_of(name) == "hits/s":
        return ours / max(theirs)
    return min(theirs) / ours if ours > 0 else inf


def _faster(work: str, name: str, times: float, *peers: str) -> Goal:
    return Goal(work, times, partial(lead, name, peers=peers or (NEMO, LITELLM)), is_ceiling=False)


def _within(work: str, times: float, pairs: list[tuple[str, str]], of: str = OURS) -> Goal:
    """The worst ratio among the pairs."""
    return Goal(work, times, lambda r: max(r.p50(a, OURS) / r.p50(b, of) for a, b in pairs))


def _under(work: str, bound: float, name: str, *, over: str | None = None) -> Goal:
    def value(results: Results) -> float:
        return (results.p50(name, OURS) - (results.p50(over, OURS) if over else 0)) / scale

    scale, unit = (1000, " ms") if bound >= 1000 else (1, " µs")
    return Goal(work, bound / scale, value, unit=unit)


def goals() -> Iterator[Goal]:
    yield from _against_peers()
    yield from _against_ourselves()
    yield from _in_scenarios()


def _against_peers() -> Iterator[Goal]:
    for size, times in zip(SIZES, (10, 10, 8), strict=True):
        yield _faster(f"Memory hit, {size}", f"hit/memory/{size}", times)
    for size in SIZES:
        yield _faster(f"Memory hit against NeMo Relay, {size}", f"hit/memory/{size}", 10, NEMO)
    for size in SIZES:
        yield _faster(f"Streamed memory hit, {size}", f"stream/memory/{size}/last", 10)
    yield _faster("Tool hit", "tool/execute", 10)
    for upstream in ("ready", "yielding"):
        yield _faster(f"Added to a live chunk, {upstream}", f"chunk/{upstream}/with-write", 10)
    for size, metric in product(SIZES, ("caller", "with-write")):
        yield _faster(f"Added to a miss, {size}, {metric}", f"miss/memory/{size}/{metric}", 5)
    for size, times in zip(SIZES, (2, 6, 6), strict=True):
        yield _faster(f"Redis hit, {size}", f"hit/redis/{size}", times)
    yield _faster("Redis, 64 callers", "64-callers/redis/per-second", 5)
    for size, times in (("small", 4), ("agent", 10)):
        yield _faster(f"One gateway worker, {size}", f"gateway/{size}/per-second", times)
    yield _within("`import relay_async` over NeMo Relay's", 1.5, [("import/package",) * 2], NEMO)
    yield _within("Importing the runtime over NeMo Relay's", 1.5, [("import/runtime",) * 2], NEMO)


def _against_ourselves() -> Iterator[Goal]:
    for surface in OTHER_SURFACES:
        for kind, metric in (("hit", ""), ("stream", "/last")):
            pairs = [(f"{kind}/{surface}/{s}{metric}", f"{kind}/memory/{s}{metric}") for s in SIZES]
            yield _within(f"{surface.title()} over Chat, {kind}, worst size", 2, pairs)
        pairs = [(f"chunk/{surface}/with-write", "chunk/ready/with-write")]
        yield _within(f"{surface.title()} over Chat, live chunk", 2, pairs)
    for kind, (tenth, whole) in TENFOLD.items():
        if kind != "chunks":
            pairs = [(f"hit/memory/{whole}", f"hit/memory/{tenth}")]
            yield _within(f"Ten times the {kind}, hit time", 12, pairs)
        for metric, label in (("time", "time"), ("peak-kB", "memory")):
            pairs = [(f"scaling/{whole}/{metric}", f"scaling/{tenth}/{metric}")]
            yield _within(f"Ten times the {kind}, miss {label}", 12, pairs)
    yield _under("SQLite hit over a memory hit", 25, "hit/sqlite/small", over="hit/memory/small")
    for size in SIZES:
        name = f"wrapped/async/chat/{size}"
        yield _within(f"Async wrapped hit over the SDK, {size}", 1.2, [(name, f"{name}/sdk-alone")])
    for surface in ("chat", "responses", "messages"):
        yield _under(f"Marking the long request, {surface.title()}", 1000, f"marking/{surface}")
    yield _under("Start-up added by `relay-async run`", 1e6, "run/start-up")


def _in_scenarios() -> Iterator[Goal]:
    for outage in OUTAGES:
        redis = f"Redis {outage.replace('-', ' ')}"
        yield _under(f"{redis}: lost over 200 calls", 1e6, f"outage/{outage}/lost")
        yield _under(f"{redis}: time to resume", 2e6, f"outage/{outage}/resume")
    for metric in ("start-up", "call"):
        pairs = [(f"replay/10000/{metric}", f"replay/10/{metric}")]
        yield _within(f"Replay {metric}, 10,000 recordings over 10", 1.5, pairs)
    yield _under("Explaining a miss among 10,000 recordings", 2e6, "replay/10000/explain")
