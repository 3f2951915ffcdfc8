"""An LLM plan whose answers are HTTP responses."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import orjson

from relay_async.cache.entry import Entry
from relay_async.cache.exact_json import parse
from relay_async.cache.llm import LLMPlan
from relay_async.http.messages import EVENT_STREAM, JSON, Head
from relay_async.http.recorder import WireRecorder
from relay_async.reasons import Declined, Reason
from relay_codecs.codec import Codec
from relay_codecs.credentials import ACCOUNT_HEADERS, rejects_credential, trades_credentials
from relay_codecs.sse import encode_event
from relay_codecs.surfaces import CODECS

# A stand-in key such as "test" can be in any answer.
_SHORTEST_REAL_SECRET = 16


@dataclass(slots=True, eq=False)
class WirePlan(LLMPlan):
    needs_usage: ClassVar[bool] = True

    timeout_seconds: float | None = None
    credentials: Sequence[tuple[str, str]] = ()
    read_again: Callable[[], bytes] | None = None
    """Gives the canonical body, which a remembered reading does not hold."""

    def canonical_body(self) -> bytes:
        return self.read_again() if self.read_again else self.reading.canonical_body

    def secrets(self) -> list[str]:
        in_headers = [value for name, value in self.credentials if name not in ACCOUNT_HEADERS]
        return [*in_headers, *self.endpoint.secrets]

    def patience_seconds(self) -> float | None:
        return self.timeout_seconds

    def stream_shape(self) -> Hashable | None:
        if not self._has_events():
            return None
        return "http", self.timeout_seconds, LLMPlan.stream_shape(self)

    def recorder(self) -> WireRecorder:
        return WireRecorder(
            self.reading.codec, reads_events=self._has_events(), is_recording=self.is_recording
        )

    def serve(self, entry: Entry) -> list[Head | bytes]:
        if entry.form == "http":
            headers = [("content-type", entry.content_type)] if entry.content_type else []
            return [Head(entry.status, headers, entry.body)]
        if not self.streams and not self.must_echo(entry):
            self.check(entry)
            return [Head(200, [("content-type", JSON)], entry.body)]
        content = LLMPlan.serve(self, entry)
        if not self._has_events():
            return [Head(200, [("content-type", JSON)], orjson.dumps(content))]
        events = frames(CODECS[entry.surface or ""], content)
        if self.chars_per_second:
            return [Head(200, [("content-type", EVENT_STREAM)]), *events]
        return [Head(200, [("content-type", EVENT_STREAM)], b"".join(events))]

    def keep(self, result: Any) -> Entry:
        entry = self._keep_response(result)
        # A recording holds the request too, where a tool's output may have put the key.
        stored = entry.body + self.canonical_body() if self.is_recording else entry.body
        words = (word for secret in self.secrets() for word in secret.split())
        if any(len(word) >= _SHORTEST_REAL_SECRET and _occurs(word, stored) for word in words):
            raise Declined(Reason.HOLDS_CREDENTIAL)
        if not (self.endpoint.codec or self.endpoint.embeds) and trades_credentials(stored):
            raise Declined(Reason.HOLDS_CREDENTIAL)
        return entry

    def _keep_response(self, recorder: WireRecorder) -> Entry:
        head, body = recorder.head, bytes(recorder.body)
        if rejects_credential(head.status, body):
            raise Declined(Reason.HTTP_STATUS)
        if head.status != 200 or not (self.reading.codec or self.endpoint.embeds):
            if self.is_recording:
                content_type = head.header("content-type")
                return Entry(body, form="http", status=head.status, content_type=content_type)
        elif self.streams:
            recorder.finish_chunks()
            return LLMPlan.keep(self, recorder)
        return self.keep_answer(parse(body, exact=True), body)

    def _has_events(self) -> bool:
        codec = self.reading.codec
        return self.streams and codec is not None and self.endpoint.streams_events


def frames(codec: Codec, chunks: Iterable[Any]) -> list[bytes]:
    events = list(map(codec.frame, chunks))
    return [*events, encode_event(codec.end_marker)] if codec.end_marker else events


def _occurs(word: str, body: bytes) -> bool:
    return word.encode(errors="surrogateescape") in body
