"""Reads Chat requests."""

from typing import Any

from relay_codecs.codec import Json
from relay_codecs.request import STATE_FIELDS, ForeignShape, Inspection, Obstacle, dig

_MESSAGES_FIELDS = frozenset(
    {"system", "anthropic_version", "stop_sequences", "output_config", "output_format"}
    | {"thread", "resumption", "diagnostics", "fallback_credit_token"}
)
_MESSAGES_BLOCKS = frozenset(
    {"tool_use", "tool_result", "server_tool_use", "mcp_tool_use", "tool_addition"}
    | {"container_upload", "redacted_thinking"}
)
# Compatible servers spell hosted search in several ways.
_HARMLESS_TOOLS = ("function", "custom", "web_search", "browser_search", "openrouter:web_search")
_STATE_FIELDS = STATE_FIELDS | {"conversation_id": Obstacle.CONVERSATION}


def inspect(body: Json, sure: bool) -> Inspection:
    if not sure and not _MESSAGES_FIELDS.isdisjoint(body):
        raise ForeignShape
    inspection = Inspection.start(body, _STATE_FIELDS)
    inspection.output_schema = body.get("response_format")
    inspection.choices = body.get("n")
    if body.get("max_tokens") == 0:
        inspection.found(Obstacle.WARM_UP)
    for tool in body.get("tools") or ():
        if "function" not in tool:
            _check_tool(tool, inspection, sure)

    messages = inspection.keyed["messages"] = body["messages"].copy()
    for index, message in enumerate(messages):
        if type(content := message.get("content")) is list:
            _check_parts(content, inspection, sure)
        if len(message) == 2 and content is not None:
            continue  # Only a role and content.
        if "tool_call_id" in message:
            messages[index] = inspection.number_result(message, "tool_call_id")
            continue
        if calls := message.get("tool_calls"):
            message = messages[index] = message.copy()
            numbered = message["tool_calls"] = []
            for call in calls:
                numbered.append(inspection.number_call(call, "id"))
        if "audio" in message and dig(message, "audio", "id"):
            inspection.found(Obstacle.REFERENCE)
    return inspection


def _check_tool(tool: Json, inspection: Inspection, sure: bool) -> None:
    if not sure and "name" in tool:
        raise ForeignShape
    if tool.get("type") not in _HARMLESS_TOOLS:
        inspection.found(Obstacle.HOSTED_TOOL)


def _check_parts(parts: list[Any], inspection: Inspection, sure: bool) -> None:
    for part in parts:
        if type(part) is dict and (kind := part.get("type")) != "text":
            if not sure and (kind in _MESSAGES_BLOCKS or "source" in part):
                raise ForeignShape
            if part.get("file_id") or dig(part, "file", "file_id"):
                inspection.found(Obstacle.REFERENCE)


def asks_usage(request: Json) -> bool:
    return bool(dig(request, "stream_options", "include_usage"))
