"""Says why a request is not a hit, by comparing it with the nearest stored one."""

import asyncio
import math
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any, Literal, NamedTuple

import orjson

from relay_async.backends.directory import DirectoryBackend
from relay_async.cache.differences import Difference, differences
from relay_async.cache.entry import decode_entry
from relay_async.cache.key import KEY_PREFIX
from relay_async.cache.outline import PUBLIC_SCOPE, make_outline
from relay_async.cache.plan import Plan
from relay_async.cache.store import Store
from relay_async.errors import UnreadableEntry
from relay_async.log import printable
from relay_async.reasons import Reason, advice_for, setting_for

_MAX_ENTRIES = 20_000
_MAX_SECONDS = 1.4
_ENTRIES_BETWEEN_PAUSES = 32
# Among ranked entries, a close match in this many is not worth trying to beat. It has to cover the
# ties: one in 64 of the requests that differ by a word has the same fingerprint.
_LIKELY_ENTRIES = 512
_CLOSE = 1.0
_MAX_DIFFERENCES = 50
_SHOWN_DIFFERENCES = 5

_MISSES: dict[str, str] = {
    Reason.STALE: "the entry is there, but older than ttl_seconds or max_age_seconds allows",
    Reason.STORE_ERROR: "the store cannot be read",
    Reason.UNREADABLE: "the entry is damaged, and the next live answer replaces it",
    Reason.REPLAY_LOSSY: "the answer is stored, but not in a form that this call can be given",
    Reason.USAGE_MISSING: "the answer came from a stream without usage, which this call needs",
    Reason.TOOL_IDS_DIFFER: "the answer is stored, but holds only for other tool-call IDs",
    Reason.TYPE_CHANGED: "the stored result no longer fits the tool's return type",
}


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
    nearest_file: str | None = None
    differences: tuple[str, ...] = ()
    """Paths in the body, such as `messages[0].content`, where the nearest entry differs."""
    scope_differences: tuple[str, ...] = ()
    """What else differs, such as `upstream`, `credential`, `partition` or `sample`."""
    diff: str = ""
    """The differing text. Only recordings hold any."""
    is_partial: bool = False
    """The search reached its limit, so a nearer entry may exist."""

    @classmethod
    def of_bypass(cls, reason: str) -> "Explanation":
        return cls("bypass", str(reason), setting_for(reason))

    def __str__(self) -> str:
        if self.status == "hit":
            return f"hit: the entry is there, {self.age_seconds:.0f} s old"
        if self.reason is not None:
            why = _MISSES.get(self.reason) or advice_for(self.reason)
            return f"{self.status} ({self.reason})" + (f": {why}" if why else "")
        lines = [
            f"miss: {self._comparison()}" + " (the search was cut short)" * self.is_partial,
            self.diff,
            self.nearest_file and f"  nearest recording: {self.nearest_file}",
        ]
        return printable("\n".join(filter(None, lines)))

    def _comparison(self) -> str:
        if self.nearest_key is None:
            return "no stored request is like this one"
        if self.differences:
            shown = [*self.differences[:_SHOWN_DIFFERENCES], *self.scope_differences]
            more = " and more" if len(self.differences) > _SHOWN_DIFFERENCES else ""
            return f"differs from the nearest stored request at {', '.join(shown)}{more}"
        if self.scope_differences == ("sample",):
            return "this request is stored, but has now been made more often than it was then"
        if not self.scope_differences:
            return "differs from a stored request only in what is not kept, such as a secret"
        verb = "differs" if len(self.scope_differences) == 1 else "differ"
        return f"the body is stored; only the {' and '.join(self.scope_differences)} {verb}"


class _Candidate(NamedTuple):
    distance: float
    key: str
    in_scope: list[Difference]
    in_body: list[Difference]


class _Search:
    def __init__(self, key: str, outline: bytes, part: str) -> None:
        self.nearest: _Candidate | None = None
        self._key = key
        self._asked = orjson.loads(outline)
        self._part = part

    async def run(self, entries: AsyncIterator[tuple[str, bytes]], *, ranked: bool) -> bool:
        """Whether it saw all that it needed to."""
        seen = 0
        with suppress(TimeoutError):
            async with asyncio.timeout(_MAX_SECONDS):
                async for key, data in entries:
                    with suppress(UnreadableEntry, ValueError):
                        self._compare(key, orjson.loads(decode_entry(data, key).outline))
                    if (seen := seen + 1) >= _MAX_ENTRIES:
                        return False
                    if ranked and seen >= _LIKELY_ENTRIES and self._distance() < _CLOSE:
                        break
                    if seen % _ENTRIES_BETWEEN_PAUSES == 0:
                        await asyncio.sleep(0)
                return True
        return False

    def _distance(self) -> float:
        return self.nearest.distance if self.nearest else math.inf

    def _compare(self, key: str, stored: Any) -> None:
        old, new = stored["scope"], self._asked["scope"]
        body, asked_body = stored.get(self._part, {}), self._asked[self._part]
        if key == self._key or (asked_body and not body) or ("tool" in old) != ("tool" in new):
            return
        in_scope = [
            Difference(name, old.get(name), new.get(name))
            for name in sorted(old.keys() | new.keys())
            if old.get(name) != new.get(name) and name != "sample"
        ]
        # The same body under another credential or upstream is nearer than any other body.
        distance = 0.001 * len(in_scope) if body == asked_body else float(len(in_scope))
        in_body, best = [], self._distance()
        for difference in islice(differences(body, asked_body), _MAX_DIFFERENCES):
            if (distance := distance + difference.weight()) >= best:
                return
            in_body.append(difference)
        if not (in_scope or in_body) and old.get("sample") != new.get("sample"):
            in_scope = [Difference("sample", old.get("sample"), new.get("sample"))]
        if distance < best:
            self.nearest = _Candidate(distance, key, in_scope, in_body)


async def explain_absence(plan: Plan, store: Store, *, verbatim: bool) -> Explanation:
    key = KEY_PREFIX + plan.key
    outline = make_outline(plan.scope, plan.canonical_body(), verbatim=verbatim)
    search = _Search(plan.key, outline, "body" if verbatim else "digests")
    folder = store.backend if isinstance(store.backend, DirectoryBackend) else None
    try:
        entries = folder.scan_nearest(store.namespace, outline) if folder else store.scan()
        is_partial = not await search.run(entries, ranked=folder is not None)
    except Exception:
        return Explanation("miss", Reason.STORE_ERROR.value, key=key)
    if (nearest := search.nearest) is None:
        return Explanation("miss", key=key, is_partial=is_partial)
    readable = [each for each in nearest.in_scope if each.path in PUBLIC_SCOPE - {"sample"}]
    shown = [*nearest.in_body[:_SHOWN_DIFFERENCES], *readable] if verbatim else []
    return Explanation(
        "miss",
        key=key,
        nearest_key=KEY_PREFIX + nearest.key,
        nearest_file=str(folder.file_of(nearest.key)) if folder else None,
        differences=tuple(difference.path for difference in nearest.in_body),
        scope_differences=tuple(difference.path for difference in nearest.in_scope),
        diff="\n".join(map(str, shown)),
        is_partial=is_partial,
    )
