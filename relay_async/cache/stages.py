"""The cache as a stage of the chain. These carry out the engine's decisions and make none."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from functools import partial
from typing import Any

from relay_async.cache.engine import Engine
from relay_async.cache.flights import CallFlight, StreamFlight
from relay_async.cache.llm import LLMPlan
from relay_async.cache.outcomes import Follow, Hit, Miss, Outcome
from relay_async.cache.plan import Bypass, Plan
from relay_async.cache.planner import Planner
from relay_async.call import Call
from relay_async.middleware import Handler
from relay_async.reasons import Reason


async def cache_call(
    engine: Engine,
    make_plan: Callable[[Call, Any], Plan | Bypass],
    inner: Handler,
    call: Call,
    request: Any,
) -> Any:
    plan = make_plan(call, request)
    outcome = await engine.lookup(plan, call.options)
    if type(outcome) is Hit:
        return outcome.value
    live = partial(_go_live, inner, call, plan, request)
    if not isinstance(outcome, Miss) or (ticket := outcome.ticket) is None:
        return await live()
    if ticket.is_shared:
        flight = CallFlight(ticket, None)
        ticket.share(flight)
        return await flight.lead(live)
    try:
        result = await live()
        await ticket.commit(result)
    finally:
        ticket.abandon(Reason.CALL_FAILED)
    return result


async def cache_stream(
    engine: Engine, planner: Planner, inner: Handler, call: Call, request: Any
) -> AsyncGenerator[Any]:
    plan = planner.plan(call, request, True)
    outcome = await engine.lookup(plan, call.options)
    if type(outcome) is Hit and isinstance(plan, LLMPlan) and not plan.chars_per_second:
        for chunk in outcome.value:
            yield chunk
        return
    live = partial(_go_live, inner, call, plan, request)
    async with aclosing(items_for(engine, plan, outcome, live)) as chunks:
        async for chunk in chunks:
            yield chunk


def _go_live(inner: Handler, call: Call, plan: Plan | Bypass, request: Any) -> Any:
    return inner(call, request if isinstance(plan, Bypass) else plan.release_request(request))


def items_for(
    engine: Engine,
    plan: LLMPlan | Bypass,
    outcome: Outcome,
    live: Callable[[], AsyncGenerator[Any]],
) -> AsyncGenerator[Any]:
    """The stream that an outcome calls for. Start it at once: it may hold a ticket."""
    if isinstance(outcome, Follow):
        return outcome.items
    if isinstance(plan, Bypass):
        return live()
    if isinstance(outcome, Hit):
        return _paced(outcome.value, plan.pause_seconds())
    if not isinstance(outcome, Miss) or (ticket := outcome.ticket) is None:
        return live()
    flight = StreamFlight(
        ticket,
        plan.stream_shape(),
        plan.recorder(),
        reads_ahead=engine.reads_ahead,
        finishes=engine.mode == "record",
    )
    ticket.share(flight)
    return flight.lead(live)


async def _paced(items: list[Any], pause_seconds: float) -> AsyncGenerator[Any]:
    clock = asyncio.get_running_loop().time
    started = clock()
    for index, item in enumerate(items):
        if index and pause_seconds:
            await asyncio.sleep(started + index * pause_seconds - clock())
        yield item
