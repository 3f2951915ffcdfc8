"""Outlines: enough of a request for `explain` to say where another one differs.

An outline has a `scope` and a `body`. A recording keeps the body itself. Any other entry keeps a
32-bit digest of each field, of each item of a list, and of each field of its first items.
"""

from typing import Any
from zlib import crc32

import orjson

from relay_async.cache.key import Scope
from relay_codecs.credentials import mask_arguments

_DETAILED_ITEMS = 32
PUBLIC_SCOPE = frozenset(
    {"provider", "upstream", "method", "sample", "state", "stream", "header_allowlist"}
    | {"tool", "tool_version", "arg_skip", "cache_errors", "bare_argument"}
)
"""The rest of a scope, such as header values and the partition, is kept as digests."""


def make_outline(scope: Scope, canonical_body: bytes, *, verbatim: bool) -> bytes:
    parts = {name: v if name in PUBLIC_SCOPE else _digest(v) for name, v in scope.items()}
    if verbatim:
        if "tool" in scope:
            canonical_body = orjson.dumps(mask_arguments(orjson.loads(canonical_body)))
        return orjson.dumps({"scope": parts, "body": orjson.Fragment(canonical_body)})
    fields = orjson.loads(canonical_body).items()
    return orjson.dumps({"scope": parts, "digests": {k: _digest_field(v) for k, v in fields}})


def _digest_field(value: Any) -> Any:
    if type(value) is not list:
        return _digest(value)
    first = [
        {name: _digest(part) for name, part in item.items()}
        if type(item) is dict
        else _digest(item)
        for item in value[:_DETAILED_ITEMS]
    ]
    return first + list(map(crc32, map(orjson.dumps, value[_DETAILED_ITEMS:])))


def _digest(value: Any) -> int:
    return crc32(orjson.dumps(value))
