"""Finds the usage in a response's bytes."""

from relay_async.cache.entry import MAX_ANSWER_BYTES
from relay_async.cache.exact_json import parse
from relay_async.http.messages import Head, json_object
from relay_async.reasons import Declined
from relay_codecs.metering import Meter
from relay_codecs.sse import SSEParser


class WireMeter:
    def __init__(self, head: Head) -> None:
        self._meter = Meter()
        self._parser = SSEParser() if head.is_event_stream() else None
        self._body = bytearray()
        self._room = MAX_ANSWER_BYTES if head.status == 200 else 0

    def feed(self, data: bytes) -> None:
        self._room -= len(data)
        if self._room < 0:
            self._body.clear()
        elif self._parser is None:
            self._body += data
        else:
            for event in self._parser.feed(data):
                if b"sage" in event.data:  # As in `usage` and `usageMetadata`.
                    self._meter.feed(json_object(event.data))

    def result(self) -> Meter:
        if self._parser is not None:
            self.feed(b"\n\n")
            return self._meter
        try:
            content = parse(bytes(self._body))
        except Declined:
            return self._meter
        return Meter.of_chunks(content) if type(content) is list else Meter.of(content)
