"""Says why a request is not a hit, by comparing it with the nearest stored one."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import islice, zip_longest
from typing import Any, Literal, NamedTuple

import orjson

from relay_async.cache.entry import decode_entry
from relay_async.cache.key import KEY_PREFIX
from relay_async.cache.outline import make_outline
from relay_async.cache.plan import Plan
from relay_async.cache.store import Store
from relay_async.errors import UnreadableEntry
from relay_async.log import printable
from relay_async.reasons import Reason, advice_for, setting_for

_MAX_ENTRIES = 20_000
_MAX_SECONDS = 1.5
_MAX_DIFFERENCES = 50
_SHOWN_DIFFERENCES = 5
_CONTEXT_WORDS = 5
_MAX_DIFF_WORDS = 400
_MAX_LINE_CHARS = 240
_ABSENT = object()


@dataclass(frozen=True)
class Explanation:
    """What the cache would do with a request, and why. `str()` gives it in words."""

    status: Literal["hit", "miss", "bypass"]
    reason: str | None = None
    setting: str | None = None
    """The setting that governs a bypass."""
    key: str | None = None
    age_seconds: float | None = None
    nearest_key: str | None = None
    differences: tuple[str, ...] = ()
    """Paths in the body, such as `messages[0].content`, where the nearest entry differs."""
    scope_differences: tuple[str, ...] = ()
    """What else differs, such as `upstream`, `credential`, `partition` or `sample`."""
    diff: str = ""
    """The differing text. Only recordings hold any."""

    @classmethod
    def of_bypass(cls, reason: str) -> "Explanation":
        return cls("bypass", str(reason), setting_for(reason))

    def __str__(self) -> str:
        if self.status == "hit":
            return f"hit: the entry is there, {self.age_seconds:.0f} s old"
        if self.status == "bypass":
            return f"bypass ({self.reason}): {advice_for(self.reason or '')}"
        if self.reason is not None:
            return f"miss ({self.reason})"
        return printable("\n".join(filter(None, [f"miss: {self._comparison()}", self.diff])))

    def _comparison(self) -> str:
        if self.nearest_key is None:
            return "no stored request is like this one"
        if not self.differences and self.scope_differences == ("sample",):
            return "this request is stored, but has now been made more often than it was then"
        if not self.differences:
            return f"the body is stored; only the {', '.join(self.scope_differences)} differs"
        shown = [*self.differences[:_SHOWN_DIFFERENCES], *self.scope_differences]
        more = " and more" if len(self.differences) > _SHOWN_DIFFERENCES else ""
        return f"differs from the nearest stored request at {', '.join(shown)}{more}"


class _Difference(NamedTuple):
    path: str
    stored: Any
    asked: Any


class _Candidate(NamedTuple):
    distance: float
    key: str
    in_scope: list[str]
    in_body: list[_Difference]


async def explain_absence(plan: Plan, store: Store, *, verbatim: bool) -> Explanation:
    key = KEY_PREFIX + plan.key
    asked = orjson.loads(make_outline(plan.scope, plan.canonical_body(), verbatim=verbatim))
    nearest: _Candidate | None = None
    try:
        with suppress(TimeoutError):
            async with asyncio.timeout(_MAX_SECONDS):
                async for stored_key, stored in _outlines(store):
                    found = _compare(stored_key, stored, asked, "body" if verbatim else "digests")
                    if found and (nearest is None or found.distance < nearest.distance):
                        nearest = found
    except Exception:
        return Explanation("miss", Reason.STORE_ERROR.value, key=key)
    if nearest is None:
        return Explanation("miss", key=key)
    return Explanation(
        "miss",
        key=key,
        nearest_key=KEY_PREFIX + nearest.key,
        differences=tuple(difference.path for difference in nearest.in_body),
        scope_differences=tuple(nearest.in_scope),
        diff="\n".join(map(_show, nearest.in_body[:_SHOWN_DIFFERENCES])) if verbatim else "",
    )


async def _outlines(store: Store) -> AsyncIterator[tuple[str, dict[str, Any]]]:
    seen = 0
    async for key, data in store.scan():
        with suppress(UnreadableEntry, ValueError):
            yield key, orjson.loads(decode_entry(data, key).outline)
        if (seen := seen + 1) >= _MAX_ENTRIES:
            return
        if seen % 32 == 0:
            await asyncio.sleep(0)


def _compare(key: str, stored: Any, asked: Any, part: str) -> _Candidate | None:
    old, new = stored["scope"], asked["scope"]
    if (not stored.get(part) and asked[part]) or ("tool" in old) != ("tool" in new):
        return None
    in_scope = sorted(name for name in old.keys() | new.keys() if old.get(name) != new.get(name))
    in_body = list(islice(_differences("", stored.get(part), asked[part]), _MAX_DIFFERENCES))
    if not in_scope and not in_body:
        return None
    # The same body under another credential or upstream is nearer than any other body.
    distance = 0.001 * len(in_scope) + sum(map(_weight, in_body))
    if in_body:
        distance += len(set(in_scope) - {"sample"})
    return _Candidate(distance, key, in_scope, in_body)


def _differences(path: str, stored: Any, asked: Any) -> Iterator[_Difference]:
    if stored == asked:
        return
    if type(stored) is type(asked) is dict:
        for name in sorted(stored.keys() | asked.keys()):
            old, new = stored.get(name, _ABSENT), asked.get(name, _ABSENT)
            if old != new:
                yield from _differences(f"{path}.{name}" if path else name, old, new)
    elif type(stored) is type(asked) is list:
        for index, (old, new) in enumerate(zip_longest(stored, asked, fillvalue=_ABSENT)):
            if old != new:
                yield from _differences(f"{path}[{index}]", old, new)
    else:
        yield _Difference(path, stored, asked)


def _weight(difference: _Difference) -> float:
    """Texts that share more of their words are nearer, and a missing part is furthest."""
    if type(difference.stored) is type(difference.asked) is str:
        old, new = set(difference.stored.split()), set(difference.asked.split())
        return 0.1 + 0.9 * len(old ^ new) / max(1, len(old | new))
    return 1.5 if difference.stored is _ABSENT or difference.asked is _ABSENT else 1.0


def _show(difference: _Difference) -> str:
    old, new = _words(difference.stored), _words(difference.asked)
    same = next((i for i, (a, b) in enumerate(zip_longest(old, new)) if a != b), 0)
    start = max(0, same - _CONTEXT_WORDS)
    window = slice(start, start + _MAX_DIFF_WORDS)
    matcher = SequenceMatcher(None, old[window], new[window], autojunk=False)
    lines = [f"  {difference.path}"]
    for group in islice(matcher.get_grouped_opcodes(_CONTEXT_WORDS), 2):
        (_, old_from, _, new_from, _), (_, _, old_to, _, new_to) = group[0], group[-1]
        lines += _pair(
            " ".join(old[start + old_from : start + old_to]),
            " ".join(new[start + new_from : start + new_to]),
        )
    return "\n".join(lines)


def _pair(old: str, new: str) -> list[str]:
    """Two lines that start near their first difference, even in text without spaces."""
    same = next((i for i, (a, b) in enumerate(zip_longest(old, new)) if a != b), 0)
    start = max(0, same - _MAX_LINE_CHARS // 2)
    return [
        f"    {label} " + text[start : start + _MAX_LINE_CHARS].replace("\n", "\\n")
        for label, text in (("- recorded:", old), ("+ now:     ", new))
    ]


def _words(value: Any) -> list[str]:
    if value is _ABSENT:
        return ["(absent)"]
    return (value if type(value) is str else orjson.dumps(value).decode()).split(" ")
