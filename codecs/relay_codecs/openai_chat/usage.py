"""Reads usage from Chat answers and chunks."""

from relay_codecs.codec import Json
from relay_codecs.request import dig
from relay_codecs.usage import Usage, count, inclusive_usage, model_name

# Where DeepSeek, Mistral, Together and proxies for Claude report cache reads.
_OTHER_READS = (
    "prompt_cache_hit_tokens",
    "num_cached_tokens",
    "cached_tokens",
    "cache_read_input_tokens",
)


def usage_fields(body: Json) -> Json | None:
    fields = body.get("usage")
    if fields is None:
        if "x_groq" not in body:
            return None
        fields = dig(body, "x_groq", "usage")
    return fields if isinstance(fields, dict) else None


def read_usage(fields: Json) -> Usage:
    prompt = count(fields, "prompt_tokens") or 0
    completion = count(fields, "completion_tokens") or 0
    total = count(fields, "total_tokens")
    if total and total > prompt + completion:
        # xAI leaves reasoning out of `completion_tokens`.
        reasoning = count(fields.get("completion_tokens_details"), "reasoning_tokens")
        if reasoning == total - prompt - completion:
            completion = total - prompt
    details = fields.get("prompt_tokens_details")
    read = count(details, "cached_tokens")
    if read is None:
        read = count(fields, *_OTHER_READS)
    written = count(details, "cache_write_tokens")
    if written is None:
        written = count(fields, "cache_creation_input_tokens")
    return inclusive_usage(prompt, completion, total, read, written)


def model_of(body: Json) -> str | None:
    return model_name(body.get("model"))
