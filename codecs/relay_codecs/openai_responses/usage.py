"""Reads usage from Responses answers and events."""

from relay_codecs.codec import Json
from relay_codecs.request import dig
from relay_codecs.usage import Usage, count, inclusive_usage, model_name


def usage_fields(body: Json) -> Json | None:
    fields = dig(body, "response", "usage") if "response" in body else body.get("usage")
    return fields if isinstance(fields, dict) else None


def read_usage(fields: Json) -> Usage:
    details = fields.get("input_tokens_details")
    return inclusive_usage(
        count(fields, "input_tokens") or 0,
        count(fields, "output_tokens") or 0,
        count(fields, "total_tokens"),
        count(details, "cached_tokens"),
        count(details, "cache_write_tokens"),
    )


def model_of(body: Json) -> str | None:
    return model_name(dig(body, "response", "model") if "response" in body else body.get("model"))
