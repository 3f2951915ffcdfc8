"""Finds the codec for a request, an answer or a chunk."""

from functools import lru_cache
from importlib import import_module
from pathlib import Path
from pkgutil import iter_modules
from typing import Any

from relay_codecs.codec import Codec, Flaw, Json
from relay_codecs.request import ForeignShape, Inspection, inspect_raw

CODECS: dict[str, Codec] = {
    codec.surface: codec
    for folder in iter_modules([str(Path(__file__).parent)])
    if folder.ispkg
    for codec in [import_module(f"relay_codecs.{folder.name}").CODEC]
}
"""Every folder of this package is a surface, and exports its `CODEC`."""

VERSION_HEADERS = frozenset(name for codec in CODECS.values() for name in codec.version_headers)

_MISSHAPEN = (AttributeError, KeyError, TypeError)
_TELLING_ITEMS = 16

# Chat has by far the most compatible servers, so it wins where nothing else decides.
_LIKELIEST_FIRST = sorted(CODECS.values(), key=lambda codec: codec.surface != "openai_chat")


def codec_for_path(path: str) -> Codec | None:
    return next((codec for codec in _LIKELIEST_FIRST if codec.path.search(path)), None)


def codec_for_answer(answer: Any) -> Codec | None:
    if isinstance(answer, dict):
        for codec in _LIKELIEST_FIRST:
            if codec.owns_answer(answer):
                return codec
    return None


def flaw_on_any_surface(answer: Any) -> Flaw | None:
    """The signs of failure that hold whatever the API is."""
    if not isinstance(answer, dict):
        return None if answer else Flaw.MALFORMED
    status = answer.get("status")
    if answer.get("error") is not None or status in ("failed", "error"):
        return Flaw.PROVIDER_ERROR
    if status in ("cancelled", "canceled", "incomplete", "in_progress", "queued", "pending"):
        return Flaw.UNFINISHED
    return None


def codec_for_chunk(chunk: Any) -> Codec | None:
    if isinstance(chunk, dict):
        for codec in _LIKELIEST_FIRST:
            if codec.owns_chunk(chunk):
                return codec
    return None


@lru_cache(maxsize=256)
def _candidates(provider: str) -> list[Codec]:
    return sorted(_LIKELIEST_FIRST, key=lambda codec: codec.provider.name not in provider.lower())


def inspect_request(
    provider: str, body: Json, known: Codec | None = None
) -> tuple[Codec | None, Inspection]:
    """Detects a request's surface, unless the URL made it `known`, and reads the request.

    Chat and Messages requests can look the same, so the provider's name sets the order in which
    codecs are tried, and each gives way when it meets the other's shapes.
    """
    try:
        if known is None:
            for codec in _candidates(provider):
                if codec.marker_field in body:
                    try:
                        return codec, codec.inspect(body, False)
                    except ForeignShape:
                        known = known or codec
        if known is not None:
            return known, known.inspect(body, True)
    except _MISSHAPEN:
        pass
    return None, inspect_raw(body)


def certain_codec(provider: str, body: Json) -> Codec | None:
    """A request's surface, where a wrong guess would do harm; `None` if it could be several."""
    likeliest = _candidates(provider)[0]
    if likeliest.provider.name in provider.lower() and _fits(likeliest, _ends_of(likeliest, body)):
        return likeliest
    fitting = [codec for codec in _candidates(provider) if _fits(codec, body)]
    if len(fitting) > 1 and fitting[0].provider.name not in provider.lower():
        fitting = [codec for codec in fitting if body.keys() >= codec.required_fields]
        return fitting[0] if len(fitting) == 1 else None
    return fitting[0] if fitting else None


def _ends_of(codec: Codec, body: Json) -> Json:
    """A request without the middle of its history, which says nothing new about its surface."""
    history = body.get(codec.marker_field)
    if type(history) is not list or len(history) <= 2 * _TELLING_ITEMS:
        return body
    return body | {codec.marker_field: history[:_TELLING_ITEMS] + history[-_TELLING_ITEMS:]}


def _fits(codec: Codec, body: Json) -> bool:
    try:
        return codec.marker_field in body and bool(codec.inspect(body, False))
    except (ForeignShape, *_MISSHAPEN):
        return False
