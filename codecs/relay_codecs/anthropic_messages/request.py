"""Reads Messages requests."""

import re
from typing import Any

from relay_codecs.codec import Json
from relay_codecs.request import STATE_FIELDS, ForeignShape, Inspection, Obstacle, dig

_STATE_FIELDS = STATE_FIELDS | {
    "thread": Obstacle.CONVERSATION,
    "resumption": Obstacle.CONVERSATION,
    "fallback_credit_token": Obstacle.REFERENCE,
}
_CHAT_FIELDS = frozenset({"response_format", "max_completion_tokens", "stream_options", "n"})
_CHAT_PARTS = frozenset({"image_url", "input_audio", "file"})
_CALLS = frozenset({"tool_use", "server_tool_use", "mcp_tool_use"})
# Tools that the caller runs, and hosted tools that only search or read.
_HARMLESS_TOOL = re.compile(
    r"custom|(bash|text_editor|memory|computer|wait|web_search|web_fetch|tool_search_tool)_\w+"
)


def inspect(body: Json, sure: bool) -> Inspection:
    if not sure and not _CHAT_FIELDS.isdisjoint(body):
        raise ForeignShape
    inspection = Inspection.start(body, _STATE_FIELDS)
    inspection.output_schema = dig(body, "output_config", "format") or body.get("output_format")
    # Cloud platforms move the model to the URL, and add this field.
    inspection.names_model = "model" in body or "anthropic_version" not in body
    if body.get("max_tokens") == 0:
        inspection.found(Obstacle.WARM_UP)
    if dig(body, "diagnostics", "previous_message_id"):
        inspection.found(Obstacle.PREVIOUS_RESPONSE)
    for tool in body.get("tools") or ():
        if "type" in tool:
            if not sure and "function" in tool:
                raise ForeignShape
            _check_tool(tool, inspection)

    messages = inspection.keyed["messages"] = body["messages"].copy()
    for index, message in enumerate(messages):
        if len(message) > 2 and not sure and ("tool_calls" in message or "tool_call_id" in message):
            raise ForeignShape
        if type(blocks := message.get("content")) is list:
            read = _read_blocks(blocks, inspection, sure)
            if read is not blocks:
                message = messages[index] = message.copy()
                message["content"] = read
    return inspection


def _read_blocks(blocks: list[Any], inspection: Inspection, sure: bool) -> list[Any]:
    """The blocks with their tool calls numbered, or the same list if it has only text."""
    read = blocks
    for index, block in enumerate(blocks):
        kind = block.get("type")
        if kind == "text":
            continue
        if kind in _CALLS:
            block = inspection.number_call(block, "id")
        elif "tool_use_id" in block:
            block = inspection.number_result(block, "tool_use_id")
            if type(nested := block.get("content")) is list:
                for item in nested:
                    _check_block(item, inspection)
        elif not sure and kind in _CHAT_PARTS:
            raise ForeignShape
        else:
            _check_block(block, inspection)
        if "caller" in block and dig(block, "caller", "tool_id"):
            block = block | {"caller": inspection.number_result(block["caller"], "tool_id")}
        if read is blocks:
            read = blocks.copy()
        read[index] = block
    return read


def _check_block(block: Any, inspection: Inspection) -> None:
    kind = dig(block, "type")
    if kind == "text":
        return
    if kind == "container_upload" or dig(block, "source", "file_id"):
        inspection.found(Obstacle.REFERENCE)
    elif kind == "tool_addition":
        _check_tool(dig(block, "tool", "definition") or {}, inspection)
    elif type(nested := dig(block, "source", "content")) is list:
        for item in nested:
            _check_block(item, inspection)


def _check_tool(tool: Json, inspection: Inspection) -> None:
    if not _HARMLESS_TOOL.fullmatch(tool.get("type") or "custom"):
        inspection.found(Obstacle.HOSTED_TOOL)
