"""Tool name patterns: an exact name, `prefix*`, `*suffix`, `*contains*` or `*`."""

from collections.abc import Mapping
from typing import Generic, TypeVar

T = TypeVar("T")

CATCH_ALL = "*"


def _literal(pattern: str) -> str:
    return pattern.removeprefix("*").removesuffix("*")


def is_valid(pattern: str) -> bool:
    return pattern != "**" and "*" not in _literal(pattern)


def is_wildcard(pattern: str) -> bool:
    return "*" in pattern and is_valid(pattern)


def matches(pattern: str, name: str) -> bool:
    literal = _literal(pattern)
    if pattern.startswith("*"):
        return literal in name if pattern.endswith("*") else name.endswith(literal)
    return name.startswith(literal) if pattern.endswith("*") else name == literal


def overlap(first: str, second: str) -> bool:
    """Whether some name matches both wildcards.

    Their literals, joined in one order or the other, make such a name if there is one: it
    starts with the longer of two prefixes, or ends with the longer of two suffixes.
    """
    one, other = _literal(first), _literal(second)
    names = (one + other, other + one)
    return any(matches(first, name) and matches(second, name) for name in names)


class PatternTable(Generic[T]):
    """Finds a name's value: under the name itself, or else the most specific wildcard."""

    def __init__(self, values: Mapping[str, T]) -> None:
        self._exact = {name: value for name, value in values.items() if "*" not in name}
        ranked = sorted(filter(is_wildcard, values), key=_rank)
        self._wildcards = [(pattern, values[pattern]) for pattern in ranked]

    def find(self, name: str) -> T | None:
        if name in self._exact:
            return self._exact[name]
        return next((value for pattern, value in self._wildcards if matches(pattern, name)), None)


def _rank(pattern: str) -> tuple[int, int, str]:
    return -len(_literal(pattern)), pattern.count("*"), pattern
