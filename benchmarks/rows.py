"""Everything that is measured, and for whom."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import product

from benchmarks.jobs import LITELLM, NEMO, OURS
from tests.providers import CHAT, GEMINI, MESSAGES, RESPONSES

SIZES = ("small", "agent", "long")
OTHER_SURFACES = {"responses": RESPONSES, "messages": MESSAGES, "gemini": GEMINI}
SURFACES = {"chat": CHAT, **OTHER_SURFACES}
TENFOLD = {
    "messages": ("tenth-of-long", "long"),
    "image": ("image-500kB", "image-5MB"),
    "chunks": ("2000-chunks", "20000-chunks"),
}
OUTAGES = ("down-at-start", "frozen", "killed")
ALL, WITH_NEMO = (OURS, NEMO, LITELLM), (OURS, NEMO)


@dataclass(frozen=True)
class Row:
    name: str
    measure: str
    size: str = "small"
    contenders: tuple[str, ...] = (OURS,)
    interface: str = "async"
    backend: str = "in_memory"
    surface: str = CHAT
    streamed: bool = False
    variant: str = ""


def rows() -> Iterator[Row]:
    """In running order, with the rows that a goal compares next to each other."""
    yield from _hits()
    yield from _live_calls()
    yield from _wrapped_clients()
    yield from _scenarios()
    yield from _processes()


def _hits() -> Iterator[Row]:
    for size in SIZES:
        hit = partial(Row, measure="hit", size=size)
        yield hit(f"hit/memory/{size}", contenders=ALL)
        yield hit(f"hit/sqlite/{size}", backend="sqlite")
        for name, surface in OTHER_SURFACES.items():
            yield hit(f"hit/{name}/{size}", surface=surface)
        yield hit(f"hit/redis/{size}", contenders=ALL, backend="redis")
        yield hit(f"hit/directory/{size}", backend="directory")
        yield hit(f"hit/blocking/{size}", interface="blocking")
        yield Row(f"unseen/redis/{size}", "unseen", size, ALL, backend="redis")
        yield Row(f"unseen/sqlite/{size}", "unseen", size, backend="sqlite")
        yield hit(f"stream/memory/{size}", contenders=ALL, streamed=True)
        for name, surface in OTHER_SURFACES.items():
            yield hit(f"stream/{name}/{size}", surface=surface, streamed=True)
    yield Row("stream/memory/20000-chunks", "hit", "20000-chunks", streamed=True)
    for size in ("tenth-of-long", *TENFOLD["image"], "floats"):
        yield Row(f"hit/memory/{size}", "hit", size, ALL)
    for name, surface in SURFACES.items():
        yield Row(f"recordings/{name}", "recorded", "recordings", WITH_NEMO, surface=surface)
    yield Row("tool/execute", "hit", "tool", WITH_NEMO, "tool")
    yield Row("tool/decorator", "hit", "tool", interface="decorator")
    yield Row("64-callers/redis", "callers", contenders=ALL, backend="redis")


def _live_calls() -> Iterator[Row]:
    for size, (measure, contenders) in product(SIZES, [("miss", ALL), ("bypass", WITH_NEMO)]):
        yield Row(f"{measure}/memory/{size}", measure, size, contenders)
    yield Row("miss/redis/small", "miss", contenders=ALL, backend="redis")
    yield Row("miss/sqlite/small", "miss", backend="sqlite")
    chunk = partial(Row, streamed=True)
    yield chunk("chunk/ready", "miss", contenders=WITH_NEMO)
    for name, surface in OTHER_SURFACES.items():
        yield chunk(f"chunk/{name}", "miss", surface=surface)
    yield chunk("chunk/yielding", "miss_yielding", contenders=WITH_NEMO)
    for kind, sizes in TENFOLD.items():
        for size in sizes:
            yield Row(f"scaling/{size}", "miss_whole", size, streamed=kind == "chunks")
    for name in ("chat", "responses", "messages"):  # Gemini has nothing to mark.
        yield Row(f"marking/{name}", "bypass", "long", interface="marking", surface=SURFACES[name])


def _wrapped_clients() -> Iterator[Row]:
    for side in ("async", "sync"):
        row = partial(Row, measure="hit_beside_bare", interface=f"sdk-{side}")
        for size in SIZES:
            yield row(f"wrapped/{side}/chat/{size}", size=size)
        for name, surface in OTHER_SURFACES.items():
            yield row(f"wrapped/{side}/{name}/small", surface=surface)
        yield row(f"wrapped/{side}/stream/small", measure="hit", streamed=True)


def _scenarios() -> Iterator[Row]:
    for outage in OUTAGES:
        yield Row(f"outage/{outage}", "outage", variant=outage)
    for recordings in ("10", "10000"):
        yield Row(f"replay/{recordings}", "replay", variant=recordings)


def _processes() -> Iterator[Row]:
    for size in ("small", "agent"):
        yield Row(f"gateway/{size}", "gateway", size, WITH_NEMO)
    yield Row("run", "run_command")
    yield Row("import/package", "import_package", contenders=ALL)
    yield Row("import/runtime", "import_runtime", contenders=WITH_NEMO)
