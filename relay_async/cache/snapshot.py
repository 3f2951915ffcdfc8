"""Keeps a request as it was keyed, until the provider has it.

Other tasks run between the two. If one of them reuses the caller's dict for its own call, the
provider would answer that call, and the answer would be stored under this key.
"""

from typing import Any

import orjson

from relay_async.cache.exact_json import dump_unchecked
from relay_async.request import LLMRequest


class Snapshot:
    """Of an `LLMRequest`, or of a tool's arguments."""

    __slots__ = ("_frozen", "_parts")

    def __init__(self, request: Any) -> None:
        self._parts = [part.copy() for part in _parts_of(request)]
        self._frozen = list(map(_freeze, self._parts[0].values()))

    def restore(self, request: Any) -> Any:
        """The request itself if it has not changed, or else a copy of what it was."""
        fields = self._parts[0]
        for (name, value), frozen in zip(fields.items(), self._frozen, strict=True):
            if frozen is not None and _freeze(value) != frozen:
                fields[name] = orjson.loads(frozen)
        if all(map(_is_same, self._parts, _parts_of(request))):
            return request
        if isinstance(request, LLMRequest):
            return request.replace(content=fields, headers=self._parts[1])
        return fields if type(request) is dict else fields[""]


def _parts_of(request: Any) -> list[dict[str, Any]]:
    if isinstance(request, LLMRequest):
        return [request.content, request.headers]
    return [request if type(request) is dict else {"": request}]


def _is_same(one: dict[str, Any], other: dict[str, Any]) -> bool:
    return len(one) == len(other) and all(other.get(k, one) is v for k, v in one.items())


def _freeze(value: Any) -> bytes | None:
    try:
        return dump_unchecked(value) if isinstance(value, list | dict) else None
    except TypeError:  # It is not keyed as JSON, so it may be anything.
        return None
