"""The one place where the cache decides: serve, follow, go live, and what to store."""

import asyncio
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from random import random
from time import time

from relay_async.backends.factory import open_backend
from relay_async.cache.entry import Entry, decode_entry
from relay_async.cache.explain import Explanation, explain_absence
from relay_async.cache.flights import Flights
from relay_async.cache.joining import join
from relay_async.cache.key import KEY_PREFIX, sample_key
from relay_async.cache.outcomes import Hit, Miss, Outcome
from relay_async.cache.plan import Bypass, Plan, reason_for
from relay_async.cache.publisher import Draft, Publisher
from relay_async.cache.reporter import Reporter
from relay_async.cache.samples import Samples
from relay_async.cache.store import Store
from relay_async.cache.ticket import Ticket
from relay_async.call import Options
from relay_async.config import ResponseCacheConfig
from relay_async.errors import CacheMiss, StoreError, UnreadableEntry
from relay_async.marks import Marks
from relay_async.reasons import Reason

# An entry can give these reasons and still be right for the call that wrote it.
_MISFITS = (Reason.USAGE_MISSING, Reason.REPLAY_LOSSY)

# Backends that came through a fork. Freeing one would close files that the parent has locked.
_INHERITED: list[object] = []


class Engine:
    def __init__(self, config: ResponseCacheConfig, marks: Marks) -> None:
        self.config = config
        self.mode = config.mode
        self.backend, self._kind = open_backend(config.backend)
        self.keeps_requests = self._kind == "directory"
        self.report = Reporter(marks, self._kind, is_recording=self.mode == "record")
        self.explains_misses = False
        self.on_failure: Callable[[object], None] = _tell
        """Hears why a call could not be replayed or recorded, even if the caller swallows it."""
        self.reads_ahead = True
        self.is_open = False
        self.samples = Samples()
        self._stats = marks.stats
        self._find = self._read if self.mode == "cache" else self._read_recording
        self.reset()

    def reset(self) -> None:
        """Makes anew all that belongs to one event loop."""
        self.flights = Flights()
        self.store = Store(self.backend, self._kind, self.config, self._stats)
        self.publisher = Publisher(
            self.store,
            self._stats,
            max_bytes=self.config.max_pending_bytes,
            verbatim=self.keeps_requests,
        )

    def reopen_backend(self) -> None:
        """For a forked child, which must not share its parent's connections."""
        if self._kind in ("sqlite", "redis"):
            _INHERITED.append(self.backend)
            self.backend, _ = open_backend(self.config.backend)

    async def lookup(self, plan: Plan | Bypass, options: Options) -> Outcome:
        """Decides one call, and emits its mark. Raises `CacheMiss` if it may not go live."""
        if isinstance(plan, Bypass):
            return self._bypass(plan, options)
        if not self.is_open:
            return self._bypass(Bypass(plan.surface, Reason.SHUT_DOWN), options)
        if options.ttl_seconds is not None:
            plan.ttl_seconds = options.ttl_seconds
        if plan.sequenced:
            self._number(plan, self.samples.take(plan.key))
        if (options.refresh or plan.bypass_rate) and (why := self._refreshes(plan, options)):
            plan.hold_request()
            if why == Reason.REFRESH:
                self.flights.supersede(plan.key)
            self.report.bypass(plan.surface, why, plan)
            return Miss(self._ticket(plan, options, shared=False), why)

        try:
            found = await self._find(plan, options)
            if isinstance(found, Hit):
                self.report.hit(plan, found.entry)
                return found
            plan.hold_request()
            if self.mode == "replay" or options.only_if_cached:
                raise await self._refuse(plan, options, found)
            if self.explains_misses:
                _tell(await self._explain(plan, found))
            if self.flights.under(plan.key) and (
                joined := await join(self.flights, self.report, self._serve, plan, options)
            ):
                return joined
        except BaseException as error:
            self.give_back(plan)
            if isinstance(error, StoreError):
                self.report.miss(plan.surface, Reason.STORE_ERROR, plan)
                self.on_failure(error)
                if self.mode == "replay":
                    raise CacheMiss(str(error)) from None
            raise
        self.report.miss(plan.surface, found, plan)
        return Miss(self._ticket(plan, options, shared=self.config.coalesce), found)

    async def publish(self, draft: Draft) -> None:
        if not self.is_open:
            self.publisher.count_dropped(1, "the runtime has shut down")
        elif self.mode == "record":
            try:
                await self.publisher.write_now(draft)
            except StoreError as error:
                self.on_failure(error)
                raise
        else:
            await self.publisher.submit(draft)

    def give_back(self, plan: Plan) -> None:
        if plan.sample is not None:
            self.samples.give_back(*plan.sample)

    async def invalidate(self, target: Plan | str) -> bool:
        if isinstance(target, Plan) and target.sequenced:
            self._number(target, self.samples.take_back_latest(target.key))
        key = target if isinstance(target, str) else target.key
        self.flights.supersede(key)
        try:
            return await self.publisher.withdraw(key)
        except StoreError:
            if self.mode != "cache":
                raise
            return False

    async def explain(self, plans: Sequence[Plan | Bypass], options: Options) -> Explanation:
        """A hit under any of a request's plans, or else what happens to the first."""
        misses = []
        for plan in plans:
            if isinstance(plan, Bypass):
                return Explanation.of_bypass(plan.reason)
            if options.refresh and self.mode != "replay":
                return Explanation.of_bypass(Reason.REFRESH)
            if plan.sequenced:
                self._number(plan, self.samples.upcoming(plan.key))
            found = await self._find(plan, options)
            if isinstance(found, Hit):
                age_seconds = max(0.0, time() - found.entry.created)
                return Explanation("hit", key=KEY_PREFIX + plan.key, age_seconds=age_seconds)
            misses.append((plan, found))
        return await self._explain(*misses[0])

    def _bypass(self, bypass: Bypass, options: Options) -> Bypass:
        must_replay = self.mode == "replay" and bypass.reason != Reason.UNCACHEABLE
        if must_replay or options.only_if_cached:
            self.report.miss(bypass.surface, bypass.reason)
            explanation = Explanation.of_bypass(bypass.reason)
            if must_replay:
                self.on_failure(explanation)
            raise CacheMiss(str(explanation))
        self.report.bypass(bypass.surface, bypass.reason)
        if self.explains_misses:
            _tell(Explanation.of_bypass(bypass.reason))
        return bypass

    def _number(self, plan: Plan, number: int) -> None:
        plan.sample = plan.key, number
        plan.key = sample_key(plan.key, number)
        plan.scope["sample"] = number

    def _refreshes(self, plan: Plan, options: Options) -> Reason | None:
        if self.mode == "replay" or options.only_if_cached:
            return None
        if options.refresh:
            return Reason.REFRESH
        return Reason.SAMPLED if self.mode == "cache" and random() < plan.bypass_rate else None

    def _ticket(self, plan: Plan, options: Options, *, shared: bool) -> Ticket | None:
        if options.no_store:
            self.report.not_stored(plan, Reason.NO_STORE)
            return None
        return Ticket(self, plan, options, shared=shared)

    async def _read(self, plan: Plan, options: Options) -> Hit | str | None:
        """A hit, or why there is none: `None` means that there is no entry."""
        key, publisher = plan.key, self.publisher
        draft = publisher.pending.get(key)
        if draft is None:
            try:
                data = self.store.get(key)
                if not (data is None or isinstance(data, bytes)):
                    plan.hold_request()
                    data = await data
                    draft = publisher.pending.get(key)  # One may have come meanwhile.
                if draft is None:
                    if data is None or key in publisher.withdrawn:
                        return None
                    entry = decode_entry(data, key, is_intact=self._kind == "in_memory")
                    return self._serve(plan, options, entry)
            except StoreError as error:
                if self.mode != "cache":
                    raise
                if (draft := publisher.pending.get(key)) is None:
                    damaged = isinstance(error, UnreadableEntry)
                    return Reason.UNREADABLE if damaged else Reason.STORE_ERROR
        plan.hold_request()
        return self._serve(plan, options, await draft.entry())

    async def _read_recording(self, plan: Plan, options: Options) -> Hit | str | None:
        """A recording that does not fit is an earlier call's, so this call gets the next key."""
        found = first = await self._read(plan, options)
        while found in _MISFITS:
            plan.key = sample_key(plan.key, -1)
            found = await self._read(plan, options)
        return found or first

    def _serve(self, plan: Plan, options: Options, entry: Entry) -> Hit | str:
        try:
            if self.mode == "cache" and _is_stale(entry, plan, options):
                return Reason.STALE
            return Hit(plan.serve(entry), entry)
        except Exception as error:
            return reason_for(error)

    async def _refuse(self, plan: Plan, options: Options, reason: str | None) -> CacheMiss:
        self.report.miss(plan.surface, reason, plan)
        if self.mode != "replay":
            return CacheMiss(f"The cache has no answer for {KEY_PREFIX}{plan.key}")
        explanation = await self._explain(plan, reason)
        self.on_failure(explanation)
        return CacheMiss(str(explanation))

    async def _explain(self, plan: Plan, reason: str | None) -> Explanation:
        if reason is not None:
            return Explanation("miss", str(reason), key=KEY_PREFIX + plan.key)
        with suppress(TimeoutError):
            await asyncio.wait_for(self.publisher.flush(), self.config.timeout_seconds * 2)
        return await explain_absence(plan, self.store, verbatim=self.keeps_requests)


def _is_stale(entry: Entry, plan: Plan, options: Options) -> bool:
    age = time() - entry.created
    if options.max_age_seconds is not None and age >= options.max_age_seconds:
        return True
    if entry.ttl_seconds is None:
        return False
    return age >= entry.ttl_seconds or (age >= plan.ttl_seconds and not entry.own_ttl)


def _tell(message: object) -> None:
    """On stderr, because the program may swallow the exception, and its logging is its own."""
    print(f"relay-async: {message}", file=sys.stderr)
