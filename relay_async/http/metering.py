"""Finds the usage in a response's bytes."""

import re

from relay_async.cache.entry import MAX_ANSWER_BYTES
from relay_async.cache.exact_json import parse
from relay_async.http.messages import Head, json_object
from relay_async.reasons import Declined
from relay_codecs.metering import Meter
from relay_codecs.sse import Event, SSEParser

_BATCH_BYTES = 16 * 1024
_REPORTS_USAGE = re.compile(rb'usage\w*"\s*:\s*\{')


class WireMeter:
    """Nobody needs the usage before the end, so events are read in batches, which costs less."""

    def __init__(self, head: Head) -> None:
        self._meter = Meter()
        self._parser = SSEParser() if head.is_event_stream() else None
        self._unread = bytearray()
        self._room = MAX_ANSWER_BYTES if head.status == 200 else 0

    def feed(self, data: bytes) -> None:
        self._room -= len(data)
        if self._room < 0:
            self._unread.clear()
            return
        self._unread += data
        if self._parser is not None and len(self._unread) > _BATCH_BYTES:
            self._read(self._parser.feed(bytes(self._unread)))
            self._unread.clear()

    def result(self) -> Meter:
        if self._parser is not None:
            self._read(self._parser.feed(bytes(self._unread)) + self._parser.close())
            return self._meter
        try:
            content = parse(bytes(self._unread))
        except Declined:
            return self._meter
        return Meter.of_chunks(content) if type(content) is list else Meter.of(content)

    def _read(self, events: list[Event]) -> None:
        for _, data in events:
            if _REPORTS_USAGE.search(data):
                self._meter.feed(json_object(data))
