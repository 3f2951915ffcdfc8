"""Where two JSON values differ, how much, and how to show it."""

import json
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import islice, zip_longest
from typing import Any, NamedTuple

ABSENT = object()

_CONTEXT_WORDS = 5
_MAX_DIFF_WORDS = 400
_MAX_HUNKS = 2
_MAX_LINE_CHARS = 200
_WEIGHED_CHARS = 20_000


class Difference(NamedTuple):
    path: str
    stored: Any
    asked: Any

    def weight(self) -> float:
        """Texts that share more of their words are nearer, and a missing part is furthest."""
        if type(self.stored) is type(self.asked) is str:
            old, new = (set(text[:_WEIGHED_CHARS].split()) for text in (self.stored, self.asked))
            return 0.1 + 0.9 * len(old ^ new) / max(1, len(old | new))
        return 1.5 if self.stored is ABSENT or self.asked is ABSENT else 1.0

    def __str__(self) -> str:
        """The path, and the first changes with a few words around each."""
        are_texts = type(self.stored) is type(self.asked) is str
        old, new = (
            (value if are_texts else _as_json(value)).split(" ")
            for value in (self.stored, self.asked)
        )
        start = max(0, _shared_length(old, new) - _CONTEXT_WORDS)
        window = slice(start, start + _MAX_DIFF_WORDS)
        matcher = SequenceMatcher(None, old[window], new[window], autojunk=False)
        lines = [f"  {self.path}"]
        for hunk in islice(matcher.get_grouped_opcodes(_CONTEXT_WORDS), _MAX_HUNKS):
            (_, old_from, _, new_from, _), (_, _, old_to, _, new_to) = hunk[0], hunk[-1]
            before = _excerpt(old, start + old_from, start + old_to)
            after = _excerpt(new, start + new_from, start + new_to)
            # Text without spaces is one long word.
            skipped = max(0, _shared_length(before, after) - _MAX_LINE_CHARS // 2)
            for label, text in ("- recorded:", before), ("+ now:     ", after):
                shown = _clip(text, skipped)
                lines.append(f"    {label} {_as_json(shown) if are_texts else shown}")
        return "\n".join(lines)


def differences(stored: Any, asked: Any, path: str = "") -> Iterator[Difference]:
    if type(stored) is type(asked) is dict:
        for name in sorted(stored.keys() | asked.keys()):
            old, new = stored.get(name, ABSENT), asked.get(name, ABSENT)
            if old != new or type(old) is not type(new):
                yield from differences(old, new, f"{path}.{name}" if path else name)
    elif type(stored) is type(asked) is list:
        for index, (old, new) in enumerate(zip_longest(stored, asked, fillvalue=ABSENT)):
            if old != new:
                yield from differences(old, new, f"{path}[{index}]")
    else:
        yield Difference(path, stored, asked)


def _shared_length(old: Sequence[str], new: Sequence[str]) -> int:
    return next((i for i, (a, b) in enumerate(zip_longest(old, new)) if a != b), 0)


def _as_json(value: Any) -> str:
    return "(absent)" if value is ABSENT else json.dumps(value, ensure_ascii=False)


def _excerpt(words: list[str], start: int, end: int) -> str:
    return " ".join(["..."] * (start > 0) + words[start:end] + ["..."] * (end < len(words)))


def _clip(text: str, start: int) -> str:
    end = start + _MAX_LINE_CHARS
    return "..." * (start > 0) + text[start:end] + "..." * (end < len(text))
