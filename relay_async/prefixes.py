"""Notices when a conversation's prompt stops extending the last one, so that its cache is lost."""

from array import array
from collections import OrderedDict
from collections.abc import Iterable
from itertools import islice
from typing import Any, NamedTuple

import orjson

_HELD_BY_SERVER = -1  # `hash` never returns this


class _Prompt(NamedTuple):
    names: str  # one a line: a string for each would take several times the memory
    digests: "array[int]"


class PrefixWatcher:
    """Keeps 64-bit digests of each conversation's last prompt. For use from one thread.

    Past either limit, the conversation that has been quiet longest is forgotten.
    """

    def __init__(self, *, max_conversations: int = 4096, max_parts: int = 250_000) -> None:
        self._max_conversations = max_conversations
        self._max_parts = max_parts
        self._prompts: OrderedDict[int, _Prompt] = OrderedDict()
        self._parts = 0

    def observe(self, conversation: str, parts: Iterable[tuple[str, Any]]) -> str | None:
        """Names the first part that was edited, added or removed since the last request.

        Gives `None` for a first request, and for one that only grew. A last part whose value is
        `...` stands for a list that the server holds, and matches any items of that list.
        """
        try:
            prompt = _digest_parts(islice(parts, self._max_parts))
        except RecursionError:  # `parts` is lazy, and a request can contain itself
            return None
        key = hash(conversation)
        last = self._forget(key)
        self._remember(key, prompt)
        return None if last is None else _first_change(last, prompt)

    def _forget(self, key: int) -> _Prompt | None:
        prompt = self._prompts.pop(key, None)
        if prompt is not None:
            self._parts -= len(prompt.digests)
        return prompt

    def _remember(self, key: int, prompt: _Prompt) -> None:
        self._prompts[key] = prompt
        self._parts += len(prompt.digests)
        while len(self._prompts) > self._max_conversations or self._parts > self._max_parts:
            self._forget(next(iter(self._prompts)))


def _digest_parts(parts: Iterable[tuple[str, Any]]) -> _Prompt:
    names = []
    digests = array("q")
    for name, value in parts:
        names.append(name)
        try:
            digests.append(hash((name, orjson.dumps(value, option=orjson.OPT_SORT_KEYS))))
        except TypeError:
            digests.append(_digest_object(name, value))
    return _Prompt("\n".join(names), digests)


def _digest_object(name: str, value: Any) -> int:
    """For what is not JSON, such as an SDK's own content blocks."""
    if value is ...:
        return _HELD_BY_SERVER
    try:
        return hash((name, repr(value)))
    except Exception:
        return hash(name)


def _first_change(old: _Prompt, new: _Prompt) -> str | None:
    if new.digests[: len(old.digests)] == old.digests:
        return None
    old_names, new_names = old.names.split("\n"), new.names.split("\n")
    for index, (before, after) in enumerate(zip(old.digests, new.digests, strict=False)):
        if before != after:
            was, now = old_names[index], new_names[index]
            if _HELD_BY_SERVER in (before, after) and was.split("[")[0] == now.split("[")[0]:
                return None
            # If the newcomer is not just a later part that has moved up, it was added.
            removed = was not in new_names and (now in old_names or after == _HELD_BY_SERVER)
            return was if removed else now
    return old_names[len(new.digests)]
