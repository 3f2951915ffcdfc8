"""Gathers concurrent reads into batches.

A read that finds nothing in flight goes out on the loop's next turn, with any that were asked for
in this one. Later reads wait for that batch to return and go together. They stop waiting if it is
slow, so a dead socket holds up only the reads that were sent on it.
"""

import asyncio

from relay_async.backends.redis_routing import Router
from relay_async.errors import StoreError

_Reads = list[tuple[bytes, asyncio.Future[bytes | None]]]

# The wait grows with each unanswered batch, so that a frozen server is not flooded.
_PATIENCE_SECONDS = 0.05
_MAX_PATIENCE_SECONDS = 0.25


class ReadBatcher:
    def __init__(self, router: Router) -> None:
        self._router = router
        self._loop = router.loop
        self._gathering: _Reads | None = None
        self._timer: asyncio.TimerHandle | None = None  # Set while `_gathering` has no task.
        self._in_flight: dict[asyncio.Task[None], _Reads] = {}
        self._sent_at = 0.0

    def get(self, key: bytes) -> asyncio.Future[bytes | None]:
        future = self._loop.create_future()
        if self._gathering is not None:
            self._gathering.append((key, future))
            return future
        self._gathering = reads = [(key, future)]
        if self._in_flight:
            patience = min(_PATIENCE_SECONDS * len(self._in_flight), _MAX_PATIENCE_SECONDS)
            self._timer = self._loop.call_at(self._sent_at + patience, self._send, reads)
        else:
            self._send(reads)
        return future

    def close(self) -> None:
        """Fails the reads that have not been sent."""
        if self._timer is not None and self._gathering is not None:
            self._timer.cancel()
            _fail(self._gathering, StoreError("the Redis backend was closed"))
            self._timer = self._gathering = None

    def _send(self, reads: _Reads) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None
        self._sent_at = self._loop.time()
        task = self._router.spawn(self._fetch(reads))
        self._in_flight[task] = reads
        task.add_done_callback(self._finished)

    async def _fetch(self, reads: _Reads) -> None:
        self._gathering = None
        wanted = [read for read in reads if not read[1].done()]
        if not wanted:
            return
        try:
            values = await self._router.read([key for key, _ in wanted])
            for (_, future), value in zip(wanted, values, strict=True):
                if not future.done():
                    future.set_result(value)
        except Exception as error:
            _fail(wanted, error)

    def _finished(self, task: asyncio.Task[None]) -> None:
        reads = self._in_flight.pop(task)
        if task.cancelled():  # Perhaps before it began, so `_fetch` cannot do this.
            if self._gathering is reads:
                self._gathering = None
            _fail(reads, StoreError("the Redis read was interrupted"))
        if self._timer is not None and self._gathering is not None:
            if all(future.done() for _, future in self._gathering):
                self.close()  # The loop may be ending, and would not wait for a new task.
            else:
                self._send(self._gathering)


def _fail(reads: _Reads, error: Exception) -> None:
    for _, future in reads:
        if not future.done():
            future.set_exception(error)
            future.exception()  # A caller that is cancelled first must not leave a log line.
