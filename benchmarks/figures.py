"""What a run found."""

from dataclasses import dataclass, field
from math import ceil
from statistics import median
from typing import Self

_UNITS = {"per-second": "hits/s", "peak-kB": "kB", "percent-cached": "%"}


def unit_of(name: str) -> str:
    return _UNITS.get(name.rpartition("/")[2], "µs")


def number(value: float) -> str:
    return f"{value:,.{0 if abs(value) >= 100 else 1 if abs(value) >= 10 else 2}f}"


@dataclass(frozen=True)
class Figure:
    p50: float
    """The median of the rounds' medians, so that a fast round's many samples do not outvote."""
    p99: float
    samples: int
    rounds: list[float]

    @classmethod
    def of(cls, by_round: list[list[float]]) -> Self:
        medians = [round(median(values), 3) for values in by_round]
        pooled = sorted(value for values in by_round for value in values)
        p99 = pooled[ceil(0.99 * len(pooled)) - 1]
        return cls(median(medians), round(p99, 3), len(pooled), medians)


@dataclass
class Results:
    figures: dict[str, dict[str, Figure]] = field(default_factory=dict)
    """By row and metric, then by contender."""
    gaps: dict[str, dict[str, str]] = field(default_factory=dict)
    """Why a contender has no figure for a row."""

    def p50(self, name: str, contender: str) -> float:
        return self.figures[name][contender].p50

    def gap(self, name: str, contender: str) -> str | None:
        row = name if name in self.gaps else name.rpartition("/")[0]  # Without its metric.
        return self.gaps.get(row, {}).get(contender)
