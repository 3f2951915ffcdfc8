"""Finds the usage and the model in an answer or a stream of any surface."""

from collections.abc import Iterable
from typing import Any, Self

from relay_codecs.codec import Codec, Json
from relay_codecs.surfaces import CODECS, codec_for_answer, codec_for_chunk
from relay_codecs.usage import Usage


def usage_of(response: Any) -> Usage | None:
    """The usage that a response reports, if any. Takes a dict or an official SDK's object."""
    return Meter.of(response).usage


class Meter:
    """Follows one stream. It needs only the chunks that carry usage."""

    __slots__ = ("_fields", "codec", "model")

    def __init__(self, codec: Codec | None = None) -> None:
        self.codec = codec
        self.model: str | None = None
        self._fields: Json = {}

    @classmethod
    def of(cls, answer: Any, codec: Codec | None = None) -> Self:
        """A meter that has read a buffered answer."""
        meter = cls(codec)
        try:
            if not isinstance(answer, dict):
                answer = answer.model_dump(warnings=False)
            meter.codec = codec or codec_for_answer(answer)
        except Exception:  # not an answer, so it reports nothing
            return meter
        meter.feed(answer)
        return meter

    @classmethod
    def of_chunks(cls, chunks: Iterable[Any]) -> Self:
        meter = cls()
        for chunk in chunks:
            meter.feed(chunk)
        return meter

    def feed(self, chunk: Any) -> None:
        """Reads a chunk, which may be anything, and which the caller is then free to change."""
        try:
            if (codec := self.codec) is None:
                self._feed_undetected(chunk)
            elif (fields := codec.usage_fields(chunk)) is not None or self.model is None:
                self._record(fields, codec.model_of(chunk))
        except Exception:  # accounting must never break the caller's stream
            return

    @property
    def usage(self) -> Usage | None:
        try:
            return self._read_usage() if self._fields else None
        except Exception:  # as in `feed`
            return None

    def _read_usage(self) -> Usage | None:
        if self.codec is not None:
            usage = self.codec.read_usage(self._fields)
            if usage.total_tokens:
                return usage
        # A bare usage object, or one in another surface's terms: take the fullest reading.
        usage = max((codec.read_usage(self._fields) for codec in CODECS.values()), key=_fullness)
        return usage if usage.total_tokens or _counts_zero(self._fields) else None

    def _feed_undetected(self, chunk: Any) -> None:
        self.codec = codec_for_chunk(chunk)
        for codec in [self.codec] if self.codec else CODECS.values():
            self._record(codec.usage_fields(chunk), codec.model_of(chunk))

    def _record(self, fields: Json | None, model: str | None) -> None:
        self.model = model or self.model
        if fields:
            _overwrite(self._fields, fields)


def _fullness(usage: Usage) -> tuple[int, int, int]:
    cache_counts = (usage.cache_read_tokens is not None) + (usage.cache_write_tokens is not None)
    return usage.context_tokens + usage.completion_tokens, usage.total_tokens, cache_counts


def _counts_zero(fields: Json) -> bool:
    """Tells a report of no tokens from an object that holds no counts."""
    return any(value == 0 and "token" in str(name).lower() for name, value in fields.items())


def _overwrite(known: Json, news: Json) -> Json:
    """Streams report running totals, so a later value replaces an earlier one, unless null."""
    for name, value in news.items():
        if type(value) is int:
            known[name] = value
        elif isinstance(value, dict):
            earlier = known.get(name)
            known[name] = _overwrite(earlier if isinstance(earlier, dict) else {}, value)
        elif isinstance(value, list):
            known[name] = [_overwrite({}, item) for item in value if isinstance(item, dict)]
        elif isinstance(value, float | str):
            known[name] = value
    return known
