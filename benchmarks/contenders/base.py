"""A cache in front of an instant provider that counts its calls."""

import asyncio
from collections.abc import AsyncIterable, AsyncIterator
from functools import partial
from time import perf_counter
from typing import Any

from benchmarks.jobs import Case, Json


class Contender:
    def __init__(self, config: Json) -> None:
        self.config = config
        self.provider_calls = 0
        self.first_chunk_at = 0.0
        self.yields_between_chunks = False

    async def start(self) -> None:
        pass

    async def stop(self) -> None:
        pass

    async def settle(self) -> None:
        """Waits for the writes that calls have left to the background."""

    async def rest(self) -> None:
        """Lets all else that calls have left on the loop run, so that the next is not charged."""
        await asyncio.sleep(0)

    async def call(self, case: Case) -> Any:
        raise NotImplementedError

    async def bare(self, case: Case) -> Any:
        """The same call with no cache."""
        if case.chunks:
            return await self.drain(self.chunks(case, None))
        return await self.answer(case, None)

    def is_right(self, case: Case, result: Any) -> bool:
        if case.chunks:
            return "".join(map(text_in, result)) == case.text
        return bool(result == case.answer)

    def provider(self, case: Case) -> Any:
        return partial(self.chunks if case.chunks else self.answer, case)

    async def answer(self, case: Case, request: object) -> Any:
        self.provider_calls += 1
        return case.answer

    async def chunks(self, case: Case, request: object) -> AsyncIterator[Json]:
        self.provider_calls += 1
        for chunk in case.chunks:
            if self.yields_between_chunks:
                await asyncio.sleep(0)
            yield chunk

    async def drain(self, stream: AsyncIterable[Any]) -> list[Any]:
        chunks: list[Any] = []
        async for chunk in stream:
            if not chunks:
                self.first_chunk_at = perf_counter()
            chunks.append(chunk)
        return chunks


def text_in(chunk: Json) -> str:
    match chunk:
        case (
            {"choices": [{"delta": {"content": str(text)}}]}
            | {"type": "response.output_text.delta", "delta": str(text)}
            | {"delta": {"text": str(text)}}
            | {"candidates": [{"content": {"parts": [{"text": str(text)}]}}]}
        ):
            return text
    return ""
