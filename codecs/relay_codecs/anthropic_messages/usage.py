"""Reads usage from Messages answers and events."""

from dataclasses import replace

from relay_codecs.codec import Json
from relay_codecs.request import dig
from relay_codecs.usage import Usage, count, model_name


def usage_fields(body: Json) -> Json | None:
    fields = dig(body, "message", "usage") if "message" in body else body.get("usage")
    return fields if isinstance(fields, dict) else None


def read_usage(fields: Json) -> Usage:
    usage = _read_counts(fields)
    if "iterations" in fields:
        # Compaction is billed but left out of the top-level counts. It is not the answer's context.
        for compaction in _iterations(fields, "compaction"):
            usage += replace(_read_counts(compaction), context_tokens=0)
    return usage


def _read_counts(fields: Json) -> Usage:
    prompt = count(fields, "input_tokens") or 0
    completion = count(fields, "output_tokens") or 0
    read = count(fields, "cache_read_input_tokens")
    written = count(fields, "cache_creation_input_tokens")
    context = prompt + (read or 0) + (written or 0)
    for_an_hour = written and count(fields.get("cache_creation"), "ephemeral_1h_input_tokens")
    return Usage(prompt, completion, context + completion, read, written, context, for_an_hour or 0)


def _iterations(fields: Json, kind: str) -> list[Json]:
    steps = fields.get("iterations")
    return [step for step in steps if dig(step, "type") == kind] if isinstance(steps, list) else []


def model_of(body: Json) -> str | None:
    if "message" in body:
        return model_name(dig(body, "message", "model"))
    if "model" in body:
        return model_name(body["model"])
    # When a fallback model takes over a stream, the closing usage names it.
    fallbacks = _iterations(usage_fields(body) or {}, "fallback_message")
    return model_name(fallbacks[-1].get("model")) if fallbacks else None
