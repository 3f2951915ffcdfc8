"""Decides which tool call each streamed fragment belongs to.

OpenAI numbers the calls and names each once. Compatible servers may omit `index`, give every call
index 0, omit `id`, or repeat the ID and the name in every fragment.
"""

from typing import Any

import orjson

from relay_codecs.codec import Json
from relay_codecs.shapes import expect

CALL_TEXTS = {"function": "arguments", "custom": "input"}
"""The field that streams, for each kind of tool call."""


class ToolCalls:
    __slots__ = ("_by_id", "_by_index", "_calls", "_guessed")

    def __init__(self) -> None:
        self._calls: list[tuple[int, Json]] = []
        self._by_index: dict[int, Json] = {}
        self._by_id: dict[str, Json] = {}
        self._guessed: dict[int, Json] = {}

    def find(self, fragment: Json) -> Json:
        """The call, new or open, to fold a fragment into. Takes the fragment's `index` out."""
        index, call_id = fragment.pop("index", None), fragment.get("id")
        if index is not None:
            call = self._by_index.get(expect(index, int))
        elif call_id in self._by_id:
            call = self._by_id[call_id]
        else:
            call = self._calls[-1][1] if self._calls else None
        if call is None or self._opens_another(call, fragment, index):
            call = {}
            self._calls.append((len(self._calls) if index is None else index, call))
        if index is not None:
            self._by_index[index] = call
        if call_id:
            self._by_id[call_id] = call
        return call

    def in_order(self) -> list[Json]:
        return [call for _, call in sorted(self._calls, key=lambda entry: entry[0])]

    def guesses_hold(self) -> bool:
        """Wrongly joined or parted calls have arguments that do not parse."""
        try:
            for call in self._guessed.values():
                orjson.loads((call.get("function") or {}).get("arguments") or "")
        except orjson.JSONDecodeError:
            return False
        return True

    def _opens_another(self, call: Json, fragment: Json, index: int | None) -> bool:
        if not (_name(call) and _name(fragment)):
            return False
        has_ids = call.get("id") and fragment.get("id")
        another = bool(call["id"] != fragment["id"]) if has_ids else index is None
        if not (has_ids and another and index is None):  # only that needs no guess
            self._guessed[id(call)] = call
        return another


def typed(call: Json) -> Json:
    if not call.get("type") and call.get("function"):
        call["type"] = "function"
    return call


def _name(call: Json) -> Any:
    return (call.get("function") or call.get("custom") or {}).get("name")
