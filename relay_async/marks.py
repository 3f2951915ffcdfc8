"""Marks: the events that a runtime emits, and their delivery to subscribers."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Generator, Mapping
from dataclasses import dataclass
from inspect import isawaitable, iscoroutine
from typing import Any

from relay_async.log import log_fault
from relay_async.stats import Stats

_MAX_QUEUED = 10_000


@dataclass(frozen=True, slots=True)
class Mark:
    """One event. It holds no prompt, answer or credential."""

    name: str
    data: Mapping[str, Any]
    attributes: Mapping[str, Any]

    @classmethod
    def of(cls, name: str, data: Mapping[str, Any], **attributes: Any) -> "Mark":
        """Prefixes the attributes, and leaves out all that is `None`."""
        return cls(
            name,
            {k: v for k, v in data.items() if v is not None},
            {f"nemo_relay.{name}.{k}": v for k, v in attributes.items() if v is not None},
        )

    @property
    def status(self) -> str | None:
        return self.data.get("status")

    @property
    def reason(self) -> str | None:
        return self.data.get("reason")

    def to_dict(self) -> dict[str, Any]:
        return {"name": self.name, "data": dict(self.data), "attributes": dict(self.attributes)}


Subscriber = Callable[[Mark], object]
Sanitizer = Callable[[Mark], Mark | None]


class Marks:
    """Delivers marks, and keeps the counters. Emitters skip the work while nobody subscribes."""

    def __init__(self) -> None:
        self.stats = Stats()
        self.subscribers: list[Subscriber] = []
        self.sanitizers: list[Sanitizer] = []
        self._queue: asyncio.Queue[Awaitable[object]] = asyncio.Queue(_MAX_QUEUED)
        self._has_warned = False

    def emit(self, mark: Mark) -> None:
        if (clean := self._sanitize(mark)) is None:
            return
        for subscriber in tuple(self.subscribers):
            try:
                result = subscriber(clean)
            except Exception as error:
                self._failed("A subscriber", error)
            else:
                if result is not None and isawaitable(result):
                    self._enqueue(result)

    async def deliver(self) -> None:
        """Awaits the async subscribers, one mark at a time, until cancelled."""
        while True:
            await self._await(await self._queue.get())

    async def drain(self) -> None:
        while not self._queue.empty():
            await self._await(self._queue.get_nowait())

    def reset(self) -> None:
        """Drops what is queued, and lets go of the event loop."""
        while not self._queue.empty():
            self._drop(self._queue.get_nowait())
            self._queue.task_done()
        self._queue = asyncio.Queue(_MAX_QUEUED)

    def idle(self) -> Awaitable[None]:
        return _Idle(self._queue)

    def _sanitize(self, mark: Mark | None) -> Mark | None:
        try:
            for sanitize in self.sanitizers:
                mark = mark and sanitize(mark)
        except Exception as error:
            self._failed("A sanitizer", error)
            return None  # It may have been about to hide something.
        return mark

    def _enqueue(self, delivery: Awaitable[object]) -> None:
        if self._queue.full():
            self._drop(delivery)
        else:
            self._queue.put_nowait(delivery)

    def _drop(self, delivery: Awaitable[object]) -> None:
        self.stats.marks_dropped += 1
        if iscoroutine(delivery):
            delivery.close()

    async def _await(self, delivery: Awaitable[object]) -> None:
        try:
            await delivery
        except Exception as error:
            self._failed("A subscriber", error)
        except asyncio.CancelledError as error:
            if (task := asyncio.current_task()) is None or task.cancelling():
                raise
            self._failed("A subscriber", error)  # It was something that the subscriber awaited.
        finally:
            self._queue.task_done()

    def _failed(self, what: str, error: BaseException) -> None:
        log_fault(what, error, logging.DEBUG if self._has_warned else logging.WARNING)
        self._has_warned = True


class _Idle:
    """Awaitable but not a coroutine, so that dropping it gives no warning."""

    def __init__(self, queue: asyncio.Queue[Any]) -> None:
        self._queue = queue

    def __await__(self) -> Generator[Any, None, None]:
        return self._queue.join().__await__()
