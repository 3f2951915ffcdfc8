"""Keeps a live HTTP response while its bytes pass through."""

from typing import Any

from relay_async.cache.entry import MAX_ANSWER_BYTES
from relay_async.cache.exact_json import dump, parse
from relay_async.cache.plan import reason_for
from relay_async.cache.recorder import ChunkRecorder
from relay_async.http.messages import Head
from relay_async.reasons import Declined, Reason
from relay_codecs.codec import Codec, Flaw
from relay_codecs.sse import DONE, Event, SSEParser

_PASSING_FAILURES = frozenset({401, 403, 408, 429})
_TAIL_BYTES = 32


class WireRecorder(ChunkRecorder):
    """Events become chunks as they arrive. Any other body is kept whole, and judged at its end."""

    def __init__(self, expected: Codec | None, *, reads_events: bool, is_recording: bool) -> None:
        super().__init__(expected, keeps_failures=is_recording)
        self.head = Head(0, [])
        self.body = bytearray()
        self._parser = SSEParser() if reads_events else None
        self._received = 0

    def keep(self, item: Any) -> tuple[Any, Any]:
        try:
            if isinstance(item, Head):
                self._take_head(item)
                return item, self.head
            if not (self.has_ended or self.trouble):
                self._take_bytes(item)
        except Exception as error:
            self.give_up(reason_for(error))
        return item, item

    def reopen(self, snapshot: Any) -> Any:
        if isinstance(snapshot, Head):
            return Head(snapshot.status, snapshot.headers.copy())
        return snapshot

    def give_up(self, reason: str) -> None:
        super().give_up(reason)
        if self.trouble:
            self.body.clear()

    def finish_chunks(self) -> None:
        """Takes what the end of the body completes. Raises `Declined` if it is no good."""
        if self._parser is None:
            chunks = parse(bytes(self.body))
            if type(chunks) is not list:
                raise Declined(Flaw.MALFORMED)
            for chunk in chunks:
                self.add(dump(chunk), chunk)
        elif not self.has_ended:
            self._take_events(self._parser, self._parser.close())
            self.lacks_end_marker = not self.has_ended and bool(
                self.codec and self.codec.end_marker
            )
        if self.trouble:
            raise Declined(self.trouble)

    def _take_head(self, head: Head) -> None:
        # All other headers are about the first caller: its cookies, its limits, its request ID.
        content_type = head.header("content-type")
        self.head = Head(head.status, [("content-type", content_type)] if content_type else [])
        if head.status == 200:
            return
        self._parser, self.has_failed = None, True
        is_lasting = head.status // 100 in (2, 4) and head.status not in _PASSING_FAILURES
        if not (self._keeps_failures and is_lasting):
            self.give_up(Reason.HTTP_STATUS)

    def _take_bytes(self, data: bytes) -> None:
        self._received += len(data)
        if self._received > MAX_ANSWER_BYTES:
            self.give_up(Reason.TOO_LARGE)
        elif self._parser is not None:
            self._take_events(self._parser, self._parser.feed(data))
        else:
            self.body += data
            # Clients stop reading at this marker, on endpoints that we have no codec for too.
            tail = self.body[-_TAIL_BYTES:]
            self.has_ended = tail.rstrip().endswith(b"data: " + DONE) and tail.count(b"\n", -3) > 1

    def _take_events(self, parser: SSEParser, events: list[Event]) -> None:
        if parser.stray:
            self.give_up(Flaw.MALFORMED)
        for name, data in events:
            if name == "error":
                self.give_up(Flaw.PROVIDER_ERROR)
            elif data.rstrip() == DONE:
                self.has_ended |= bool(self.codec and self.codec.end_marker)
            elif data.strip():
                self.add(data, parse(data, exact=True))
