"""The timed loops. Every call is verified, and building and verifying it are not timed."""

import asyncio
import tracemalloc
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass
from itertools import count
from time import perf_counter
from typing import Any

from benchmarks.contenders.base import Contender
from benchmarks.jobs import Case, Job, Samples, fresh, templates, verify

_WARM_UPS = 2
_MIN_CALLS = 3
_CALLERS = 64
_CALLS_PER_CALLER = 10
_UNSEEN_BYTES_PER_SECOND = 30_000_000
_UNSEEN_CALLS_PER_SECOND = 1000


@dataclass(frozen=True)
class Timing:
    """Microseconds from the start of a call."""

    first_chunk: float
    returned: float
    settled: float


class Bench:
    """Each public method that returns `Samples` is a measure that a row can name."""

    def __init__(self, contender: Contender, job: Job) -> None:
        self._contender = contender
        self._job = job
        self._templates = templates(job.workload)
        self._serial = job.first_serial

    async def hit(self) -> Samples:
        await self._store(case := self._case())
        timings = [await self._time(self._case(), live=False) for _ in self._turns()]
        returned = [timing.returned for timing in timings]
        if not case.chunks:
            return _warm({"": returned})
        return _warm({"first": [timing.first_chunk for timing in timings], "last": returned})

    async def hit_beside_bare(self) -> Samples:
        await self._store(self._case())
        samples: Samples = {"": [], "sdk-alone": []}
        for _ in self._turns():
            samples[""].append((await self._time(self._case(), live=False)).returned)
            samples["sdk-alone"].append(await self._time_bare(self._case()))
        return _warm(samples)

    async def recorded(self) -> Samples:
        """Hits on those of the recordings that the contender caches."""
        cached = [each for each in self._templates if await self._is_cached(fresh(each, 0))]
        verify(cached, "it caches none of them")
        times = [
            (await self._time(fresh(template, 0), live=False)).returned
            for _ in self._turns()
            for template in cached
        ]
        return _warm({"": times}) | {"percent-cached": [100 * len(cached) / len(self._templates)]}

    async def fill(self) -> Samples:
        """Writes what `unseen` reads, in another process."""
        for case in self._unseen_cases():
            await self._time(case, live=True)
        await self._store(self._next_case())  # Gives a last deferred write its time.
        return {}

    async def unseen(self) -> Samples:
        timings = [await self._time(case, live=False) for case in self._unseen_cases()]
        return _warm({"": [timing.returned for timing in timings]})

    async def miss(self) -> Samples:
        """What the cache adds to a live call, or to each chunk of one."""
        samples = await self._added()
        verify(await self._is_cached(self._case(), stored=True), "the misses were not stored")
        return samples

    async def miss_yielding(self) -> Samples:
        self._contender.yields_between_chunks = True
        return await self.miss()

    async def bypass(self) -> Samples:
        added = (await self._added())["caller"]
        await self._time(self._case(), live=True)
        return {"": added}

    async def miss_whole(self) -> Samples:
        """The time and the peak of Python's memory for a live call and its write."""
        timings = [await self._time(self._next_case(), live=True) for _ in self._turns()]
        case = self._next_case()
        tracemalloc.start()
        try:
            await self._contender.call(case)
            await self._contender.settle()
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
        return _warm({"time": [timing.settled for timing in timings]}) | {"peak-kB": [peak / 1000]}

    async def callers(self) -> Samples:
        """Hits from many callers at once, each with a key of its own."""
        serials = range(self._serial, self._serial + _CALLERS)
        await asyncio.gather(*(self._store(self._case(serial)) for serial in serials))
        rates = []
        done: list[tuple[Case, Any]] = []

        async def caller(cases: list[Case]) -> None:
            for case in cases:
                done.append((case, await self._contender.call(case)))

        for _ in self._turns():
            work = [[self._case(serial) for _ in range(_CALLS_PER_CALLER)] for serial in serials]
            await self._contender.rest()
            calls, start = self._contender.provider_calls, perf_counter()
            await asyncio.gather(*map(caller, work))
            rates.append(len(done) / (perf_counter() - start))
            self._verify(done, calls, live=False)
            done.clear()
        return _warm({"per-second": rates})

    async def sequence(self, calls: int) -> float:
        """What the cache adds, in all, to that many misses in a row."""
        total = 0.0
        for _ in range(calls):
            total += (await self._time(self._next_case(), live=True)).returned
            total -= await self._time_bare(self._case())
        return total

    async def resumption(self, seconds: float) -> float:
        """The time until a new request is written and then hits."""
        start = perf_counter()
        while not await self._is_cached(self._next_case()):
            verify(perf_counter() < start + seconds, "caching did not resume")
        return (perf_counter() - start) * 1e6

    async def _added(self) -> Samples:
        samples: Samples = {"caller": [], "with-write": []}
        for _ in self._turns():
            timing = await self._time(case := self._next_case(), live=True)
            bare, parts = await self._time_bare(self._case()), len(case.chunks) or 1
            samples["caller"].append((timing.returned - bare) / parts)
            samples["with-write"].append((timing.settled - bare) / parts)
        return _warm(samples)

    async def _time(self, case: Case, *, live: bool) -> Timing:
        calls = self._contender.provider_calls
        result, timing = await self._clock(self._contender.call, case, settles=live)
        self._verify([(case, result)], calls, live=live)
        return timing

    async def _time_bare(self, case: Case) -> float:
        return (await self._clock(self._contender.bare, case, settles=False))[1].returned

    async def _clock(
        self, call: Callable[[Case], Awaitable[Any]], case: Case, *, settles: bool
    ) -> tuple[Any, Timing]:
        await self._contender.rest()
        start = perf_counter()
        result = await call(case)
        returned = perf_counter()
        if settles:
            await self._contender.settle()
        moments = self._contender.first_chunk_at, returned, perf_counter()
        return result, Timing(*((moment - start) * 1e6 for moment in moments))

    def _verify(self, done: list[tuple[Case, Any]], calls_before: int, *, live: bool) -> None:
        calls = self._contender.provider_calls - calls_before
        verify(calls == live, f"{calls} provider calls in place of {live:d}")
        verify(all(self._contender.is_right(*pair) for pair in done), "a wrong answer")

    async def _store(self, case: Case) -> None:
        verify(await self._is_cached(case), "the answer was not cached")

    async def _is_cached(self, case: Case, *, stored: bool = False) -> bool:
        if not stored:
            await self._contender.call(case)
        for pause in (0.002, 0.05):  # A peer may still be writing.
            await self._contender.settle()
            await asyncio.sleep(pause)
            calls = self._contender.provider_calls
            await self._contender.call(case)
            if calls == self._contender.provider_calls:
                return True
        return False

    def _turns(self) -> Iterator[None]:
        deadline = perf_counter() + self._job.seconds
        for turn in count():
            if turn >= _WARM_UPS + _MIN_CALLS and perf_counter() > deadline:
                return
            yield

    def _case(self, serial: int | None = None) -> Case:
        """By default, the latest request once more."""
        return fresh(self._templates[0], self._serial if serial is None else serial)

    def _next_case(self) -> Case:
        self._serial += 1
        return self._case()

    def _unseen_cases(self) -> Iterator[Case]:
        rate = min(_UNSEEN_CALLS_PER_SECOND, _UNSEEN_BYTES_PER_SECOND / len(self._templates[0]))
        for _ in range(_WARM_UPS + max(_MIN_CALLS, int(rate * self._job.seconds))):
            yield self._next_case()


def _warm(samples: Samples) -> Samples:
    """Drops the first fifth of the calls."""
    return {name: values[max(_WARM_UPS, len(values) // 5) :] for name, values in samples.items()}
