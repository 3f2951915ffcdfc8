"""The recording format: an entry as a JSON file for people and for git.

It holds no timestamp, so that recording the same exchange gives the same bytes. Users commit these
files, so whatever format 1 has allowed must stay readable.
"""

import json
import re
from base64 import b64decode, b64encode
from contextlib import suppress
from types import NoneType
from typing import Any

import orjson

from relay_async.backends import fingerprint
from relay_async.cache.entry import Entry
from relay_async.cache.exact_json import parse
from relay_async.reasons import Declined
from relay_codecs.credentials import without_echoed_credentials
from relay_codecs.surfaces import CODECS

RECORDING_VERSION = 1
SIGNATURE = "relay_async_recording"
HEAD_BYTES = 1024
"""The fingerprint lies within this much of a file, even one whose fields a formatter sorted."""

_KEY = re.compile("[0-9a-f]{64}")
_CONFLICT_MARKER = re.compile(r"^(<{7}|={7}|>{7})", re.MULTILINE)
_FINGERPRINT = re.compile(rb'"fingerprint"\s*:\s*"([0-9a-f]{%d})"' % (2 * fingerprint.SIZE))

# How servers space their JSON. Naming it lets a body be shown as JSON and replayed byte for byte.
_LAYOUTS: dict[str, dict[str, Any]] = {
    "compact": {"separators": (",", ":")},
    "spaced": {},
    "indent 2": {"indent": 2},
    "indent 4": {"indent": 4},
}
_FINAL_NEWLINE = ", newline"

# The values that each fact may have, or their types.
_FACTS: dict[str, tuple[object, ...]] = {
    "form": ("answer", "chunks", "http"),
    "usage": ("asked", "unasked", "missing"),
    "surface": (*CODECS, None),
    "status": tuple(range(200, 500)),
    "name": (str,),
    "tokens": (int, NoneType),
    **dict.fromkeys(["own_ttl", "replayable"], (bool,)),
    **dict.fromkeys(["ttl_seconds", "cost_usd"], (int, float, NoneType)),
    **dict.fromkeys(["model", "tool_ids", "echo", "content_type"], (str, NoneType)),
}


def to_recording(namespace: str, entry: Entry) -> bytes:
    facts = entry.facts()
    facts.pop("created", None)
    outline = orjson.loads(entry.outline)
    document = {
        SIGNATURE: RECORDING_VERSION,
        "namespace": namespace,
        "key": facts.pop("key"),
        "fingerprint": fingerprint.fingerprint(entry.outline).hex(),
        "scope": dict(sorted(outline["scope"].items())),
        "request": outline["body"],
        **_response(entry, is_tool="tool" in outline["scope"]),
        "facts": facts,
    }
    return orjson.dumps(document, option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE)


def _response(entry: Entry, *, is_tool: bool) -> dict[str, Any]:
    """The most readable form that gives the body back."""
    with suppress(Declined):
        value = parse(entry.body, exact=True)
        safe = value if is_tool else without_echoed_credentials(value)
        if safe != value or orjson.dumps(value) == entry.body:
            return {"response": safe}
        for name in _LAYOUTS:
            layout = name + _FINAL_NEWLINE * entry.body.endswith(b"\n")
            if _lay_out(value, layout) == entry.body:
                return {"response": value, "response_layout": layout}
        if entry.form != "http":  # A model's answer is its JSON, whatever the bytes were.
            return {"response": value}
    try:
        return {"response_lines": [line.decode() for line in entry.body.splitlines(keepends=True)]}
    except UnicodeDecodeError:
        return {"response_base64": b64encode(entry.body).decode()}


def _lay_out(value: Any, layout: str) -> bytes:
    name = layout.removesuffix(_FINAL_NEWLINE)
    if name not in _LAYOUTS:
        raise ValueError("response_layout is not valid")
    text = json.dumps(value, ensure_ascii=False, **_LAYOUTS[name])
    return (text if name == layout else text + "\n").encode()


def from_recording(data: bytes) -> tuple[str, Entry]:
    """The namespace and the entry. Raises `ValueError`, saying what is wrong with the file."""
    text = ""
    try:
        text = data.decode(json.detect_encoding(data))
        document = orjson.loads(text)
        if document[SIGNATURE] == RECORDING_VERSION:
            return _typed(document, "namespace", str), _entry(document)
    except KeyError as error:
        raise ValueError(f"has no {error} field") from None
    except (ValueError, TypeError, AttributeError) as error:
        if _CONFLICT_MARKER.search(text):
            raise ValueError("has merge-conflict markers") from None
        raise ValueError(f"is damaged ({error})") from None
    raise ValueError(f"is not in format {RECORDING_VERSION}, the only one that this release reads")


def fingerprint_in(head: bytes) -> bytes | None:
    found = _FINGERPRINT.search(head)
    return bytes.fromhex(found[1].decode()) if found else None


def _entry(document: dict[str, Any]) -> Entry:
    if not _KEY.fullmatch(key := _typed(document, "key", str)):
        raise ValueError("key is not valid")
    facts = _typed(document, "facts", dict)
    for name, value in facts.items():
        allowed = _FACTS.get(name, ())
        if type(value) not in allowed and value not in allowed:
            raise ValueError(f"facts.{name} is not valid")
    outline = {"scope": _typed(document, "scope", dict), "body": _typed(document, "request", dict)}
    entry = Entry(_body(document), orjson.dumps(outline), key, **facts)
    if entry.surface is not None and not _fits_surface(document["response"], entry):
        raise ValueError(f"response is not an answer of {entry.surface}")
    return entry


def _body(document: dict[str, Any]) -> bytes:
    if "response_base64" in document:
        return b64decode(document["response_base64"], validate=True)
    if "response_lines" in document:
        return "".join(_typed(document, "response_lines", list)).encode()
    if "response_layout" in document:
        return _lay_out(document["response"], document["response_layout"])
    return orjson.dumps(document["response"])


def _fits_surface(response: Any, entry: Entry) -> bool:
    parts = response if entry.form == "chunks" else [response]
    return type(parts) is list and bool(parts) and all(type(part) is dict for part in parts)


def _typed(document: dict[str, Any], name: str, kind: type) -> Any:
    if type(value := document[name]) is not kind:
        raise ValueError(f"{name} is not valid")
    return value
