"""Folds one choice's deltas into its message."""

from typing import Any

from relay_codecs.codec import Json
from relay_codecs.merge import Merge, take_last, without
from relay_codecs.openai_chat.tool_calls import CALL_TEXTS, ToolCalls, typed
from relay_codecs.shapes import expect, objects

REASONING_TEXTS = ("reasoning", "reasoning_content", "reasoning_text", "thinking")
TEXTS = (*REASONING_TEXTS, "content", "refusal")
"""The message's fields that stream as text, in the order a model writes them."""

_NESTED_TEXTS = {
    "function_call": ("arguments",),
    "audio": ("data", "transcript"),
    **{kind: (field,) for kind, field in CALL_TEXTS.items()},
}
_DETAIL_TEXTS = ("text", "summary")
_LABELS = frozenset({"role", "name", "id", "type", "index", "format", "provider", "expires_at"})
_APPENDED = ("annotations", "images")
# These describe one token (Together, Groq), and a buffered answer has neither.
_PER_TOKEN = ("token_id", "channel")


class Message:
    __slots__ = ("_calls", "_fields", "_merge", "_texts")

    def __init__(self, merge: Merge) -> None:
        self._merge = merge
        self._fields: Json = {}
        self._texts: dict[str, list[str]] = {}
        self._calls = ToolCalls()

    def add(self, delta: Json) -> None:
        for field, value in delta.items():
            if type(value) is str and field in self._texts:
                self._texts[field].append(value)
            elif value is None:
                self._fields.setdefault(field)
            elif field not in _PER_TOKEN:
                self._add_field(field, value)

    def build(self) -> Json:
        """The message, once the merge has joined its texts."""
        if calls := self._calls.in_order():
            self._fields["tool_calls"] = calls
            self._merge.lossy |= not self._calls.guesses_hold()
        audio = self._fields.get("audio")
        if isinstance(audio, dict) and "=" in (audio.get("data") or "").rstrip("="):
            self._merge.lossy = True  # padded pieces of base64 do not join into base64
        return self._fields

    def _add_field(self, field: str, value: Any) -> None:
        if not value or field not in _LIST_MERGES:
            self._fold(self._fields, {field: value}, TEXTS)
            if field in TEXTS and self._fields[field] == "":
                self._texts[field] = self._merge.pieces(self._fields, field)
        else:
            entries = self._fields[field] = self._fields.get(field) or []
            _LIST_MERGES[field](self, expect(entries, list), expect(value, list))

    def _fold(self, target: Json, delta: Json, texts: tuple[str, ...]) -> None:
        for field, value in delta.items():
            if field in texts and isinstance(value, str):
                if isinstance(target.get(field) or "", str):
                    self._merge.pieces(target, field).append(value)
                else:
                    self._merge.once(target, field, value)
            elif field in _NESTED_TEXTS and isinstance(value, dict):
                nested = target[field] = target.get(field) or {}
                self._fold(nested, value, _NESTED_TEXTS[field])
            elif field not in _LABELS:
                self._merge.once(target, field, value)
            elif field not in target or target[field] != value:
                self._merge.restate(target, {field: value})

    def _append(self, entries: list[Any], new: list[Any]) -> None:
        entries += new

    def _add_calls(self, _: list[Any], fragments: list[Json]) -> None:
        for fragment in fragments:
            self._fold(self._calls.find(fragment), fragment, ())

    def _add_details(self, details: list[Json], fragments: list[Json]) -> None:
        """OpenRouter streams each reasoning block in fragments, the signature last."""
        for position, fragment in enumerate(fragments):
            has_text = any(map(fragment.get, _DETAIL_TEXTS))
            if not details or (position and has_text) or not _continues(details[-1], fragment):
                details.append({})
            self._fold(details[-1], fragment, _DETAIL_TEXTS)

    def _add_executed_tools(self, tools: list[Json], reports: list[Json]) -> None:
        """Groq reports a hosted tool when it starts, and again in full with its output."""
        for report in objects(reports):
            if tools and "index" in report and tools[-1].get("index") == report["index"]:
                for field, value in report.items():
                    take_last(tools[-1], field, value)
            else:
                tools.append(report)


_LIST_MERGES = {
    "tool_calls": Message._add_calls,
    "reasoning_details": Message._add_details,
    "executed_tools": Message._add_executed_tools,
    **dict.fromkeys(_APPENDED, Message._append),
}


def _continues(detail: Json, fragment: Json) -> bool:
    if detail.get("signature") or "data" in detail or "data" in fragment:
        return False
    return all(
        detail[label] == fragment[label]
        for label in ("type", "index", "id")
        if detail.get(label) is not None and fragment.get(label) is not None
    )


def as_buffered(message: Json) -> Json:
    """Supplies what every buffered message has, and drops what only a delta needs."""
    message["role"] = message.get("role") or "assistant"
    message.setdefault("content")
    if message.get("tool_calls"):
        message["tool_calls"] = [typed(without(call, ("index",))) for call in message["tool_calls"]]
    return message
