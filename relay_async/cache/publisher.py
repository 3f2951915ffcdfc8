"""Write-behind: answers wait here, visible to look-ups, until one task has stored them."""

import asyncio
from itertools import islice

from relay_async import prices
from relay_async.backends.protocol import Write
from relay_async.cache.entry import Entry
from relay_async.cache.outline import make_outline
from relay_async.cache.plan import Plan
from relay_async.cache.store import Store
from relay_async.errors import StoreError
from relay_async.log import log_fault, logger
from relay_async.stats import Stats

_BATCH_ENTRIES = 64
_BATCH_BYTES = 2**20
_DRAFT_OVERHEAD_BYTES = 1024
# A write waits this long, so that its caller goes first and others can join its batch.
_GATHER_SECONDS = 0.002


class Draft:
    """An entry whose slower facts, such as its cost, are worked out when first needed."""

    __slots__ = ("_entry", "_is_complete", "_plan", "_request", "key", "number", "size")

    def __init__(self, plan: Plan, entry: Entry, request: bytes) -> None:
        self._plan = plan
        self._entry = entry
        self._request = request
        self._is_complete = False
        self.key = plan.key
        self.number = 0
        self.size = len(entry.body) + len(request) + _DRAFT_OVERHEAD_BYTES

    async def entry(self) -> Entry:
        if not self._is_complete and self._plan.surface == "llm":
            await prices.loaded()
        if not self._is_complete:
            self._is_complete = True
            self._plan.complete(self._entry)
        return self._entry

    async def write(self, *, verbatim: bool) -> Write:
        entry = await self.entry()
        entry.outline = make_outline(self._plan.scope, self._request, verbatim=verbatim)
        return Write(entry.key, entry.encode(), entry.ttl_seconds)

    def forget_request(self) -> None:
        """Makes room at the cost of `explain`, which then cannot compare with this entry."""
        self.size -= len(self._request)
        self._request = b"{}"


class Publisher:
    def __init__(self, store: Store, stats: Stats, *, max_bytes: int, verbatim: bool) -> None:
        self.pending: dict[str, Draft] = {}
        self.withdrawn: set[str] = set()
        """Keys that were invalidated, and that the store may still hold."""
        self._store = store
        self._stats = stats
        self._max_bytes = max_bytes
        self._verbatim = verbatim
        self._bytes = 0
        self._submitted = 0
        self._has_work = asyncio.Event()
        self._progress = asyncio.Event()
        self._writing = asyncio.Lock()

    async def submit(self, draft: Draft) -> None:
        replaced = self.pending.get(draft.key)
        others = self._bytes - (replaced.size if replaced else 0)
        if others + draft.size > self._max_bytes and not self._verbatim:
            draft.forget_request()
        if others + draft.size > self._max_bytes:
            self.count_dropped(1, "the write queue is full")
            return
        self._submitted += 1
        draft.number = replaced.number if replaced else self._submitted
        self.pending[draft.key] = draft
        self._bytes = others + draft.size
        if len(self.pending) == 1:
            asyncio.get_running_loop().call_later(_GATHER_SECONDS, self._has_work.set)
        elif len(self.pending) >= _BATCH_ENTRIES or others > _BATCH_BYTES:
            self._has_work.set()
            await asyncio.sleep(0)  # A caller that never waits for anything would starve `run`.

    async def write_now(self, draft: Draft) -> None:
        """Stores one entry, or raises `StoreError`."""
        await self._store.put([await draft.write(verbatim=self._verbatim)])
        self.withdrawn.discard(draft.key)
        self._stats.writes += 1

    async def withdraw(self, key: str) -> bool:
        """Removes an entry, here and from the store, and says whether there was one."""
        was_pending = key in self.pending
        if was_pending:
            self._remove(self.pending[key])
        self.withdrawn.add(key)
        async with self._writing:  # A write that is under way must not land after the delete.
            was_stored = await self._store.delete(key)
        self.withdrawn.discard(key)
        return was_pending or was_stored

    async def flush(self) -> None:
        """Waits for the writes submitted so far, however many more arrive meanwhile."""
        last = self._submitted
        while self.pending and next(iter(self.pending.values())).number <= last:
            self._has_work.set()
            self._progress.clear()
            await self._progress.wait()

    async def run(self) -> None:
        while True:
            await self._has_work.wait()
            await self.drain()
            self._has_work.clear()

    async def drain(self) -> None:
        while self.pending:
            async with self._writing:
                await self._write_batch()
            if self.pending:
                await asyncio.sleep(0)

    def drop_all(self) -> None:
        if self.pending:
            self.count_dropped(len(self.pending), "the runtime stopped first")
        for draft in list(self.pending.values()):
            self._remove(draft)

    def count_dropped(self, count: int, why: object) -> None:
        self._stats.writes_dropped += count
        logger.debug("Dropped %d cache writes: %s", count, why)

    async def _write_batch(self) -> None:
        batch, size = [], 0
        for draft in islice(self.pending.values(), _BATCH_ENTRIES):
            batch.append(draft)
            if (size := size + draft.size) > _BATCH_BYTES:
                break
        try:
            if not self._store.is_worth_writing():
                raise StoreError("the store is failing")
            await self._store.put([await draft.write(verbatim=self._verbatim) for draft in batch])
        except StoreError as error:
            self.count_dropped(len(batch), error)
        except Exception as error:
            log_fault("Encoding an entry", error)
            self.count_dropped(len(batch), "an entry could not be encoded")
        else:
            self._stats.writes += len(batch)
            if self.withdrawn:
                self.withdrawn -= {draft.key for draft in batch if self._is_current(draft)}
        # Not reached when cancelled, so that the last drain writes the batch again.
        for draft in batch:
            if self._is_current(draft):
                self._remove(draft)

    def _is_current(self, draft: Draft) -> bool:
        return self.pending.get(draft.key) is draft

    def _remove(self, draft: Draft) -> None:
        del self.pending[draft.key]
        self._bytes -= draft.size
        self._progress.set()
