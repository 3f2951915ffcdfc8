"""Places `cache_control` markers without ever making a valid request invalid.

The prompt is a row of *sections*: the tools, the system prompt, then each message's content. A
*place* is a section's number and a block's index within it, so places sort in prompt order.
Where we want markers depends only on the content, which is why marking twice changes nothing.
"""

from collections.abc import Iterator
from typing import Any

from relay_codecs.codec import Json
from relay_codecs.prompts import NESTS, Part, itemised, unmarked, whole
from relay_codecs.request import dig

_Place = tuple[int, int]
_Marker = tuple[_Place, bool]  # and whether it lasts an hour

_MOST_MARKERS = 4
_LOOKBACK_BLOCKS = 20  # a marker finds an earlier entry among this many blocks, its own included
_TOOLS, _SYSTEM, _FIRST_MESSAGE = 0, 1, 2
_ROLES = frozenset({"user", "assistant", "system"})

# Blocks that take a marker whatever they hold. We step back from a type that we do not know.
_MARKABLE = frozenset(
    {
        "image",
        "document",
        "search_result",
        "container_upload",
        "tool_use",
        "tool_result",
        "server_tool_use",
        "mcp_tool_use",
        "mcp_tool_result",
        "web_search_tool_result",
        "web_fetch_tool_result",
        "advisor_tool_result",
        "code_execution_tool_result",
        "bash_code_execution_tool_result",
        "text_editor_code_execution_tool_result",
        "tool_search_tool_result",
        "tool_addition",
        "tool_removal",
    }
)


class _Odd(Exception):
    """We cannot be sure where this request's markers are, or that it is Anthropic's."""


def mark(body: Json, key: str | None, long_ttl: bool) -> Json:
    try:
        sections = _sections(body)
        return _with_markers(body, sections, _plan(body, sections, long_ttl))
    except (_Odd, AttributeError, KeyError, TypeError, RecursionError):
        return body


def prefix(body: Json) -> Iterator[Part]:
    yield from whole(body, "model")
    yield from itemised("tools", body.get("tools"))
    if system := body.get("system"):
        yield "system", unmarked(system)
    # A change to these settings loses the cached messages.
    yield from whole(body, "tool_choice", "thinking")
    if (effort := dig(body, "output_config", "effort")) is not None:
        yield "output_config.effort", effort
    yield from itemised("messages", body.get("messages"))


def _sections(body: Json) -> list[Any]:
    tools, system, messages = body.get("tools") or [], body.get("system") or "", body["messages"]
    if not isinstance(tools, list) or not isinstance(messages, list):
        raise _Odd
    if any(tool.get("type") == "function" for tool in tools):
        raise _Odd
    sections = [tools, system]
    for message in messages:
        if message["role"] not in _ROLES or "tool_calls" in message or "cache_control" in message:
            raise _Odd
        sections.append(message.get("content", ""))
    return sections


def _plan(body: Json, sections: list[Any], long_ttl: bool) -> list[_Marker]:
    """The markers to add."""
    messages = body["messages"]
    existing = _existing_markers(sections)
    latest = _last_in_messages(messages, sections, len(messages))
    if body.get("cache_control") is not None:  # the server puts this one on the last block
        if latest is None:
            return []
        existing.append((latest, _lasts_an_hour(body["cache_control"])))
    wanted = [  # the most valuable first
        latest,
        _last_markable(sections, _SYSTEM),
        _last_markable(sections, _TOOLS),
        latest and _beyond_lookback(messages, sections, latest),
    ]
    taken = {place for place, _ in existing}
    free = [place for place in wanted if place is not None and place not in taken]
    room = max(_MOST_MARKERS - len(existing), 0)
    return [(place, _fitting_ttl(place, existing, long_ttl)) for place in free[:room]]


def _existing_markers(sections: list[Any]) -> list[_Marker]:
    found: list[_Marker] = []
    for number, section in enumerate(sections):
        if isinstance(section, str):
            continue
        if not isinstance(section, list):
            raise _Odd
        for index, block in enumerate(section):
            if type(block) is not dict:
                raise _Odd
            if "cache_control" in block or not NESTS.isdisjoint(block):
                _collect_markers(block, (number, index), found)
    return found


def _collect_markers(value: Any, place: _Place, found: list[_Marker]) -> None:
    """Finds the markers on a block and within it."""
    if type(value) is dict:
        for name in value:
            if name == "cache_control":
                if value[name] is not None:
                    found.append((place, _lasts_an_hour(value[name])))
            elif name in NESTS and type(value[name]) is not str:
                _collect_markers(value[name], place, found)
    elif type(value) is list:
        for item in value:
            _collect_markers(item, place, found)
    elif not isinstance(value, str | None):
        raise _Odd


def _lasts_an_hour(marker: Json) -> bool:
    ttl: object = marker.get("ttl")
    if ttl not in (None, "5m", "1h"):
        raise _Odd
    return ttl == "1h"


def _fitting_ttl(place: _Place, existing: list[_Marker], long_ttl: bool) -> bool:
    """A one-hour marker may not come after a five-minute one."""
    must_be_long = any(long for other, long in existing if other > place)
    must_be_short = any(not long for other, long in existing if other < place)
    if must_be_long and must_be_short:
        raise _Odd
    return must_be_long or (long_ttl and not must_be_short)


def _blocks(section: Any) -> list[Json]:
    return [{"type": "text", "text": section}] if isinstance(section, str) else list(section)


def _takes_marker(block: Json) -> bool:
    if block.get("type") == "text":
        return bool(block["text"].strip())
    if block.get("type") == "compaction":
        return bool(block.get("content"))
    return block.get("type") in _MARKABLE


def _is_loaded(tool: Json) -> bool:
    """A deferred tool is not in the prompt, and a toolset may defer any of its tools."""
    configs = [tool, tool.get("default_config"), *(tool.get("configs") or {}).values()]
    return not any(dig(config, "defer_loading") for config in configs)


def _last_markable(sections: list[Any], number: int) -> _Place | None:
    blocks = _blocks(sections[number])
    markable = _is_loaded if number == _TOOLS else _takes_marker
    for index in reversed(range(len(blocks))):
        if markable(blocks[index]):
            return number, index
    return None


def _last_in_messages(messages: list[Json], sections: list[Any], end: int) -> _Place | None:
    """The last place for a marker in `messages[:end]`."""
    for index in reversed(range(end)):
        # A message that the next turn clears would take its cache entry with it.
        lasting = messages[index].get("clear_at") in (None, "never")
        if lasting and (place := _last_markable(sections, _FIRST_MESSAGE + index)):
            return place
    return None


def _beyond_lookback(messages: list[Json], sections: list[Any], latest: _Place) -> _Place | None:
    """Where the previous request ended, if a marker at `latest` cannot see that far back."""
    turn = latest[0] - _FIRST_MESSAGE
    while turn > 0 and (
        messages[turn]["role"] != "assistant" or messages[turn - 1]["role"] == "assistant"
    ):
        turn -= 1
    if (previous := _last_in_messages(messages, sections, turn)) is None:
        return None
    between = sum(len(_blocks(section)) for section in sections[previous[0] : latest[0]])
    return previous if between - previous[1] + latest[1] >= _LOOKBACK_BLOCKS else None


def _with_markers(body: Json, sections: list[Any], markers: list[_Marker]) -> Json:
    if not markers:
        return body
    marked = dict(body)
    for (number, index), long in markers:  # no two are in one section
        marker = {"type": "ephemeral", "ttl": "1h"} if long else {"type": "ephemeral"}
        blocks = _blocks(sections[number])
        blocks[index] = {**blocks[index], "cache_control": marker}
        if number < _FIRST_MESSAGE:
            marked["tools" if number == _TOOLS else "system"] = blocks
        else:
            messages = marked["messages"] = list(marked["messages"])
            position = number - _FIRST_MESSAGE
            messages[position] = {**messages[position], "content": blocks}
    return marked
