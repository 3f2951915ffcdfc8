"""Reads usage from Gemini answers and chunks, as the wire or the SDK spells them."""

from relay_codecs.codec import Json
from relay_codecs.usage import Usage, count, inclusive_usage, model_name


def usage_fields(body: Json) -> Json | None:
    fields = body.get("usageMetadata") or body.get("usage_metadata")
    return fields if isinstance(fields, dict) else None


def read_usage(fields: Json) -> Usage:
    answer = count(fields, "candidatesTokenCount", "candidates_token_count") or 0
    thoughts = count(fields, "thoughtsTokenCount", "thoughts_token_count") or 0
    completion = answer + thoughts
    total = count(fields, "totalTokenCount", "total_token_count")
    prompt = count(fields, "promptTokenCount", "prompt_token_count")
    if prompt is None:  # some answers leave it to be worked out from the total
        prompt = max((total or 0) - completion, 0)
    else:
        prompt += count(fields, "toolUsePromptTokenCount", "tool_use_prompt_token_count") or 0
    if total == prompt + thoughts:  # a last chunk withdraws an earlier count by leaving it out
        completion = thoughts
    read = count(fields, "cachedContentTokenCount", "cached_content_token_count")
    return inclusive_usage(prompt, completion, total, read, None)


def model_of(body: Json) -> str | None:
    name = model_name(body.get("modelVersion") or body.get("model_version"))
    return name and name.removeprefix("models/")
