"""Recognises and judges Messages answers."""

from relay_codecs.codec import Flaw, Json
from relay_codecs.shapes import holds, judge, objects, reason_flaw

_USABLE_REASONS = frozenset(
    {"end_turn", "stop_sequence", "tool_use", "max_tokens", "model_context_window_exceeded"}
)
_EVENTS = frozenset(
    {"message_start", "message_delta", "message_stop"}
    | {"content_block_start", "content_block_delta", "content_block_stop"}
)
_SIGNED = frozenset({"signature", "redacted_thinking", "encrypted_content"})


def owns_answer(answer: Json) -> bool:
    return isinstance(answer.get("content"), list) and (
        "stop_reason" in answer or answer.get("type") == "message"
    )


def owns_chunk(chunk: Json) -> bool:
    kind = chunk.get("type")
    return isinstance(kind, str) and kind in _EVENTS


def reports_error(body: Json) -> bool:
    return body.get("type") == "error" or bool(body.get("error"))


@judge
def flaw(answer: Json) -> Flaw | None:
    if reports_error(answer):
        return Flaw.PROVIDER_ERROR
    objects(answer["content"])
    return reason_flaw(answer.get("stop_reason"), _USABLE_REASONS)


def is_signed(body: Json) -> bool:
    return holds(body, _SIGNED)
