"""Keys: SHA-256 over the RFC 8785 form of all that decides an answer."""

import re
from collections.abc import Mapping
from functools import lru_cache
from hashlib import sha256
from typing import Any

import orjson

from relay_async.cache.exact_json import canonical
from relay_async.reasons import Declined, Reason
from relay_codecs.credentials import is_credential
from relay_codecs.surfaces import VERSION_HEADERS

KEY_VERSION = 1
MAX_REQUEST_BYTES = 64 * 2**20
DISPATCH_HEADER = "x-nemo-relay-internal-dispatch-backend"
KEY_PREFIX = "sha256:"

Scope = dict[str, Any]
"""What is keyed besides the body: ASCII names for strings, small integers and lists of them."""


def digest(data: bytes) -> str:
    return sha256(data).hexdigest()


def canonical_body(body: dict[str, Any]) -> bytes:
    data = canonical(body)
    if len(data) > MAX_REQUEST_BYTES:
        raise Declined(Reason.TOO_LARGE)
    return data


def make_key(namespace: str, surface: str, scope: Scope, body_digest: str) -> str:
    document = [KEY_VERSION, namespace, surface, scope, body_digest]
    try:
        # For what a scope may hold, this is the RFC 8785 form.
        return sha256(orjson.dumps(document, option=orjson.OPT_SORT_KEYS)).hexdigest()
    except TypeError:
        raise Declined(Reason.NOT_JSON) from None


def sample_key(key: str, number: int) -> str:
    """The key of the n-th sample of a request, counting from 0."""
    return digest(orjson.dumps([key, number]))


def parse_key(key_hash: str) -> str:
    """The key in a mark's `key_hash` or a `Cache-Status` header."""
    key = key_hash.removeprefix(KEY_PREFIX)
    if not re.fullmatch("[0-9a-f]{64}", key):
        raise ValueError(f"A key is 64 hex digits, with or without {KEY_PREFIX}")
    return key


def keyed_header_names(allowlist: list[str]) -> frozenset[str]:
    return VERSION_HEADERS | {DISPATCH_HEADER, *allowlist}


def keyed_headers(headers: Mapping[str, str], names: frozenset[str]) -> list[tuple[str, str]]:
    if not (found := _named(tuple(headers), names)):
        return []
    return sorted([(name.lower(), str(headers[name])) for name in found])


@lru_cache(maxsize=256)
def _named(given: tuple[str, ...], names: frozenset[str]) -> list[str]:
    """A client sends the same names each time, and most are not keyed."""
    return [name for name in given if name.lower() in names]


def credentials_in(headers: Mapping[str, str]) -> list[tuple[str, str]]:
    """The headers that say who is calling. Their names are in lower case."""
    return [(name, headers[name]) for name in _credential_names(tuple(headers))]


@lru_cache(maxsize=256)
def _credential_names(given: tuple[str, ...]) -> list[str]:
    # Providers set cookies that change all the time, so they count only in place of a key.
    return sorted(filter(is_credential, given)) or ["cookie"] * ("cookie" in given)
