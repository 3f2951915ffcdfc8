"""A miss that finds an identical call under way, and shares its answer."""

import asyncio
import math
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, suppress
from time import monotonic
from typing import Any

from relay_async.cache.entry import Entry
from relay_async.cache.flights import Flight, Flights, StreamFlight
from relay_async.cache.outcomes import Follow, Hit
from relay_async.cache.plan import Plan
from relay_async.cache.reporter import Reporter
from relay_async.call import Options
from relay_async.reasons import Reason

# After this many calls ahead of it came to nothing, a caller stops queueing and makes its own.
_MAX_FLIGHTS_AWAITED = 3
# The next call's answer would fare no better, so there is no use in waiting for it.
_LASTING_REFUSALS = (Reason.NOT_JSON, Reason.TOO_LARGE)


async def join(
    flights: Flights,
    report: Reporter,
    serve: Callable[[Plan, Options, Entry], Hit | str],
    plan: Plan,
    options: Options,
) -> Hit | Follow | None:
    """A stream follows one of its own shape live. Any other pair shares the finished entry."""
    shape, same_shape_only = plan.stream_shape(), False
    max_age = options.max_age_seconds
    oldest = monotonic() - min(plan.ttl_seconds, math.inf if max_age is None else max_age)
    with suppress(TimeoutError):
        async with asyncio.timeout(plan.patience_seconds()):
            for _ in range(_MAX_FLIGHTS_AWAITED):
                recent = [flight for flight in flights.under(plan.key) if flight.started > oldest]
                alike = [flight for flight in recent if flight.shape == shape]
                if not alike and (same_shape_only or not recent):
                    break
                flight = (alike or recent)[0]
                if alike and shape is not None and isinstance(flight, StreamFlight):
                    items = flight.follow()
                    async for first in items:
                        return Follow(_follow(report, plan, flight, first, items))
                    continue
                await flight.wait()
                if flight.claim.refusal in _LASTING_REFUSALS:
                    break
                if (draft := flight.claim.draft) is not None:
                    if isinstance(found := serve(plan, options, await draft.entry()), Hit):
                        report.hit(plan, found.entry, coalesced=True)
                        return Hit(found.value, found.entry, Reason.COALESCED)
                    if shape is None:
                        break
                    same_shape_only = True
    return None


async def _follow(
    report: Reporter, plan: Plan, flight: Flight, first: Any, rest: AsyncGenerator[Any]
) -> AsyncGenerator[Any]:
    """A follower's mark waits for the end of the stream, when its savings are known."""
    claim, entry = flight.claim, None
    try:
        async with aclosing(rest):
            yield first
            async for item in rest:
                if entry is None and claim.draft is not None:
                    report.hit(plan, entry := await claim.draft.entry(), coalesced=True)
                yield item
        if entry is None and claim.draft is not None:
            report.hit(plan, entry := await claim.draft.entry(), coalesced=True)
    finally:
        if entry is None:
            report.hit(plan, None, coalesced=True)
