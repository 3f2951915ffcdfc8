"""Replays a Messages answer as events."""

import orjson

from relay_codecs.anthropic_messages.assemble import as_aggregate, assemble
from relay_codecs.codec import Json
from relay_codecs.replaying import clone, round_trips, split
from relay_codecs.sse import frame_named

frame = frame_named

_ENDING_FIELDS = ("stop_reason", "stop_sequence", "stop_details", "container")
_TOOL_USES = ("tool_use", "server_tool_use", "mcp_tool_use")


def replay(answer: Json, usage: bool | None, piece: int | None) -> list[Json]:
    started = {"type": "message", "role": "assistant", **answer, "content": []}
    ending = {}
    for field in _ENDING_FIELDS:
        if field in answer:
            ending[field] = answer[field]
            started[field] = None
    # The SDK needs a usage object in both events, even an empty one.
    counts = answer.get("usage") or {}
    started["usage"] = clone(counts)
    if counts.get("output_tokens"):
        started["usage"]["output_tokens"] = 0
    closing = {"type": "message_delta", "delta": ending, "usage": counts}
    if "context_management" in started:
        closing["context_management"] = started.pop("context_management")

    events: list[Json] = [{"type": "message_start", "message": started}]
    for index, block in enumerate(answer["content"]):
        opening = block.copy()
        events.append({"type": "content_block_start", "index": index, "content_block": opening})
        for delta in _take_deltas(opening, piece):
            events.append({"type": "content_block_delta", "index": index, "delta": delta})
        events.append({"type": "content_block_stop", "index": index})
    events += closing, {"type": "message_stop"}
    return events


def replays_exactly(answer: Json) -> bool:
    # A streaming client builds `incomplete_content` itself, from a withdrawn block's deltas.
    return not answer.get("incomplete_content") and round_trips(
        answer, replay, assemble, as_aggregate
    )


def _take_deltas(block: Json, piece: int | None) -> list[Json]:
    """Moves what streams out of a block, leaving the block as it starts."""
    kind = block.get("type")
    deltas: list[Json] = []
    if kind == "text":
        if citations := block.get("citations"):
            block["citations"] = []
            deltas += [{"type": "citations_delta", "citation": cited} for cited in citations]
        _take_text(deltas, block, "text", piece)
    elif kind == "thinking":
        _take_text(deltas, block, "thinking", piece)
        _take_text(deltas, block, "signature", None)
    elif kind in _TOOL_USES and isinstance(block.get("input"), dict):
        # Live, an empty input still has one delta, with no text.
        texts = split(orjson.dumps(block["input"]).decode(), piece) if block["input"] else ("",)
        deltas += [{"type": "input_json_delta", "partial_json": text} for text in texts]
        block["input"] = {}
    elif kind == "compaction" and "content" in block:
        moved: Json = {
            field: block[field] for field in ("content", "encrypted_content") if field in block
        }
        deltas.append({"type": "compaction_delta", **moved})
        block.update(dict.fromkeys(moved))
    return deltas


def _take_text(deltas: list[Json], block: Json, field: str, piece: int | None) -> None:
    if block.get(field):
        for text in split(block[field], piece):
            deltas.append({"type": f"{field}_delta", field: text})
        block[field] = ""
