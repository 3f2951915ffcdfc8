"""Reads Responses requests."""

from typing import Any

from relay_codecs.codec import Json
from relay_codecs.request import STATE_FIELDS, ForeignShape, Inspection, Obstacle, dig

_STATE_FIELDS = STATE_FIELDS | {
    "background": Obstacle.STORE,
    "background_options": Obstacle.STORE,
    "storage_routing": Obstacle.STORE,
    "prompt": Obstacle.REFERENCE,
}
_CALLER_RUN = frozenset({"function", "custom", "namespace", "local_shell", "apply_patch"})
_SEARCH_OR_CALLER_RUN = ("web_search", "file_search", "tool_search", "x_search", "computer")
# Calls whose item `id` is as random as their `call_id`.
_OWN_CALLS = frozenset({"function_call", "custom_tool_call"})


def inspect(body: Json, sure: bool) -> Inspection:
    if not sure and "store" not in body and "embed" in str(body.get("model")):
        raise ForeignShape  # An embeddings request is also a model and an input.
    inspection = Inspection.start(body, _STATE_FIELDS)
    if body.get("store") is not False:
        inspection.found(Obstacle.STORE)  # The provider stores unless told not to.
    inspection.output_schema = dig(body, "text", "format")
    if cache_options := body.get("prompt_cache_options"):
        if cache_options.get("prewarm"):
            inspection.found(Obstacle.WARM_UP)
        if cache_options.get("comparison_response_id"):
            inspection.found(Obstacle.PREVIOUS_RESPONSE)
    _check_tools(body.get("tools"), inspection)

    if type(body.get("input")) is list:
        items = inspection.keyed["input"] = body["input"].copy()
        for index, item in enumerate(items):
            if "role" not in item or "tools" in item:
                items[index] = _read_item(item, inspection)
            elif type(parts := item.get("content")) is list:
                _check_parts(parts, inspection)
    return inspection


def _read_item(item: Json, inspection: Inspection) -> Json:
    kind = item.get("type") or "item_reference"
    if kind.endswith("_output"):
        if type(output := item.get("output")) is not str:
            _check_parts(output if type(output) is list else [output], inspection)
        item = inspection.number_result(item, "call_id" if "call_id" in item else "id")
    elif "call_id" in item:
        item = inspection.number_call(item, "call_id")
        if kind in _OWN_CALLS and item.get("id"):
            item = inspection.number_call(item, "id")
    elif kind == "item_reference":
        inspection.found(Obstacle.REFERENCE)
    if "tools" in item and kind != "mcp_list_tools":
        _check_tools(item["tools"], inspection)
    if "caller" in item and dig(item, "caller", "caller_id"):
        item = item | {"caller": inspection.number_result(item["caller"], "caller_id")}
    return item


def _check_parts(parts: list[Any], inspection: Inspection) -> None:
    for part in parts:
        if type(part) is dict and part.get("file_id"):
            inspection.found(Obstacle.REFERENCE)


def _check_tools(tools: list[Json] | None, inspection: Inspection) -> None:
    for tool in tools or ():
        kind = tool.get("type") or "function"
        if kind in _CALLER_RUN or kind.startswith(_SEARCH_OR_CALLER_RUN):
            continue
        if kind == "shell" and dig(tool, "environment", "type") in (None, "local"):
            continue
        if kind == "video_read" and tool.get("execution") == "client":
            continue
        inspection.found(Obstacle.HOSTED_TOOL)


def echo(answer: Json, request: Json) -> None:
    response = answer["response"] if type(answer.get("response")) is dict else answer
    if "user" in response:
        response["user"] = request.get("user")
    if "metadata" in response:
        response["metadata"] = dict(request.get("metadata") or {})
