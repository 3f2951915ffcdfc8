"""What an LLM call stores, and what it may be served."""

import math
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, ClassVar

import orjson

from relay_async import prices
from relay_async.cache.entry import Entry
from relay_async.cache.exact_json import dump
from relay_async.cache.key import Scope, digest
from relay_async.cache.plan import Plan
from relay_async.cache.recorder import ChunkRecorder
from relay_async.log import log_fault
from relay_async.reasons import Declined, Reason
from relay_async.urls import Endpoint
from relay_codecs.codec import Codec, Flaw, Json, Lossy, Unusable
from relay_codecs.embeddings import has_every_vector
from relay_codecs.metering import Meter
from relay_codecs.request import asks_stream
from relay_codecs.surfaces import CODECS, codec_for_answer, flaw_on_any_surface

_PACED_CHUNKS_PER_SECOND = 30
_SHORTEST_RANDOM_ID = 9


@dataclass(slots=True)
class Reading:
    """What a request's body says, without any part that its caller can still change."""

    codec: Codec | None
    digest: str
    canonical_body: bytes
    scope: Scope
    noise: Json
    """The fields left out of the key, some of which shape the delivery."""
    tool_ids: list[Any]
    choices: Any
    varies: bool

    def asks_stream(self, endpoint: Endpoint) -> bool:
        return endpoint.streams or asks_stream(self.noise)


@dataclass(slots=True, eq=False)
class LLMPlan(Plan):
    surface: ClassVar[str] = "llm"
    needs_usage: ClassVar[bool] = False
    """Whether a buffered caller counts on usage being there."""

    reading: Reading
    endpoint: Endpoint
    streams: bool
    is_recording: bool
    chars_per_second: float | None

    def canonical_body(self) -> bytes:
        return self.reading.canonical_body

    def stream_shape(self) -> Hashable | None:
        codec = self.reading.codec
        if not self.streams or codec is None:
            return None
        try:
            asks_usage = codec.asks_usage(self.reading.noise)
            return asks_usage, self._ids_digest(), self._echo_digest(codec)
        except Exception as error:
            log_fault("A codec", error)
            return object()

    def recorder(self) -> ChunkRecorder:
        return ChunkRecorder(self.reading.codec, keeps_failures=self.is_recording)

    # Serving

    def serve(self, entry: Entry) -> Any:
        """The answer or, for a stream, the list of its chunks."""
        self.check(entry)
        content = orjson.loads(entry.body)
        if entry.surface is None:
            return content
        codec = CODECS[entry.surface]
        if self.must_echo(entry):
            for part in content if entry.form == "chunks" else [content]:
                codec.echo(part, self.reading.noise)
        if not self.streams or entry.form == "chunks":
            return content
        asks = codec.asks_usage(self.reading.noise)
        # A server that reported usage unasked would do so for this caller too.
        usage = None if entry.usage == "unasked" and not asks else asks
        return codec.replay(content, usage, self._piece())

    def check(self, entry: Entry) -> None:
        """Raises `Declined` unless the entry is what this caller would have got live."""
        if entry.tool_ids is not None and entry.tool_ids != self._ids_digest():
            raise Declined(Reason.TOOL_IDS_DIFFER)
        if not self.streams:
            wants_usage, fits = self.needs_usage, entry.form == "answer"
        elif entry.surface is None:
            wants_usage, fits = False, False
        else:
            wants_usage = CODECS[entry.surface].asks_usage(self.reading.noise)
            # Verbatim chunks cannot drop a usage report that this caller did not ask for.
            verbatim_fits = wants_usage or entry.usage != "asked"
            fits = verbatim_fits if entry.form == "chunks" else entry.replayable
        if wants_usage and entry.usage == "missing":
            raise Declined(Reason.USAGE_MISSING)
        if not fits:
            raise Declined(Reason.REPLAY_LOSSY)

    def must_echo(self, entry: Entry) -> bool:
        if entry.echo is None or entry.surface is None:
            return False
        return entry.echo != self._echo_digest(CODECS[entry.surface])

    def pause_seconds(self) -> float:
        """The wait between the chunks of a replay."""
        return (self._piece() or 0) / self.chars_per_second if self.chars_per_second else 0.0

    def _piece(self) -> int | None:
        pace = self.chars_per_second
        return math.ceil(pace / _PACED_CHUNKS_PER_SECOND) if pace else None

    # Storing

    def keep(self, result: Any) -> Entry:
        if isinstance(result, ChunkRecorder):
            return self._keep_stream(result)
        return self.keep_answer(result, dump(result))

    def keep_answer(self, answer: Any, body: bytes) -> Entry:
        codec = codec_for_answer(answer)
        flaw = flaw_on_any_surface(answer) or (codec.flaw(answer) if codec else None)
        if flaw is None and codec is None:
            expected = self.reading.codec or self.endpoint.codec
            if expected or (self.endpoint.embeds and not has_every_vector(answer)):
                flaw = Flaw.MALFORMED
        # A recording also keeps a refusal or a queued job: the test is about what happened.
        if flaw and not (self.is_recording and flaw in (Flaw.STOP_REASON, Flaw.UNFINISHED)):
            raise Declined(flaw)
        return self._entry(body, codec)

    def _keep_stream(self, recorder: ChunkRecorder) -> Entry:
        if (codec := recorder.codec) is None:
            raise Declined(Flaw.UNFINISHED)
        try:
            aggregate = codec.assemble(recorder.chunks())
            if not recorder.has_ended:
                self._check_choices(codec, aggregate)
        except Unusable as unusable:
            if not (self.is_recording and unusable.flaw is Flaw.STOP_REASON):
                raise Declined(unusable.flaw) from None
        except Lossy:
            if self.reading.choices not in (None, 1):  # There is no aggregate to count them in.
                raise Declined(Reason.REPLAY_LOSSY) from None
        else:
            return self._streamed_entry(
                dump(aggregate), codec, recorder, Meter.of(aggregate, codec)
            )
        entry = self._streamed_entry(
            recorder.verbatim(), codec, recorder, Meter.of_chunks(recorder.chunks())
        )
        entry.form = "chunks"
        return entry

    def _check_choices(self, codec: Codec, aggregate: Json) -> None:
        """A stream can be cut after one choice has finished, and before the next has begun."""
        asked, field = self.reading.choices, codec.choices_field
        if field and type(asked) is int and len(aggregate[field]) < asked:
            raise Unusable(Flaw.UNFINISHED)

    def _streamed_entry(
        self, body: bytes, codec: Codec, recorder: ChunkRecorder, meter: Meter
    ) -> Entry:
        has_usage = meter.usage is not None
        # Usage comes last, so it vouches for the servers that never send their end marker.
        if recorder.lacks_end_marker and not has_usage:
            raise Declined(Flaw.UNFINISHED)
        entry = self._entry(body, codec)
        if not codec.asks_usage(self.reading.noise):
            entry.usage = "unasked" if has_usage else "missing"
        return entry

    def _entry(self, body: bytes, codec: Codec | None) -> Entry:
        if codec is None:
            return Entry(body)
        return Entry(body, surface=codec.surface, echo=self._echo_digest(codec))

    def complete(self, entry: Entry) -> None:
        if entry.form == "http":
            return
        # The careful values go in first, in case a codec fails.
        entry.replayable = False
        entry.tool_ids = self._ids_digest() if self.reading.tool_ids else None
        try:
            content = orjson.loads(entry.body)
            parts = content if entry.form == "chunks" else [content]
            codec = CODECS.get(entry.surface or "")
            meter = Meter.of_chunks(parts) if entry.form == "chunks" else Meter.of(content, codec)
            if (usage := meter.usage) is not None:
                entry.tokens = usage.total_tokens
                entry.cost_usd = prices.cost_usd(usage, meter.model, self.name, self.endpoint.host)
            entry.model = meter.model
            if entry.tool_ids and not self._depends_on_ids(entry, codec, parts):
                entry.tool_ids = None
            if codec is not None:
                entry.replayable = entry.form == "chunks" or codec.replays_exactly(content)
        except Exception as error:
            log_fault("A codec", error)

    def _depends_on_ids(self, entry: Entry, codec: Codec | None, parts: list[Any]) -> bool:
        """A signature may bind the request's tool-call IDs, and an answer may quote one."""
        if codec is not None and any(map(codec.is_signed, parts)):
            return True
        literals = (str(literal).encode() for literal in self.reading.tool_ids)
        return any(len(each) >= _SHORTEST_RANDOM_ID and each in entry.body for each in literals)

    def _ids_digest(self) -> str:
        return digest(repr(self.reading.tool_ids).encode())

    def _echo_digest(self, codec: Codec) -> str | None:
        if not codec.echoed_fields:
            return None
        return digest(repr([self.reading.noise.get(name) for name in codec.echoed_fields]).encode())
