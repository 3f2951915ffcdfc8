"""Assembles a Messages stream."""

import json
import re
from collections.abc import Iterable

import orjson

from relay_codecs.anthropic_messages.answer import flaw, reports_error
from relay_codecs.codec import Ending, Flaw, Json, Unusable
from relay_codecs.merge import Merge, without
from relay_codecs.shapes import assembler, expect, objects

# By a delta's type: the field that holds its text, and the block's field that this builds.
_TEXT_DELTAS = {
    "text_delta": ("text", "text"),
    "thinking_delta": ("thinking", "thinking"),
    "input_json_delta": ("partial_json", "input"),
}
_TOKEN_LIMITS = ("max_tokens", "model_context_window_exceeded")
_LONG_NUMBER = re.compile(r"\d{19}")


def ending(chunk: Json) -> Ending | None:
    if reports_error(chunk):
        return Ending.ERROR
    return Ending.TERMINAL if chunk.get("type") == "message_stop" else None


@assembler
def assemble(chunks: Iterable[Json]) -> Json:
    message, stop = _Message(), None
    for event in chunks:
        kind = event.get("type")
        if reports_error(event):
            raise Unusable(Flaw.PROVIDER_ERROR)
        if kind == "ping":
            continue
        if stop is not None:
            raise Unusable(Flaw.MALFORMED)
        if kind == "content_block_delta":
            message.add_delta(event)
        elif kind == "message_stop":
            stop = event
        else:
            message.add_event(event)
    if stop is None:
        raise Unusable(Flaw.UNFINISHED)
    return message.build(stop)


def as_aggregate(answer: Json) -> Json:
    answer.setdefault("type", "message")
    answer.setdefault("role", "assistant")
    if not answer.get("usage"):
        answer.pop("usage", None)
    return answer


def _overwrite(target: Json, source: Json) -> None:
    for field, value in source.items():
        if value is not None or field not in target:
            target[field] = value


class _Message:
    def __init__(self) -> None:
        self._merge = Merge()
        self._fields: Json = {}
        self._started = False
        self._blocks: dict[int, Json] = {}
        self._texts: dict[int, dict[str, list[str]]] = {}  # by index, then by the delta's type

    def add_delta(self, event: Json) -> None:
        index, delta = event.get("index", 0), event["delta"]
        texts, kind = self._texts[index], delta["type"]
        if len(event) > 3:
            self._merge.note_unknown(event, ("type", "index", "delta"))
        field: str | None
        if kind in _TEXT_DELTAS:
            field = _TEXT_DELTAS[kind][0]
            texts.setdefault(kind, []).append(delta[field])
        else:
            field = self._add_whole_delta(self._blocks[index], delta)
        if len(delta) > 2 and field:
            self._merge.note_unknown(delta, ("type", field))

    def add_event(self, event: Json) -> None:
        match event.get("type"):
            case "message_start" if not self._started:
                self._started = True
                self._fields = expect(event["message"], dict)
                for index, block in enumerate(objects(self._fields.get("content") or [])):
                    self._open(index, block)
                _overwrite(self._fields, without(event, ("type", "message")))
            case "content_block_start" if self._started:
                self._open(event.get("index", len(self._blocks)), event["content_block"])
                self._merge.note_unknown(event, ("type", "index", "content_block"))
            case "content_block_stop" if self._started:
                if event.get("incomplete"):  # the block is withdrawn and its index is reused
                    del self._blocks[event["index"]], self._texts[event["index"]]
                if event.get("incomplete") is not False:
                    self._merge.note_unknown(event, ("type", "index"))
            case "message_delta" if self._started:
                _overwrite(self._fields, event["delta"])
                _overwrite(self._fields, without(event, ("type", "delta", "usage")))
                if event.get("usage"):  # counts are cumulative
                    usage = self._fields["usage"] = self._fields.get("usage") or {}
                    _overwrite(usage, event["usage"])
            case "message_start" | "message_delta" | "content_block_start":
                raise Unusable(Flaw.MALFORMED)
            case _:
                self._merge.lossy = True

    def build(self, stop: Json) -> Json:
        answer = self._fields
        _overwrite(answer, without(stop, ("type",)))
        indexes = sorted(self._blocks)
        self._merge.lossy |= indexes != list(range(len(indexes)))
        answer["content"] = [self._finish(index) for index in indexes]
        return self._merge.conclude(as_aggregate(answer), flaw(answer))

    def _open(self, index: int, block: Json) -> None:
        if index in self._blocks:
            raise Unusable(Flaw.MALFORMED)
        self._blocks[index] = block
        self._texts[index] = {}
        if block.get("type") == "fallback":
            self._fields["model"] = block["to"]["model"]

    def _add_whole_delta(self, block: Json, delta: Json) -> str | None:
        """Returns the one field that this kind of delta has, if it has only one."""
        match delta["type"]:
            case "signature_delta":
                block["signature"] = delta["signature"]
                return "signature"
            case "citations_delta":
                block["citations"] = block.get("citations") or []
                block["citations"].append(delta["citation"])
                return "citation"
            case "compaction_delta":
                block.update(without(delta, ("type",)))
            case _:
                self._merge.lossy = True
        return None

    def _finish(self, index: int) -> Json:
        block = self._blocks[index]
        for kind, pieces in self._texts[index].items():
            field, text = _TEXT_DELTAS[kind][1], "".join(pieces)
            if field != "input":
                # A text delta for a block of another kind has no agreed meaning.
                self._merge.lossy |= field not in block and block.get("type") != field
                block[field] = (block.get(field) or "") + text
            elif text.strip():
                self._parse_input(block, text)
        return block

    def _parse_input(self, block: Json, text: str) -> None:
        try:
            block["input"] = orjson.loads(text)
        except orjson.JSONDecodeError:
            if self._fields.get("stop_reason") not in _TOKEN_LIMITS:
                raise
            self._merge.lossy = True
        else:
            # orjson reads an integer beyond 64 bits as a float.
            if _LONG_NUMBER.search(text) and repr(json.loads(text)) != repr(block["input"]):
                self._merge.lossy = True
