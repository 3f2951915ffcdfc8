"""A million mixed calls, with cancellations, abandoned streams and a Redis that comes and goes.

Every answer is checked against its request. The seed fixes the calls, but not their interleaving.
"""

import argparse
import asyncio
import gc
import logging
import sys
from collections import Counter
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from functools import partial
from itertools import cycle
from random import Random
from time import monotonic
from typing import Any

import httpx2
import orjson
import psutil

from benchmarks.contenders.base import text_in
from benchmarks.jobs import Json
from relay_async import AdaptiveRuntime, LLMRequest, options
from tests.providers import (
    NAMES,
    SURFACES,
    answer_with,
    body,
    chunks_with,
    config,
    path_and_body,
    text_of,
)
from tests.redis_servers import RedisServer
from tests.streams.oracle import chunks_in
from tests.upstream import events

_CALLERS = 32
_OUTAGES = 10
_MEMORY_SAMPLES = 10
_FLAT_BYTES = 8 * 2**20
_CUT_AFTER_CHUNKS = 3


class ProviderError(Exception):
    """Raised on purpose. A caller gets it from its own call, or from a stream that it follows."""


@dataclass(frozen=True)
class Question:
    surface: str
    prompt: str
    partition: str
    fault: str | None
    """What the provider does if this caller's call is the live one."""
    pauses: int

    @property
    def answer(self) -> str:
        return f"{self.surface} to {self.partition} about {self.prompt}"


@dataclass
class Findings:
    counts: Counter[str] = field(default_factory=Counter)
    memory: list[int] = field(default_factory=list)

    def faults(self) -> list[str]:
        names = ("wrong answers", "failed calls", "leaked tasks", "leaked files", "leaked flights")
        found = [f"{self.counts[name]} {name}" for name in names if self.counts[name]]
        settled = self.memory[len(self.memory) // 3 :]
        if max(settled) - settled[0] > _FLAT_BYTES:
            found.append("memory kept growing")
        return found


class Soak:
    def __init__(self, runtime: AdaptiveRuntime, redis: RedisServer, calls: int, seed: int) -> None:
        self.findings = Findings()
        self._runtime = runtime
        self._redis = redis
        self._calls = calls
        self._made = 0
        self._random = Random(seed)

    async def run(self) -> None:
        await asyncio.gather(self._disturb_redis(), *(self._caller() for _ in range(_CALLERS)))

    async def _caller(self) -> None:
        counts = self.findings.counts
        while self._made < self._calls:
            self._made += 1
            if self._made % (self._calls // _MEMORY_SAMPLES) == 0:
                gc.collect()
                self.findings.memory.append(psutil.Process().memory_info().rss)
            counts[await self._call()] += 1

    async def _call(self) -> str:
        random, question = self._random, self._question()
        kinds = self._buffered, self._streamed, self._abandoned, self._tool, self._http
        [kind] = random.choices(kinds, [35, 30, 5, 15, 15])
        cancels_after = random.randrange(12) if random.random() < 0.05 else None
        with options(partition=question.partition, refresh=random.random() < 0.01):
            call = asyncio.create_task(kind(question))
        if cancels_after is not None:
            await _pause(cancels_after)
            call.cancel()
        try:
            text = await call
        except asyncio.CancelledError:
            return "failed calls" if cancels_after is None else "cancelled"
        except ProviderError:
            return "provider errors"
        except Exception:
            logging.exception("A call failed")
            return "failed calls"
        if text is None:
            return "abandoned"
        return "right answers" if text == question.answer else "wrong answers"

    def _question(self) -> Question:
        """Some are asked by many callers at once, some now and then, and some only once."""
        random = self._random
        prompts = f"now {self._made // 100}", f"old {random.randrange(500)}", f"new {self._made}"
        return Question(
            surface=random.choice(SURFACES),
            prompt=random.choices(prompts, [3, 6, 1])[0],
            partition=random.choice(["a", "b"]),
            fault=random.choices([None, "refuses", "breaks off"], [96, 2, 2])[0],
            pauses=random.randrange(4),
        )

    async def _buffered(self, question: Question) -> str:
        provider = partial(_answer, question)
        answer = await self._runtime.execute(NAMES[question.surface], _request(question), provider)
        text = text_of(question.surface, answer)
        answer.clear()  # Nobody else may be holding this object.
        return str(text)

    def _stream(self, question: Question) -> Any:
        provider = partial(_chunks, question)
        return self._runtime.stream(NAMES[question.surface], _request(question), provider)

    async def _streamed(self, question: Question) -> str:
        return "".join([text_in(chunk) async for chunk in self._stream(question)])

    async def _abandoned(self, question: Question) -> None:
        """Closes the stream, or just drops it."""
        await anext(stream := self._stream(question))
        if question.pauses % 2:
            await stream.aclose()

    async def _tool(self, question: Question) -> str:
        async def search(arguments: Json) -> str:
            await _start(question)
            return question.answer

        arguments = {"in": question.surface, "for": question.prompt}
        return str(await self._runtime.execute_tool("search", arguments, search))

    async def _http(self, question: Question) -> str:
        surface, streams = question.surface, bool(question.pauses % 2)

        async def pieces() -> AsyncIterator[bytes]:
            async for chunk in _chunks(question, None):
                yield events(surface, [chunk])[0]
            yield b"".join(events(surface, []))

        async def upstream(request: httpx2.Request) -> httpx2.Response:
            if not streams:
                return httpx2.Response(200, json=await _answer(question, None))
            headers = {"content-type": "text/event-stream"}
            return httpx2.Response(200, headers=headers, content=pieces())

        path, content = path_and_body(surface, stream=streams, prompt=question.prompt)
        transport = self._runtime.transport(httpx2.MockTransport(upstream))
        request = httpx2.Request("POST", f"http://127.0.0.1{path}", json=content)
        response = await transport.handle_async_request(request)
        try:
            data = await response.aread()
        finally:
            await response.aclose()
        if streams:
            return "".join(map(text_in, chunks_in(data)))
        return str(text_of(surface, orjson.loads(data)))

    async def _disturb_redis(self) -> None:
        redis, period = self._redis, self._calls // _OUTAGES
        outages = cycle([(redis.freeze, redis.thaw), (redis.kill, redis.start)])
        for number, (begin, end) in zip(range(_OUTAGES), outages, strict=False):
            for action, share in (begin, 0.3), (end, 0.5):
                while self._made < (number + share) * period:
                    await asyncio.sleep(0.01)
                await asyncio.to_thread(action)


def _request(question: Question) -> LLMRequest:
    return LLMRequest({}, body(question.surface, question.prompt))


async def _pause(turns: int) -> None:
    for _ in range(turns):
        await asyncio.sleep(0)


async def _start(question: Question) -> None:
    await _pause(question.pauses)
    if question.fault == "refuses":
        raise ProviderError


async def _answer(question: Question, request: object) -> Any:
    await _start(question)
    return answer_with(question.surface, question.answer)


async def _chunks(question: Question, request: object) -> AsyncIterator[Json]:
    await _start(question)
    for number, chunk in enumerate(chunks_with(question.surface, question.answer)):
        if number == _CUT_AFTER_CHUNKS and question.fault:
            raise ProviderError
        await _pause(question.pauses % 2)
        yield chunk


async def soak(redis: RedisServer, calls: int, seed: int) -> Findings:
    tools = {"enabled": True, "classes": {"reads": {"members": ["search"], "cacheable": True}}}
    backend = {"kind": "redis", "config": {"url": redis.url}}
    runtime = AdaptiveRuntime(config(backend=backend, tools=tools, ttl_seconds=30))
    tasks, files = len(asyncio.all_tasks()), psutil.Process().num_fds()
    async with runtime:
        await (work := Soak(runtime, redis, calls, seed)).run()
        gc.collect()
        await asyncio.sleep(0.1)  # Dropped streams close in tasks of the event loop's own.
        flights = len(runtime._core.engine.flights)
    stats = runtime.stats
    work.findings.counts.update(
        {
            "hits": stats.hits,
            "coalesced hits": stats.coalesced,
            "store errors": stats.store_errors,
            "leaked flights": flights,
            "leaked tasks": len(asyncio.all_tasks()) - tasks,
            "leaked files": max(0, psutil.Process().num_fds() - files),
            "wrong answers": 0,
            "failed calls": 0,
        }
    )
    return work.findings


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.soak", description=__doc__)
    parser.add_argument("--calls", type=int, default=1_000_000)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    logging.getLogger("relay_async").setLevel(logging.ERROR)  # Outages are caused on purpose.
    start = monotonic()
    with RedisServer() as redis:
        findings = asyncio.run(soak(redis, arguments.calls, arguments.seed))
    for name, number in sorted(findings.counts.items()):
        print(f"{name:<16}{number:>10,}")
    print("MiB after each tenth:", *(round(size / 2**20) for size in findings.memory))
    print(f"{', '.join(findings.faults()) or 'No fault'}, in {monotonic() - start:.0f} s")
    return bool(findings.faults())


if __name__ == "__main__":
    sys.exit(main())
