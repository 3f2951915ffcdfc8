"""Recognises and judges Chat answers."""

from relay_codecs.codec import Flaw, Json
from relay_codecs.shapes import first_flaw, holds, judge, objects, reason_flaw

# OpenAI's reasons, then what compatible servers call the same endings.
_USABLE_REASONS = frozenset(
    {"stop", "tool_calls", "function_call", "length"}
    | {"eos", "eos_token", "end_turn", "stop_sequence", "complete", "tool_call", "tool_use"}
    | {"max_tokens", "model_length"}
)
_SIGNED = frozenset(
    {"signature", "thought_signature", "thought_signatures", "thoughtSignature"}
    | {"reasoning.encrypted", "reasoning_encrypted", "reasoning_opaque"}
    | {"encrypted_content", "redacted_thinking"}
)


def owns_answer(answer: Json) -> bool:
    return _has_choices_of(answer, "message", "chat.completion")


def owns_chunk(chunk: Json) -> bool:
    return _has_choices_of(chunk, "delta", "chat.completion.chunk")


def _has_choices_of(body: Json, field: str, kind: str) -> bool:
    choices = body.get("choices")
    if not isinstance(choices, list):
        return False
    if body.get("object") == kind:
        return True
    # Legacy completions have choices too, with neither a message nor a delta.
    return bool(choices) and isinstance(choices[0], dict) and field in choices[0]


def reports_error(body: Json) -> bool:
    # OpenAI's audio models put an error under `detail`; vLLM sends one as an object of its own.
    return bool(body.get("error") or body.get("detail")) or body.get("object") == "error"


@judge
def flaw(answer: Json) -> Flaw | None:
    if reports_error(answer) or (answer.get("x_groq") or {}).get("error"):
        return Flaw.PROVIDER_ERROR
    if not answer["choices"]:
        return Flaw.MALFORMED
    return first_flaw(map(_choice_flaw, answer["choices"]))


def _choice_flaw(choice: Json) -> Flaw | None:
    if choice.get("error"):
        return Flaw.PROVIDER_ERROR
    if found := finish_flaw(choice.get("finish_reason")):
        return found
    objects(choice["message"].get("tool_calls") or [])
    return None


def finish_flaw(reason: str | None) -> Flaw | None:
    return reason_flaw(reason and reason.lower(), _USABLE_REASONS)


def is_signed(body: Json) -> bool:
    return holds(body.get("choices"), _SIGNED)
