"""Keeps the chunks of a live stream, as bytes, and notices how it ends."""

import marshal
from collections.abc import Iterator
from contextlib import suppress
from copy import deepcopy
from typing import Any

import orjson

from relay_async.cache.entry import MAX_ANSWER_BYTES
from relay_async.cache.exact_json import dump_unchecked
from relay_async.cache.plan import reason_for
from relay_async.reasons import Reason
from relay_codecs.codec import Codec, Ending, Flaw
from relay_codecs.surfaces import codec_for_chunk

_WITHOUT_REFERENCES = 2  # The quickest version of the format.


class ChunkRecorder:
    def __init__(self, expected: Codec | None, *, keeps_failures: bool) -> None:
        self.codec = expected
        self.has_content = False
        self.has_ended = False
        self.has_failed = False
        self.lacks_end_marker = False
        self.trouble: str | None = None
        self._keeps_failures = keeps_failures
        self._is_codec_sure = False
        self._chunks: list[bytes] = []
        self._size = 0

    def keep(self, item: Any) -> tuple[Any, Any]:
        try:
            data = dump_unchecked(item)
            # The caller gets the copy, so a provider may reuse its object for the next chunk.
            chunk = orjson.loads(data)
            # An enum can equal its value, but `marshal` takes only exact types.
            is_plain = chunk == item and bool(marshal.dumps(item, _WITHOUT_REFERENCES))
        except Exception:
            is_plain = False
        if not is_plain:
            self.give_up(Reason.NOT_JSON)
            return item, [_copy(item)]
        self.add(data, chunk)
        return chunk, data

    def reopen(self, snapshot: Any) -> Any:
        return orjson.loads(snapshot) if type(snapshot) is bytes else _copy(snapshot[0])

    def add(self, data: bytes, chunk: Any) -> None:
        if self.has_ended or self.trouble:
            return
        self.has_content = True
        self._chunks.append(data)
        self._size += len(data)
        try:
            if self._size > MAX_ANSWER_BYTES:
                self.give_up(Reason.TOO_LARGE)
            elif type(chunk) is not dict:
                self.give_up(Flaw.MALFORMED)
            else:
                if not self._is_codec_sure and (found := codec_for_chunk(chunk)):
                    # A request's shape can mislead; a chunk's cannot.
                    self.codec, self._is_codec_sure = found, True
                if self.codec is not None and (ending := self.codec.ending(chunk)):
                    self._end(ending)
        except Exception as error:
            self.give_up(reason_for(error))

    def give_up(self, reason: str) -> None:
        if not (self.has_ended or self.trouble):
            self.trouble, self.has_failed = reason, True
            self._chunks.clear()

    def chunks(self) -> Iterator[Any]:
        """Fresh copies, one at a time."""
        return map(orjson.loads, self._chunks)

    def verbatim(self) -> bytes:
        """The chunks as a JSON array."""
        return b"[" + b",".join(self._chunks) + b"]"

    def _end(self, ending: Ending) -> None:
        if ending is Ending.ERROR and not self._keeps_failures:
            self.give_up(Flaw.PROVIDER_ERROR)
        else:
            self.has_ended, self.has_failed = True, ending is Ending.ERROR


def _copy(value: Any) -> Any:
    with suppress(Exception):
        return deepcopy(value)
    return value
