"""The one place where the cache decides: serve, follow, go live, and what to store."""

import asyncio
import math
import sys
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing, suppress
from dataclasses import dataclass
from random import random
from time import monotonic, time
from typing import Any

from relay_async.backends.factory import open_backend
from relay_async.cache.entry import MAX_ANSWER_BYTES, Entry, decode_entry
from relay_async.cache.explain import Explanation, explain_absence
from relay_async.cache.flights import Flight, Flights, StreamFlight
from relay_async.cache.key import KEY_PREFIX, sample_key
from relay_async.cache.plan import Bypass, Plan, reason_for
from relay_async.cache.publisher import Draft, Publisher
from relay_async.cache.reporter import Reporter
from relay_async.cache.samples import Samples
from relay_async.cache.store import Store
from relay_async.call import Options
from relay_async.config import ResponseCacheConfig
from relay_async.errors import CacheMiss, StoreError, UnreadableEntry
from relay_async.marks import Marks
from relay_async.reasons import Declined, Reason

# After this many calls ahead of it came to nothing, a caller stops queueing and makes its own.
_MAX_FLIGHTS_AWAITED = 3

# Backends that came through a fork. Freeing one would close files that the parent has locked.
_INHERITED: list[object] = []


@dataclass(slots=True)
class Hit:
    value: Any
    entry: Entry
    reason: str | None = None


@dataclass(slots=True)
class Follow:
    """Another caller's live stream, from its first item."""

    items: AsyncGenerator[Any]


@dataclass(slots=True)
class Miss:
    """The call runs live. Without a ticket, its answer is not wanted."""

    ticket: "Ticket | None"
    reason: str | None = None


Outcome = Hit | Follow | Miss | Bypass


class Ticket:
    """The right to store one live answer. It is committed or abandoned, once."""

    def __init__(self, engine: "Engine", plan: Plan, options: Options, *, shared: bool) -> None:
        self.key = plan.key
        self.is_shared = shared
        self.draft: Draft | None = None
        self._engine = engine
        self._plan = plan
        self._own_ttl = options.ttl_seconds is not None
        self._flights = engine.flights
        self._flight: Flight | None = None
        self._is_settled = False

    def share(self, flight: Flight) -> None:
        """Lets identical calls join, if they may."""
        if self.is_shared:
            self._flight = flight
            self._flights.add(flight)

    async def commit(self, result: Any) -> None:
        if self._is_settled:
            return
        try:
            entry = self._plan.keep(result)
            if len(entry.body) > MAX_ANSWER_BYTES:
                raise Declined(Reason.TOO_LARGE)
            draft = Draft(self._plan, entry, self._plan.canonical_body())
        except Exception as error:
            self.abandon(reason_for(error))
            return
        entry.key, entry.name, entry.created = self.key, self._plan.name, time()
        if self._engine.mode == "cache":
            entry.ttl_seconds, entry.own_ttl = self._plan.ttl_seconds, self._own_ttl
        self.draft, self._is_settled = draft, True
        try:
            await self._engine.publish(draft)
        finally:
            self._land()

    def abandon(self, reason: str) -> None:
        if not self._is_settled:
            self._is_settled = True
            self._land()
            self._engine.give_back(self._plan)
            self._engine.report.not_stored(self._plan, reason)

    def _land(self) -> None:
        if self._flight is not None:
            self._flights.remove(self._flight)
            self._flight = None


class Engine:
    def __init__(self, config: ResponseCacheConfig, marks: Marks) -> None:
        self.config = config
        self.mode = config.mode
        self.backend, self._kind = open_backend(config.backend)
        self.keeps_requests = self._kind == "directory"
        self.report = Reporter(marks, self._kind, is_recording=self.mode == "record")
        self.explains_misses = False
        self.reads_ahead = True
        self.is_open = False
        self._stats = marks.stats
        self._samples = Samples()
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
            self._number(plan, self._samples.take(plan.key))
        if (options.refresh or plan.bypass_rate) and (why := self._refreshes(plan, options)):
            self.report.bypass(plan.surface, why, plan)
            return Miss(self._ticket(plan, options, shared=False), why)

        try:
            found = await self._read(plan, options)
            if isinstance(found, Hit):
                self.report.hit(plan, found.entry)
                return found
            if self.mode == "replay" or options.only_if_cached:
                raise await self._refuse(plan, options, found)
            if self.explains_misses:
                _tell(await self._explain(plan, found))
            if joined := await self._join(plan, options):
                return joined
        except BaseException as error:
            self.give_back(plan)
            if isinstance(error, StoreError):
                self.report.miss(plan.surface, Reason.STORE_ERROR, plan)
                if self.mode == "replay":
                    _tell(error)
                    raise CacheMiss(str(error)) from None
            raise
        self.report.miss(plan.surface, found, plan)
        return Miss(self._ticket(plan, options, shared=self.config.coalesce), found)

    async def publish(self, draft: Draft) -> None:
        if not self.is_open:
            self.publisher.count_dropped(1, "the runtime has shut down")
        elif self.mode == "record":
            await self.publisher.write_now(draft)
        else:
            await self.publisher.submit(draft)

    def give_back(self, plan: Plan) -> None:
        if plan.sample is not None:
            self._samples.give_back(*plan.sample)

    async def invalidate(self, target: Plan | str) -> bool:
        if isinstance(target, Plan) and target.sequenced:
            self._number(target, self._samples.take_back_latest(target.key))
        try:
            return await self.publisher.withdraw(target if isinstance(target, str) else target.key)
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
                self._number(plan, self._samples.upcoming(plan.key))
            found = await self._read(plan, options)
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
                _tell(explanation)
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
                data = await self.store.get(key)
                # Either may have changed while the store was answering.
                draft = publisher.pending.get(key)
                if draft is None:
                    if data is None or key in publisher.withdrawn:
                        return None
                    return self._serve(plan, options, decode_entry(data, key))
            except StoreError as error:
                if self.mode != "cache":
                    raise
                if (draft := publisher.pending.get(key)) is None:
                    damaged = isinstance(error, UnreadableEntry)
                    return Reason.UNREADABLE if damaged else Reason.STORE_ERROR
        return self._serve(plan, options, await draft.entry())

    def _serve(self, plan: Plan, options: Options, entry: Entry) -> Hit | str:
        try:
            if self.mode == "cache" and _is_stale(entry, plan, options):
                return Reason.STALE
            return Hit(plan.serve(entry), entry)
        except Exception as error:
            return reason_for(error)

    async def _join(self, plan: Plan, options: Options) -> Hit | Follow | None:
        """Shares the answer of an identical call that is under way, if there is one."""
        if not self.flights.under(plan.key):
            return None
        shape, same_shape_only = plan.stream_shape(), False
        max_age = options.max_age_seconds
        oldest = monotonic() - min(plan.ttl_seconds, math.inf if max_age is None else max_age)
        with suppress(TimeoutError):
            async with asyncio.timeout(plan.patience_seconds()):
                for _ in range(_MAX_FLIGHTS_AWAITED):
                    flights = [f for f in self.flights.under(plan.key) if f.started > oldest]
                    alike = [flight for flight in flights if flight.shape == shape]
                    if not alike and (same_shape_only or not flights):
                        break
                    flight = (alike or flights)[0]
                    if alike and shape is not None and isinstance(flight, StreamFlight):
                        items = flight.follow()
                        async for first in items:
                            return Follow(self._follow(plan, flight, first, items))
                        continue
                    await flight.wait()
                    if (entry := await _entry_of(flight)) is not None:
                        if isinstance(found := self._serve(plan, options, entry), Hit):
                            self.report.hit(plan, entry, coalesced=True)
                            return Hit(found.value, entry, Reason.COALESCED)
                        if shape is None:
                            break
                        same_shape_only = True
        return None

    async def _follow(
        self, plan: Plan, flight: Flight, first: Any, rest: AsyncGenerator[Any]
    ) -> AsyncGenerator[Any]:
        """A follower's mark waits for the end of the stream, when its savings are known."""
        ticket, is_reported = flight.claim, False
        assert isinstance(ticket, Ticket)
        try:
            async with aclosing(rest):
                yield first
                async for item in rest:
                    if ticket.draft is not None and not is_reported:
                        self.report.hit(plan, await ticket.draft.entry(), coalesced=True)
                        is_reported = True
                    yield item
            if not is_reported:
                self.report.hit(plan, await _entry_of(flight), coalesced=True)
                is_reported = True
        finally:
            if not is_reported:
                self.report.hit(plan, None, coalesced=True)

    async def _refuse(self, plan: Plan, options: Options, reason: str | None) -> CacheMiss:
        self.report.miss(plan.surface, reason, plan)
        if self.mode != "replay":
            return CacheMiss(f"The cache has no answer for {KEY_PREFIX}{plan.key}")
        explanation = await self._explain(plan, reason)
        _tell(explanation)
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


async def _entry_of(flight: Flight) -> Entry | None:
    assert isinstance(flight.claim, Ticket)
    return await flight.claim.draft.entry() if flight.claim.draft else None


def _tell(message: object) -> None:
    """On stderr, because the program may swallow the exception, and its logging is its own."""
    print(f"relay-async: {message}", file=sys.stderr)
