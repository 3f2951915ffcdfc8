"""The README's chart. Each panel has a linear scale of its own, from zero."""

from contextlib import suppress
from math import ceil
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks.figures import Results, number, unit_of
from benchmarks.goals import lead
from benchmarks.jobs import LITELLM, NEMO, OURS

_PANELS = {
    "hit/memory/small": ("Memory hit", "0.5 kB request"),
    "hit/memory/agent": ("Memory hit", "53 kB agent request"),
    "hit/memory/long": ("Memory hit", "770 kB request"),
    "stream/memory/agent/first": ("Streamed hit", "53 kB request, to the first chunk"),
    "tool/execute": ("Tool hit", "2 kB result"),
    "hit/redis/agent": ("Redis hit", "53 kB request"),
    "miss/memory/agent/with-write": ("Added to a miss", "53 kB request, write included"),
    "chunk/yielding/with-write": ("Added to a live chunk", "assembly included"),
    "gateway/agent/per-second": ("Gateway hits a second", "53 kB request; longer is better"),
}
_COLOURS = {OURS: "#0f9d8a", NEMO: "#8792a2", LITELLM: "#c3cad4"}
_INK, _FAINT = "#1c2430", "#667080"
_COLUMNS = 3


def draw(results: Results, machine: str, path: Path) -> None:
    """Draws the panels that the run has figures for."""
    names = [name for name in _PANELS if OURS in results.figures.get(name, ())]
    if not names:
        path.unlink(missing_ok=True)
        return
    rows = ceil(len(names) / _COLUMNS)
    height = 0.95 + 1.55 * rows
    figure = Figure(figsize=(11, height), facecolor="white")
    note = f"Medians of one run; shorter is better. Ratios are against the faster peer. {machine}."
    figure.text(
        0.025, 1 - 0.42 / height, "What a cached call costs", size=16, weight="bold", c=_INK
    )
    figure.text(0.025, 1 - 0.68 / height, note, size=9, color=_FAINT)
    for index, name in enumerate(names):
        row, column = divmod(index, _COLUMNS)
        bottom = 1 - (2.32 + 1.55 * row) / height
        axes = figure.add_axes((0.025 + 0.328 * column, bottom, 0.294, 0.8 / height))
        _panel(axes, name, results)
    figure.savefig(path, dpi=160)


def _panel(axes: Axes, name: str, results: Results) -> None:
    medians = {contender: figure.p50 for contender, figure in results.figures[name].items()}
    longest = max(medians.values())
    axes.set(xlim=(-0.56, 1.44), ylim=(2.5, -0.5))
    axes.axis("off")
    for line, (contender, colour) in enumerate(_COLOURS.items()):
        gap = results.gap(name, contender)
        if contender not in medians and not gap:
            continue
        length = max(medians.get(contender, 0), 0) / longest
        label = gap.partition(":")[0] if gap else _amount(medians[contender], unit_of(name))
        ink, weight = (_INK, "bold") if contender == OURS else (_FAINT, "normal")
        axes.barh(line, length, height=0.66, color=colour)
        axes.text(-0.56, line, contender, va="center", size=9, color=ink)
        axes.text(length + 0.03, line, label, va="center", size=9, color=ink, weight=weight)
    title, detail = _PANELS[name]
    axes.text(-0.56, -1.55, title, size=11, weight="bold", color=_INK)
    axes.text(-0.56, -0.85, detail, size=8.5, color=_FAINT)
    with suppress(KeyError):
        ratio = lead(name, results)
        colour = _COLOURS[OURS] if ratio > 1 else _FAINT
        axes.text(1.44, -1.55, f"{ratio:.1f}x", ha="right", size=13, weight="bold", color=colour)


def _amount(value: float, unit: str) -> str:
    if unit != "µs":
        return number(value)
    return f"{number(value / 1000)} ms" if value >= 1000 else f"{number(value)} µs"
