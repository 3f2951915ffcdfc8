"""relay-async alone: through a Redis outage, and replaying recordings."""

import asyncio
from pathlib import Path
from random import Random
from time import perf_counter

from benchmarks.contenders.ours import Async
from benchmarks.jobs import Job, Samples, fresh, templates, verify
from benchmarks.lab import Lab, program
from benchmarks.measures import Bench
from relay_async import LLMRequest
from tests.redis_servers import RedisServer

_CALLS_IN_OUTAGE = 200
_PATIENCE_SECONDS = 20
_REPLAY_STARTS = 10
_CALLS_PER_START = 10


def outage(lab: Lab, contender: str, job: Job) -> Samples:
    program("redis-server")
    with RedisServer() as redis:
        return asyncio.run(_outage(redis, job))


async def _outage(redis: RedisServer, job: Job) -> Samples:
    cache = _cache("redis", {"url": redis.url})
    bench = Bench(cache, job)
    if job.variant == "down-at-start":
        redis.kill()
    start = perf_counter()
    await cache.start()
    starting = (perf_counter() - start) * 1e6
    try:
        if redis.responsive:
            await bench.resumption(_PATIENCE_SECONDS)
            redis.freeze() if job.variant == "frozen" else redis.kill()
        lost = starting + await bench.sequence(_CALLS_IN_OUTAGE)
        verify(cache.runtime.stats.store_errors >= _CALLS_IN_OUTAGE, "Redis was not down")
        await asyncio.to_thread(redis.thaw if redis.frozen else redis.start)
        return {"lost": [lost], "resume": [await bench.resumption(_PATIENCE_SECONDS)]}
    finally:
        await cache.stop()


def replay(lab: Lab, contender: str, job: Job) -> Samples:
    """Start-up runs from making the runtime to the end of its first call."""
    folder, recordings = lab.folder / f"recordings-{job.variant}", int(job.variant)
    template = templates(job.workload)[0]
    if not folder.exists():
        asyncio.run(_record(folder, template, recordings))
    return asyncio.run(_replay(folder, template, recordings, Random(job.first_serial)))


async def _record(folder: Path, template: str, recordings: int) -> None:
    cache = _cache("directory", {"path": str(folder)}, mode="record")
    await cache.start()
    for serial in range(recordings):
        await cache.call(fresh(template, serial))
    await cache.settle()
    await cache.stop()


async def _replay(folder: Path, template: str, recordings: int, random: Random) -> Samples:
    samples: Samples = {"start-up": [], "call": [], "explain": []}
    for turn in range(_REPLAY_STARTS):
        cache = _cache("directory", {"path": str(folder)}, mode="replay")
        for number, serial in enumerate(random.sample(range(recordings), _CALLS_PER_START)):
            case = fresh(template, serial)
            start = perf_counter()
            if not number:
                await cache.start()
            result = await cache.call(case)
            samples["call" if number else "start-up"].append((perf_counter() - start) * 1e6)
            verify(cache.is_right(case, result) and not cache.provider_calls, "not replayed")
        if not turn:
            case.body["messages"][1]["content"] += " please"
            start = perf_counter()
            explanation = await cache.runtime.explain(case.provider, LLMRequest({}, case.body))
            samples["explain"].append((perf_counter() - start) * 1e6)
            verify(explanation.differences == ("messages[1].content",), "a wrong explanation")
        await cache.stop()
    return samples


def _cache(kind: str, options: dict[str, str], mode: str = "cache") -> Async:
    backend = {"kind": kind, "config": options}
    return Async({"response_cache": {"namespace": "scenario", "mode": mode, "backend": backend}})
