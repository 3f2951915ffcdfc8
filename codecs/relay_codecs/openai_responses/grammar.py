"""Which texts of a response stream as deltas, and under which events."""

from typing import NamedTuple


class Text(NamedTuple):
    field: str
    delta_event: str
    done_event: str


class Parts(NamedTuple):
    field: str
    index_field: str
    added_event: str
    done_event: str
    texts: dict[str, Text]
    """By the part's type."""


def _text(field: str, event: str) -> Text:
    return Text(field, f"response.{event}.delta", f"response.{event}.done")


def _parts(field: str, event: str, **texts: Text) -> Parts:
    return Parts(
        field, f"{field}_index", f"response.{event}.added", f"response.{event}.done", texts
    )


_CONTENT = _parts(
    "content",
    "content_part",
    output_text=_text("text", "output_text"),
    refusal=_text("refusal", "refusal"),
    reasoning_text=_text("text", "reasoning_text"),
)
_SUMMARY = _parts(
    "summary", "reasoning_summary_part", summary_text=_text("text", "reasoning_summary_text")
)

ITEM_PARTS = {"message": (_CONTENT,), "reasoning": (_SUMMARY, _CONTENT)}
"""The lists of parts that stream, by the item's type."""

ITEM_TEXTS = {
    "function_call": _text("arguments", "function_call_arguments"),
    "custom_tool_call": _text("input", "custom_tool_call_input"),
    "mcp_call": _text("arguments", "mcp_call_arguments"),
    "code_interpreter_call": _text("code", "code_interpreter_call_code"),
}
"""The text that streams, by the item's type."""

ANNOTATION_EVENT = "response.output_text.annotation.added"

_TEXTS = [*ITEM_TEXTS.values(), *_CONTENT.texts.values(), *_SUMMARY.texts.values()]
_HOSTED_TOOLS = (
    *("web_search_call", "file_search_call", "code_interpreter_call", "image_generation_call"),
    *("mcp_call", "mcp_list_tools", "compaction"),
)
_STAGES = (
    *("in_progress", "searching", "interpreting", "generating", "compacting"),
    *("completed", "failed"),
)

DELTA_EVENTS = frozenset(text.delta_event for text in _TEXTS)

REDUNDANT_EVENTS = frozenset(
    {"keepalive", "ping", "response.created", "response.queued", "response.in_progress"}
    | {text.done_event for text in _TEXTS}
    | {event for parts in (_CONTENT, _SUMMARY) for event in (parts.added_event, parts.done_event)}
    | {f"response.{tool}.{stage}" for tool in _HOSTED_TOOLS for stage in _STAGES}
)
"""Events that report progress, or repeat what the final response says."""
