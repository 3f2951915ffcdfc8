"""Recognises and judges Gemini answers.

The wire has camelCase names; the SDK's `model_dump()` has snake_case ones, and every null.
"""

from typing import Any

from relay_codecs.codec import Flaw, Json
from relay_codecs.shapes import first_flaw, holds, judge, objects, reason_flaw

# Google's older clients ask for enums as numbers.
_USABLE_REASONS = frozenset({"STOP", "MAX_TOKENS", 1, 2})
_SIGNED = frozenset({"thoughtSignature", "thought_signature"})


def owns_answer(answer: Json) -> bool:
    return "candidates" in answer or "promptFeedback" in answer or "prompt_feedback" in answer


owns_chunk = owns_answer


@judge
def flaw(answer: Json) -> Flaw | None:
    if answer.get("error"):
        return Flaw.PROVIDER_ERROR
    if is_blocked(answer):
        return Flaw.STOP_REASON
    if not answer["candidates"]:
        return Flaw.MALFORMED
    return first_flaw(map(_candidate_flaw, answer["candidates"]))


def _candidate_flaw(candidate: Json) -> Flaw | None:
    objects(parts_of(candidate))
    return finish_flaw(candidate)


def finish_flaw(candidate: Json) -> Flaw | None:
    reason = candidate.get("finishReason") or candidate.get("finish_reason")
    return reason_flaw(reason, _USABLE_REASONS)


def is_blocked(answer: Json) -> bool:
    feedback = answer.get("promptFeedback") or answer.get("prompt_feedback") or {}
    return bool(feedback.get("blockReason") or feedback.get("block_reason"))


def parts_of(candidate: Json) -> Any:
    return (candidate.get("content") or {}).get("parts") or []


def is_signed(body: Json) -> bool:
    return holds(body.get("candidates"), _SIGNED)
