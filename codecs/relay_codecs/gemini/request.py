"""Reads Gemini requests, in which any field may be in camelCase or snake_case."""

import re
from typing import Any

from relay_codecs.codec import Json
from relay_codecs.request import STATE_FIELDS, Inspection, Obstacle


def _spellings(*names: str) -> frozenset[str]:
    return frozenset(names) | {re.sub("[A-Z]", r"_\g<0>", name).lower() for name in names}


_STATE_FIELDS = (
    STATE_FIELDS
    | dict.fromkeys(_spellings("cachedContent"), Obstacle.REFERENCE)
    | dict.fromkeys(_spellings("continuationToken"), Obstacle.CONVERSATION)
    | dict.fromkeys(_spellings("generationOutputConfig"), Obstacle.STORE)
)
_CONFIG_STATE = _STATE_FIELDS.keys() - STATE_FIELDS.keys()
_SCHEMAS = _spellings("responseSchema", "responseJsonSchema", "responseFormat")
_CALLS = _spellings("functionCall", "toolCall")
_RESULTS = _spellings("functionResponse", "toolResponse")
_FILES = _spellings("fileData")
# Tools that the caller runs, and hosted tools that only search or read.
_HARMLESS_TOOLS = _spellings(
    *("functionDeclarations", "computerUse", "googleSearch", "googleSearchRetrieval"),
    *("enterpriseWebSearch", "parallelAiSearch", "exaAiSearch", "googleMaps", "urlContext"),
    *("retrieval", "fileSearch"),
)


def inspect(body: Json, sure: bool) -> Inspection:
    inspection = Inspection.start(body, _STATE_FIELDS)
    inspection.names_model = bool(body.get("model"))
    config = body.get("generationConfig") or body.get("generation_config") or {}
    inspection.temperature = config.get("temperature")
    inspection.choices = config.get("candidateCount") or config.get("candidate_count")
    if not _SCHEMAS.isdisjoint(config):
        inspection.output_schema = {name: config[name] for name in _SCHEMAS.intersection(config)}
    for name in config:
        if name in _CONFIG_STATE and config[name]:
            inspection.found(_STATE_FIELDS[name])
    for tool in _as_list(body.get("tools")):
        for name, value in tool.items():
            if value is not None and name not in _HARMLESS_TOOLS:
                inspection.found(Obstacle.HOSTED_TOOL)

    if type(body["contents"]) is not str:
        contents = inspection.keyed["contents"] = _as_list(body["contents"]).copy()
        for index, content in enumerate(contents):
            if type(content) is str:
                continue
            parts = _as_list(content.get("parts"))
            for part in parts:
                if len(part) > 1 or "text" not in part:
                    content = contents[index] = content.copy()
                    content["parts"] = [_read_part(each, inspection) for each in parts]
                    break
    return inspection


def _read_part(part: Json, inspection: Inspection) -> Json:
    read = part.copy()
    for name, value in part.items():
        if value is None:
            continue
        if name in _CALLS:
            read[name] = inspection.number_call(value, "id")
        elif name in _RESULTS:
            read[name] = inspection.number_result(value, "id")
            for nested in value.get("parts") or ():
                _read_part(nested, inspection)
        elif name in _FILES:
            inspection.found(Obstacle.REFERENCE)
    return read


def _as_list(value: Any) -> list[Any]:
    """The API takes a lone object wherever it takes a list."""
    return value if type(value) is list else [] if value is None else [value]
