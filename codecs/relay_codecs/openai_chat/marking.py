"""OpenAI caches prefixes by itself; a key sends one conversation to the same cache."""

from collections.abc import Iterator

from relay_codecs.codec import Json
from relay_codecs.prompts import Part, itemised, whole, with_cache_key


def mark(body: Json, key: str | None, long_ttl: bool) -> Json:
    if not isinstance(body, dict) or not isinstance(body.get("messages"), list | tuple):
        return body
    return with_cache_key(body, key)


def prefix(body: Json) -> Iterator[Part]:
    yield from whole(body, "model")
    yield from itemised("tools", body.get("tools"))
    yield from itemised("functions", body.get("functions"))
    yield from whole(body, "response_format")  # a schema is put ahead of the system message
    yield from itemised("messages", body.get("messages"))
