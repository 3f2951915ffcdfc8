"""Recognises and judges Responses answers."""

from relay_codecs.codec import Flaw, Json
from relay_codecs.shapes import holds, judge, objects

_SIGNED = frozenset({"encrypted_content", "fingerprint", "signature"})


def owns_answer(answer: Json) -> bool:
    if answer.get("object"):
        return bool(answer["object"] == "response")
    return "status" in answer and isinstance(answer.get("output"), list)


def owns_chunk(chunk: Json) -> bool:
    kind = chunk.get("type")
    return isinstance(kind, str) and kind.startswith("response.")


@judge
def flaw(answer: Json) -> Flaw | None:
    status = answer.get("status")
    if answer.get("error") or status == "failed":
        return Flaw.PROVIDER_ERROR
    if status in (None, "queued", "in_progress"):
        return Flaw.UNFINISHED
    if status != "completed" or (answer.get("incomplete_details") or {}).get("reason"):
        return Flaw.STOP_REASON
    objects(answer["output"])
    return None


def is_signed(body: Json) -> bool:
    response = body.get("response")
    output = (response if isinstance(response, dict) else body).get("output")
    return holds([output, body.get("item")], _SIGNED)
