"""The recording format: an entry as a JSON file for people and for git.

It holds no timestamp, so that recording the same exchange gives the same bytes.
"""

import re
from base64 import b64decode, b64encode
from typing import Any

import orjson

from relay_async.cache.entry import Entry

RECORDING_VERSION = 1
SIGNATURE = "relay_async_recording"

_CONFLICT_MARKER = re.compile(rb"^(<{7}|>{7}) ", re.MULTILINE)


def to_recording(namespace: str, entry: Entry) -> bytes:
    facts = entry.facts()
    facts.pop("created", None)
    outline = orjson.loads(entry.outline)
    document = {
        SIGNATURE: RECORDING_VERSION,
        "namespace": namespace,
        "key": facts.pop("key"),
        "scope": outline["scope"],
        "request": outline["body"],
        **_response(entry),
        "facts": facts,
    }
    return orjson.dumps(document, option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE)


def _response(entry: Entry) -> dict[str, Any]:
    if entry.form != "http":
        return {"response": orjson.loads(entry.body)}
    try:
        return {"response_text": entry.body.decode()}
    except UnicodeDecodeError:
        return {"response_base64": b64encode(entry.body).decode()}


def from_recording(data: bytes) -> tuple[str, Entry]:
    """The namespace and the entry. Raises `ValueError`, saying what is wrong with the file."""
    try:
        document = orjson.loads(data.decode("utf-8-sig"))
        if document[SIGNATURE] == RECORDING_VERSION:
            outline = orjson.dumps({"scope": dict(document["scope"]), "body": document["request"]})
            entry = Entry(_body(document), outline, document["key"], **document["facts"])
            return document["namespace"], entry
    except KeyError as error:
        raise ValueError(f"has no {error} field") from None
    except (ValueError, TypeError, AttributeError) as error:
        if _CONFLICT_MARKER.search(data):
            raise ValueError("has merge-conflict markers") from None
        raise ValueError(f"is damaged ({error})") from None
    raise ValueError(f"is not in format {RECORDING_VERSION}, the only one that this release reads")


def _body(document: dict[str, Any]) -> bytes:
    if "response_base64" in document:
        return b64decode(document["response_base64"], validate=True)
    if "response_text" in document:
        return str.encode(document["response_text"])
    return orjson.dumps(document["response"])
