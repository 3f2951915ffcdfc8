"""A run as Markdown, and the machine that it ran on."""

import os
import platform
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.figures import Results, number, unit_of
from benchmarks.goals import Verdict, lead
from benchmarks.jobs import LITELLM, NEMO, OURS, Missing
from benchmarks.lab import Lab
from benchmarks.rows import ALL

_PACKAGES = {
    OURS: ["relay-async", "orjson", "redis", "aiohttp", "openai", "anthropic", "google-genai"],
    NEMO: ["nemo-relay", "nemo-relay-cli-bin"],
    LITELLM: ["litellm"],
}
_PRINT_VERSIONS = """
import importlib.metadata, platform, sys
found = {d.name.replace("_", "-"): d.version for d in importlib.metadata.distributions()}
versions = [f"{name} {found.get(name, 'missing')}" for name in sys.argv[1:]]
print(*versions, f"Python {platform.python_version()}", sep=", ", end="")
"""


def environment(lab: Lab) -> dict[str, str]:
    memory = f"{psutil.virtual_memory().total / 2**30:.0f} GiB"
    facts = {"Machine": f"{_processor()}, {os.cpu_count()} cores, {memory}, {platform.system()}"}
    for contender, packages in _PACKAGES.items():
        try:
            facts[contender] = lab.output(lab.python(contender), "-c", _PRINT_VERSIONS, *packages)
        except Missing:
            facts[contender] = "missing"
    facts["Redis"] = "missing"
    if shutil.which("redis-server"):
        facts["Redis"] = lab.output("redis-server", "--version").split()[2].removeprefix("v=")
    return facts


def markdown(facts: dict[str, str], results: Results, verdicts: list[Verdict]) -> str:
    words = {True: "met", False: "**missed**", None: ""}
    goals = [(v.work, v.goal, v.measured, words[v.met]) for v in verdicts]
    gaps = [
        f"- `{row}`, {contender}: {gap}"
        for row, by_contender in results.gaps.items()
        for contender, gap in by_contender.items()
        if gap != f"missing: {contender}"
    ]
    parts = [
        "# Benchmark results",
        "\n".join(f"- {name}: {value}" for name, value in facts.items()),
        "## Figures",
        "A time is p50 / p99; under 100 samples (`results.json` has the counts), p99 is the worst "
        "of them.\nThe lead is over the faster peer's p50. An empty cell was not measured.",
        _table(["Row", "Unit", *ALL, "Lead"], _figure_lines(results)),
        "\n".join(gaps),
        "## Goals",
        _table(["Work", "Goal", "Measured", ""], goals),
    ]
    return "\n\n".join(filter(None, parts)) + "\n"


def _figure_lines(results: Results) -> Iterator[list[str]]:
    for name, figures in results.figures.items():
        unit, ratio = unit_of(name), ""
        with suppress(KeyError):
            ratio = "" if unit == "%" else f"{lead(name, results):.1f}x"
        if unit == "µs" and min(figure.p50 for figure in figures.values()) >= 10_000:
            unit = "ms"
        yield [name, unit, *(_cell(results, name, each, unit) for each in ALL), ratio]


def _cell(results: Results, name: str, contender: str, unit: str) -> str:
    if gap := results.gap(name, contender):
        return gap.partition(":")[0]
    if (figure := results.figures[name].get(contender)) is None:
        return ""
    if scale := {"µs": 1, "ms": 1000}.get(unit):
        return f"{number(figure.p50 / scale)} / {number(figure.p99 / scale)}"
    return number(figure.p50)


def _table(header: list[str], lines: Iterable[Iterable[str]]) -> str:
    cells = [header, *map(list, lines)]
    widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in cells)


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    found = info.exists() and re.search(r"model name\s*: (.*)", info.read_text())
    return found[1] if found else platform.machine()
