"""Turns the engine's decisions into counters, marks and log lines."""

from time import time

from relay_async.cache.entry import Entry
from relay_async.cache.key import KEY_PREFIX
from relay_async.cache.plan import Plan
from relay_async.log import logger
from relay_async.marks import Mark, Marks
from relay_async.reasons import Reason, advice_for


class Reporter:
    def __init__(self, marks: Marks, backend_kind: str, *, is_recording: bool) -> None:
        self._marks = marks
        self._stats = marks.stats
        self._backend_kind = backend_kind
        self._is_recording = is_recording

    def hit(self, plan: Plan, entry: Entry | None, *, coalesced: bool = False) -> None:
        """A follower has no entry if its stream was not stored."""
        stats = self._stats
        stats.hits += 1
        stats.coalesced += coalesced
        if plan.surface == "tool":
            stats.saved_invocations += 1
        elif entry is not None:
            stats.saved_tokens += entry.tokens or 0
            stats.saved_cost_usd += entry.cost_usd or 0.0
        if self._marks.subscribers:
            self._emit("hit", Reason.COALESCED if coalesced else None, plan.surface, plan, entry)

    def miss(self, surface: str, reason: str | None, plan: Plan | None = None) -> None:
        self._stats.misses += 1
        if reason is not None:
            self._stats.misses_by_reason[str(reason)] += 1
        if self._marks.subscribers:
            self._emit("miss", reason, surface, plan)

    def bypass(self, surface: str, reason: str, plan: Plan | None = None) -> None:
        by_reason = self._stats.bypasses_by_reason
        if reason not in by_reason and reason == Reason.NONDETERMINISTIC:
            logger.warning("A sampled request was not cached: %s", advice_for(reason))
        self._stats.bypasses += 1
        by_reason[str(reason)] += 1
        if self._marks.subscribers:
            self._emit("bypass", reason, surface, plan)

    def not_stored(self, plan: Plan, reason: str) -> None:
        self._stats.not_stored_by_reason[str(reason)] += 1
        if self._is_recording and reason not in (Reason.CALL_FAILED, Reason.HTTP_STATUS):
            logger.warning("An answer was not recorded, so it will not replay: %s", reason)
        else:
            logger.debug("The answer for %s%s was not stored: %s", KEY_PREFIX, plan.key, reason)

    def _emit(
        self,
        status: str,
        reason: str | None,
        surface: str,
        plan: Plan | None,
        entry: Entry | None = None,
    ) -> None:
        ttl_seconds = entry.ttl_seconds if entry else plan.ttl_seconds if plan else None
        mark = Mark.of(
            "response_cache",
            {"status": status, "reason": reason and str(reason)},
            backend=self._backend_kind,
            surface=surface,
            key_hash=plan and KEY_PREFIX + plan.key,
            ttl_ms=None if ttl_seconds is None else round(ttl_seconds * 1000),
            age_ms=entry and max(0, int((time() - entry.created) * 1000)),
            saved_tokens=entry and entry.tokens,
            saved_cost_usd=entry and entry.cost_usd,
            saved_invocations=1 if surface == "tool" and status == "hit" else None,
        )
        self._marks.emit(mark)
