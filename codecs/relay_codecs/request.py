"""The parts of reading a request that all surfaces share."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Any

NOISE_FIELDS = frozenset({"stream", "stream_options", "user", "metadata", "store"})


class Obstacle(StrEnum):
    """Why the answer depends on more than the request, or the call does more than answer."""

    STORE = "stateful_store"
    PREVIOUS_RESPONSE = "stateful_previous_response_id"
    CONVERSATION = "stateful_conversation"
    REFERENCE = "stateful_reference"
    WARM_UP = "cache_warm_up"
    HOSTED_TOOL = "hosted_tool"


class ForeignShape(Exception):
    """The request belongs to another surface."""


@dataclass(slots=True)
class Inspection:
    """What one pass over a request found."""

    keyed: dict[str, Any]
    """The request without noise and with tool calls numbered. It shares unchanged parts."""
    tool_ids: dict[Any, int]
    """The number that replaced each literal tool-call ID."""
    temperature: Any
    obstacle: Obstacle | None
    output_schema: Any = None
    names_model: bool = True


def without_noise(body: dict[str, Any]) -> dict[str, Any]:
    keyed = body.copy()
    for name in NOISE_FIELDS.intersection(body):
        del keyed[name]
    return keyed


_STATE_FIELDS = {
    "store": Obstacle.STORE,
    "previous_response_id": Obstacle.PREVIOUS_RESPONSE,
    "conversation": Obstacle.CONVERSATION,
    "container": Obstacle.CONVERSATION,
}


def state_fields(**more: Obstacle) -> dict[str, Obstacle]:
    """The top-level fields that mean server-side state on every surface, and `more`."""
    return _STATE_FIELDS | more


def first_set(body: dict[str, Any], fields: dict[str, Obstacle]) -> Obstacle | None:
    """The obstacle of the first of `fields` that is present and neither null nor false."""
    for name in fields:
        if name in body and body[name] is not None and body[name] is not False:
            return fields[name]
    return None


def dig(value: Any, *names: str) -> Any:
    """The value at a path of nested objects, or `None`."""
    for name in names:
        if type(value) is not dict:
            return None
        value = value.get(name)
    return value


def result_number(tool_ids: dict[Any, int], literal: Any) -> Any:
    """What stands for the ID in a tool result.

    A result whose call is not in the request keeps its ID, since only the ID says which call it
    answers. It goes in a list, so that it cannot be taken for a number.
    """
    return tool_ids[literal] if literal in tool_ids else [literal]


def inspect_raw(body: dict[str, Any]) -> Inspection:
    """Reads a request of no known surface, where even `user` may be part of the prompt."""
    keyed = {name: value for name, value in body.items() if name != "stream"}
    return Inspection(keyed, {}, body.get("temperature"), first_set(body, _STATE_FIELDS))
