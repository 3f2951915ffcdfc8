"""What a miss holds while its call runs live."""

from time import time
from typing import TYPE_CHECKING, Any

from relay_async.cache.entry import MAX_ANSWER_BYTES
from relay_async.cache.flights import Flight
from relay_async.cache.plan import Plan, reason_for
from relay_async.cache.publisher import Draft
from relay_async.call import Options
from relay_async.reasons import Declined, Reason

if TYPE_CHECKING:
    from relay_async.cache.engine import Engine


class Ticket:
    """The right to store one live answer. It is committed or abandoned, once."""

    def __init__(self, engine: "Engine", plan: Plan, options: Options, *, shared: bool) -> None:
        self.key = plan.key
        self.is_shared = shared
        self.draft: Draft | None = None
        self.refusal: str | None = None
        self._engine = engine
        self._plan = plan
        self._own_ttl = options.ttl_seconds is not None
        self._flights = engine.flights
        self._flight: Flight | None = None
        self._is_settled = False
        self._is_superseded = False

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
            if not self._is_superseded:
                await self._engine.publish(draft)
        finally:
            self.unlist()

    def abandon(self, reason: str) -> None:
        if not self._is_settled:
            self.refusal, self._is_settled = reason, True
            self.unlist()
            self._engine.give_back(self._plan)
            self._engine.report.not_stored(self._plan, reason)

    def supersede(self) -> None:
        """Its callers get the answer, but it is too old to store."""
        self._is_superseded = True
        self.unlist()

    def unlist(self) -> None:
        """Lets no more calls join."""
        if self._flight is not None:
            self._flights.remove(self._flight)
            self._flight = None
