"""OpenAI caches prefixes by itself; a key sends one conversation to the same cache."""

from collections.abc import Iterator

from relay_codecs.codec import Json
from relay_codecs.prompts import Part, itemised, whole, with_cache_key
from relay_codecs.request import dig


def mark(body: Json, key: str | None, long_ttl: bool) -> Json:
    if not isinstance(body, dict) or not isinstance(body.get("input"), str | list | tuple):
        return body
    return with_cache_key(body, key)


def prefix(body: Json) -> Iterator[Part]:
    yield from whole(body, "model")
    yield from itemised("tools", body.get("tools"))
    if (output_format := dig(body, "text", "format")) is not None:
        yield "text.format", output_format
    yield from whole(body, "instructions")
    items = body.get("input")
    if body.get("previous_response_id") or body.get("conversation"):
        yield "input", ...  # the server holds the history, and the input only adds to it
    elif isinstance(items, str):
        yield "input[0]", {"role": "user", "content": items}
    else:
        yield from itemised("input", items)
