"""Coalescing: one provider call, shared by everyone who wants its answer.

The call runs in a task of its own, because cancelling a caller who awaited it directly would
cancel it for all. The task belongs to the flight's members: the last to leave cancels it.
"""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Hashable
from contextlib import aclosing, suppress
from contextvars import ContextVar
from time import monotonic
from typing import Any, Protocol

from relay_async.cache.publisher import Draft
from relay_async.reasons import Reason

_MAX_READ_AHEAD = 256
_TRIAL_SECONDS = 0.02
FINISH_SECONDS = 30.0

_INSIDE: ContextVar[tuple[str, ...]] = ContextVar("relay_async.inside", default=())


class Claim(Protocol):
    """The right to store an answer, as a flight needs it."""

    key: str
    draft: Draft | None
    """The answer, once it is committed."""
    refusal: str | None
    """Why there will be none."""

    async def commit(self, result: Any) -> None: ...
    def abandon(self, reason: str) -> None: ...
    def supersede(self) -> None: ...
    def unlist(self) -> None: ...


class Recorder(Protocol):
    """Watches a live stream, and keeps what is needed to store and to share it."""

    has_content: bool
    has_ended: bool
    has_failed: bool
    """Those who have had nothing yet should make their own call."""
    trouble: str | None
    """Why the stream cannot be stored, once that is certain."""

    def keep(self, item: Any) -> tuple[Any, Any]:
        """The item for the first caller, and a snapshot of it for `reopen`."""

    def reopen(self, snapshot: Any) -> Any:
        """A follower's own copy of an item."""


class Flight:
    def __init__(self, claim: Claim, shape: Hashable | None) -> None:
        self.claim = claim
        self.shape = shape
        self.started = monotonic()
        self._members = 0
        self._waiters: list[asyncio.Future[None]] = []
        self._task: asyncio.Task[None] | None = None
        self._is_over = False
        self._error: BaseException | None = None

    async def wait(self) -> None:
        """Keeps the call going until it has ended, whichever way."""
        self._members += 1
        try:
            while not self._is_over:
                await self._change()
        except asyncio.CancelledError:
            self._suspect()
            raise
        finally:
            await self._leave()

    def _suspect(self) -> None:
        """A member gave up waiting. If the call has hung, that member's retry must not join it."""
        self.claim.unlist()

    def _launch(self, work: Callable[[], Awaitable[None]]) -> None:
        self._task = asyncio.get_running_loop().create_task(self._run(work))

    async def _run(self, work: Callable[[], Awaitable[None]]) -> None:
        _INSIDE.set((*_INSIDE.get(), self.claim.key))
        try:
            await work()
        except GeneratorExit:
            raise
        except BaseException as error:  # Whatever it is, the members decide who gets it.
            self._error = error
            self.claim.abandon(Reason.CALL_FAILED)
        self._is_over = True
        self._notify()

    def _change(self) -> asyncio.Future[None]:
        waiter = asyncio.get_running_loop().create_future()
        self._waiters.append(waiter)
        return waiter

    def _notify(self) -> None:
        for waiter in self._waiters:
            if not waiter.done():
                waiter.set_result(None)
        self._waiters.clear()

    async def _leave(self) -> None:
        self._members -= 1
        if self._members:
            return
        self.claim.abandon(Reason.ABANDONED)
        if self._task is not None and self._task.cancel():
            await asyncio.wait([self._task])


class CallFlight(Flight):
    """A buffered call."""

    _result: Any = None

    async def lead(self, live: Callable[[], Awaitable[Any]]) -> Any:
        async def work() -> None:
            self._result = await live()
            await self.claim.commit(self._result)

        self._launch(work)
        await self.wait()
        if self._error is not None:
            raise self._error
        return self._result


class _Link:
    """An item of a stream. Readers hold their own place, so what all have passed can be freed."""

    __slots__ = ("item", "next", "snapshot")

    def __init__(self, item: Any = None, snapshot: Any = None) -> None:
        self.item = item
        self.snapshot = snapshot
        self.next: _Link | None = None


class StreamFlight(Flight):
    """A streamed call.

    The upstream is read on demand. Waking a task costs more than all else that we do to a chunk,
    so when chunks are already waiting, each demand is for as many again as have been read.

    The answer is committed by the first reader to reach the end, just before it is given the
    terminal item: clients stop reading there, and an abandoned stream must not be stored.
    """

    def __init__(
        self,
        claim: Claim,
        shape: Hashable | None,
        recorder: Recorder,
        *,
        reads_ahead: bool,
        finishes: bool,
    ) -> None:
        """With `finishes`, a stream that its last reader closes is still read, and stored."""
        super().__init__(claim, shape)
        self._finishes = finishes
        self._recorder = recorder
        self._read_ahead = _MAX_READ_AHEAD if reads_ahead else 0
        self._first: _Link | None = _Link()
        self._terminal: _Link | None = None
        self._pulled = 0
        self._wanted = 1
        self._demand: asyncio.Future[None] | None = None

    def lead(self, source: Callable[[], AsyncGenerator[Any]]) -> AsyncGenerator[Any]:
        return self._read(source)

    def follow(self) -> AsyncGenerator[Any]:
        """Every item from the first, or none if the call fails before it has any content."""
        return self._read(None)

    async def wait(self) -> None:
        try:
            async with aclosing(self._read(None, skim=True)) as items:
                async for _ in items:
                    pass
        except Exception as error:
            if error is not self._error:
                raise

    async def _read(
        self, source: Callable[[], AsyncGenerator[Any]] | None, *, skim: bool = False
    ) -> AsyncGenerator[Any]:
        link, recorder = self._first, self._recorder
        if link is None:
            return
        self._members += 1
        try:
            if source is not None:
                self._launch(lambda: self._pump(source()))
            elif not await self._starts_well():
                return
            while True:
                if link.next is None:
                    if self._is_over:
                        break
                    await self._more()
                    continue
                link = link.next
                if link is self._terminal:
                    await self.claim.commit(recorder)
                if source is not None:
                    item, link.item = link.item, None
                    yield item
                elif not skim:
                    yield recorder.reopen(link.snapshot)
                elif link is self._terminal or recorder.trouble:
                    return
            if self._error is not None:
                raise self._error
            await self.claim.commit(recorder)
        except asyncio.CancelledError:
            self._suspect()
            raise
        except GeneratorExit:
            if source is not None:
                self.claim.unlist()  # The first caller may now close the client that it lent.
            if self._finishes and self._members == 1 and await self._read_on(FINISH_SECONDS):
                await self.claim.commit(recorder)
            raise
        finally:
            await self._leave()

    async def _read_on(self, seconds: float) -> bool:
        """Reads for nobody, and says whether that reached a clean end."""
        recorder = self._recorder
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while not (recorder.has_ended or recorder.trouble or self._is_over):
                    await self._more()
                return self._error is None
        return False

    async def _starts_well(self) -> bool:
        recorder = self._recorder
        if self._demand is not None and not self._demand.done():
            # Nobody is reading. If the first caller has closed its client, that shows at once.
            await self._read_on(_TRIAL_SECONDS)
        while not (recorder.has_content or recorder.has_failed or self._is_over):
            await self._more()
        return not recorder.has_failed and self._error is None

    def _more(self) -> asyncio.Future[None]:
        self._wanted = self._pulled + max(1, min(self._pulled, self._read_ahead))
        if self._demand is not None and not self._demand.done():
            self._demand.set_result(None)
        return self._change()

    async def _pump(self, source: AsyncGenerator[Any]) -> None:
        recorder, last = self._recorder, self._first
        assert last is not None
        async with aclosing(source):
            async for item in source:
                last.next = last = _Link(*recorder.keep(item))
                if recorder.trouble:
                    self._first = None
                    self.claim.abandon(recorder.trouble)
                elif recorder.has_ended and self._terminal is None:
                    self._terminal = last
                if self._waiters:
                    self._notify()
                self._pulled += 1
                if self._pulled >= self._wanted:
                    self._demand = asyncio.get_running_loop().create_future()
                    await self._demand


class Flights:
    """The flights that can still be joined."""

    def __init__(self) -> None:
        self._by_key: dict[str, list[Flight]] = {}

    def __len__(self) -> int:
        return sum(map(len, self._by_key.values()))

    def add(self, flight: Flight) -> None:
        self._by_key.setdefault(flight.claim.key, []).append(flight)

    def remove(self, flight: Flight) -> None:
        flights = self._by_key[flight.claim.key]
        flights.remove(flight)
        if not flights:
            del self._by_key[flight.claim.key]

    def supersede(self, key: str) -> None:
        for flight in [*self._by_key.get(key, ())]:
            flight.claim.supersede()

    def under(self, key: str) -> list[Flight]:
        """A provider function that repeats its own request must not wait for itself."""
        flights = self._by_key.get(key)
        return flights if flights and key not in _INSIDE.get() else []
