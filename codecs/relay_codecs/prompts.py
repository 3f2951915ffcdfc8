"""The parts of prompt caching that surfaces share: conversation keys and a prompt's parts."""

from collections.abc import Iterator
from hashlib import sha256
from typing import Any

from relay_codecs.codec import Json

Part = tuple[str, Any]

_LONGEST_KEY = 64  # OpenAI and Azure answer 400 to a longer one

# Where an object holds others that can carry a marker. Tool arguments and schemas are not among
# them: a property there that happens to be named like a marker is content.
NESTS = frozenset(
    {"content", "output", "source", "tool_references", "tool_changes", "tool", "definition"}
)
_MARKERS = frozenset({"cache_control", "prompt_cache_breakpoint"})
_MARKERS_AND_NESTS = _MARKERS | NESTS
_TEXT_TYPES = ("text", "input_text", "output_text")


def with_cache_key(body: Json, key: str | None) -> Json:
    """Sets OpenAI's `prompt_cache_key`. The caller's own wins; either is hashed if too long."""
    own = body.get("prompt_cache_key")
    chosen = (key or None) if own is None else own
    if isinstance(chosen, str) and len(chosen) > _LONGEST_KEY:
        chosen = sha256(chosen.encode(errors="surrogatepass")).hexdigest()
    return body if chosen is own else {**body, "prompt_cache_key": chosen}


def whole(body: Json, *names: str) -> Iterator[Part]:
    """Each of these fields that is set, as one part."""
    return ((name, body[name]) for name in names if body.get(name) is not None)


def itemised(name: str, items: Any) -> Iterator[Part]:
    """Each item of a list as a part, without markers."""
    if isinstance(items, list | tuple):
        for index, item in enumerate(items):
            yield f"{name}[{index}]", _unmarked_object(item) if type(item) is dict else item
    elif items is not None:
        yield name, items


def unmarked(content: Any) -> Any:
    """Content without its markers, and with a lone text block as a string. Shares the rest."""
    if type(content) is dict:
        return _unmarked_object(content)
    if type(content) is not list:
        return content
    blocks = [
        _unmarked_object(block)
        if type(block) is dict and not _MARKERS_AND_NESTS.isdisjoint(block)
        else block
        for block in content
    ]
    if len(blocks) == 1:
        only = blocks[0]
        if type(only) is dict and len(only) == 2 and only.get("type") in _TEXT_TYPES:
            return only.get("text", blocks)
    return blocks


def _unmarked_object(original: Json) -> Json:
    result = original
    for name in original:
        if name in _MARKERS:
            result = result.copy()
            del result[name]
        elif name in NESTS and type(original[name]) is not str:
            result = {**result, name: unmarked(original[name])}
    return result
