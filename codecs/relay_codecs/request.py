"""The parts of reading a request that all surfaces share."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

NOISE_FIELDS = ("stream", "stream_options", "user", "metadata", "store")


class Obstacle(StrEnum):
    """Why the answer depends on more than the request, or the call does more than answer."""

    STORE = "stateful_store"
    PREVIOUS_RESPONSE = "stateful_previous_response_id"
    CONVERSATION = "stateful_conversation"
    REFERENCE = "stateful_reference"
    WARM_UP = "cache_warm_up"
    HOSTED_TOOL = "hosted_tool"


STATE_FIELDS = {
    "store": Obstacle.STORE,
    "previous_response_id": Obstacle.PREVIOUS_RESPONSE,
    "conversation": Obstacle.CONVERSATION,
    "container": Obstacle.CONVERSATION,
    "mcp_servers": Obstacle.HOSTED_TOOL,
}
"""Top-level fields that are an obstacle on any surface."""


class ForeignShape(Exception):
    """The request belongs to another surface."""


@dataclass(slots=True)
class Inspection:
    """What one pass over a request found."""

    keyed: dict[str, Any]
    """The request without noise and with tool calls numbered. It shares unchanged parts."""
    noise: dict[str, Any]
    temperature: Any
    obstacle: Obstacle | None
    tool_ids: dict[Any, int]
    """The number that replaced each literal tool-call ID."""
    output_schema: Any = None
    choices: Any = None
    names_model: bool = True

    @classmethod
    def start(cls, body: dict[str, Any], state_fields: Mapping[str, Obstacle]) -> "Inspection":
        """Reads the top level of a request."""
        keyed = dict(body)
        noise = {}
        obstacle = None
        for name in body:
            if name in NOISE_FIELDS:
                noise[name] = keyed.pop(name)
            if name in state_fields and not obstacle and is_set(body[name]):
                obstacle = state_fields[name]
        return cls(keyed, noise, body.get("temperature"), obstacle, {})

    def found(self, obstacle: Obstacle) -> None:
        self.obstacle = self.obstacle or obstacle

    def number_call(self, call: dict[str, Any], field: str) -> dict[str, Any]:
        """A copy of a tool call, with a number in place of its ID."""
        if field in call:
            call = call.copy()
            call[field] = self.tool_ids.setdefault(call[field], len(self.tool_ids))
        return call

    def number_result(self, result: dict[str, Any], field: str) -> dict[str, Any]:
        """A copy of a tool result, with the number of its call in place of the ID.

        If the call is not in the request, only the ID says which one is meant, so it stays. It
        goes in a list, so that it cannot be taken for a number.
        """
        if field in result:
            result = result.copy()
            literal = result[field]
            result[field] = self.tool_ids.get(literal, [literal])
        return result


def asks_stream(body: dict[str, Any]) -> bool:
    return bool(body.get("stream"))


def is_set(value: Any) -> bool:
    return value is not None and value is not False and value != []


def dig(value: Any, *names: str) -> Any:
    """The value at a path of nested objects, or `None`."""
    for name in names:
        if type(value) is not dict:
            return None
        value = value.get(name)
    return value


def inspect_raw(body: dict[str, Any]) -> Inspection:
    """Reads a request of no known surface, where even `user` may be part of the prompt."""
    inspection = Inspection.start(body, STATE_FIELDS)
    inspection.keyed = {name: value for name, value in body.items() if name != "stream"}
    tools = body.get("tools")
    if isinstance(tools, list) and any(dig(t, "type") not in (None, "function") for t in tools):
        inspection.found(Obstacle.HOSTED_TOOL)
    return inspection


def property_order(schema: Any) -> list[list[str]]:
    """The order of every `properties` object in a schema, which sorting keys would erase."""
    if isinstance(schema, list):
        return [order for item in schema for order in property_order(item)]
    if not isinstance(schema, dict):
        return []
    own = [list(schema["properties"])] if isinstance(schema.get("properties"), dict) else []
    return own + property_order([schema[name] for name in sorted(schema)])
