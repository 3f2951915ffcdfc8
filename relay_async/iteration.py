"""Streams as callers give them to us, and as we give them back."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable
from inspect import isawaitable
from typing import Any, Self

from relay_codecs.metering import Meter
from relay_codecs.usage import Usage


def chunks_from(open_stream: Callable[..., Any], *args: Any) -> AsyncGenerator[Any]:
    """Iterates over what a sync or async function returns, and closes it afterwards."""
    source = open_stream(*args)
    return source if isinstance(source, AsyncGenerator) else _adapted(source)


async def _adapted(source: Any) -> AsyncGenerator[Any]:
    if isawaitable(source):
        source = await source
    try:
        if hasattr(source, "__aiter__"):
            async for chunk in source:
                yield chunk
        else:
            for chunk in source:
                yield chunk
                await asyncio.sleep(0)  # Lets a reader have this chunk before we block again.
    finally:
        close = getattr(source, "aclose", None) or getattr(source, "close", None)
        if close is not None and isawaitable(closing := close()):
            await closing


class LLMStream:
    """The chunks of one call, live or replayed. Nothing happens until the first is asked for."""

    __slots__ = ("_chunks", "_meter", "_open", "_prepare")

    def __init__(
        self,
        open_chunks: Callable[[], AsyncGenerator[Any]],
        prepare: Callable[[], Awaitable[None]] | None = None,
    ) -> None:
        self._open: Callable[[], AsyncGenerator[Any]] | None = open_chunks
        self._prepare = prepare
        self._chunks: AsyncGenerator[Any] | None = None
        self._meter = Meter()

    @property
    def usage(self) -> Usage | None:
        """The usage that the chunks so far have reported."""
        return self._meter.usage

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> dict[str, Any]:
        if self._chunks is None:
            if self._prepare is not None:
                await self._prepare()
            if self._open is None:
                raise StopAsyncIteration
            self._chunks = self._open()
        chunk: dict[str, Any] = await self._chunks.__anext__()
        self._meter.feed(chunk)
        return chunk

    async def aclose(self) -> None:
        """Stops reading. The upstream closes unless another caller is following it."""
        self._open = None
        if self._chunks is not None:
            await self._chunks.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()
