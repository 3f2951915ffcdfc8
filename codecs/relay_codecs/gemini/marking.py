"""Gemini caches prefixes by itself, and its requests have nothing to mark."""

from collections.abc import Iterator

from relay_codecs.codec import Json
from relay_codecs.prompts import Part, itemised, whole


def mark(body: Json, key: str | None, long_ttl: bool) -> Json:
    return body


def prefix(body: Json) -> Iterator[Part]:
    yield from whole(body, "model")
    if cached := body.get("cachedContent") or body.get("cached_content"):
        yield "cachedContent", cached
    yield from itemised("tools", body.get("tools"))
    if system := body.get("systemInstruction") or body.get("system_instruction"):
        yield "systemInstruction", _as_content(system)
    contents = body.get("contents")
    if isinstance(contents, str):
        contents = [{"role": "user", **_as_content(contents)}]
    yield from itemised("contents", [contents] if isinstance(contents, dict) else contents)


def _as_content(value: Json | str) -> Json:
    return {"parts": [{"text": value}]} if isinstance(value, str) else value
