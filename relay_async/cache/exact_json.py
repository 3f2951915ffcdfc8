"""JSON that means exactly what the Python value did, or a refusal.

orjson is fast but forgiving: it writes NaN as null, and tuples, enums and UUIDs as their nearest
JSON. That would give wrong hits, so every value is also checked. A Python walk over a long request
costs more than hashing it, so the check goes a level at a time, with `gc.get_referents` listing
all the children of a level in C.
"""

import json
import math
from collections.abc import Iterator
from gc import get_referents
from itertools import chain
from typing import Any

import orjson
import rfc8785

from relay_async.reasons import Declined, Reason

MAX_DEPTH = 200
_MAX_INTEGER = 2**53

_WITHOUT_FLOAT = frozenset({dict, list, str, int, bool, type(None)})
_PLAIN = _WITHOUT_FLOAT | {float}
_NEVER_RESPELT = _WITHOUT_FLOAT - {dict, list}
_STRICT = (
    orjson.OPT_PASSTHROUGH_DATACLASS
    | orjson.OPT_PASSTHROUGH_DATETIME
    | orjson.OPT_PASSTHROUGH_SUBCLASS
)
_CANONICAL = _STRICT | orjson.OPT_SORT_KEYS | orjson.OPT_STRICT_INTEGER

# Most requests have no floats but these, at the top level, and then need no second dump.
_WHOLE_SETTINGS = (0.0, 1.0)
_Spellings = dict[float, int | orjson.Fragment]

_DIGITS_TO_ZERO = bytes(48 if 48 <= byte <= 57 else 32 for byte in range(256))
_LONG_NUMBER = b"0" * 19


def parse(data: bytes, *, exact: bool = False) -> Any:
    """Parses JSON from outside, without orjson's rounding of integers past 64 bits.

    With `exact`, refuses such integers, for JSON that is stored and so parsed again.
    """
    try:
        if _LONG_NUMBER not in data.translate(_DIGITS_TO_ZERO):
            return orjson.loads(data)
        value = json.loads(data.decode())
    except (ValueError, RecursionError):
        raise Declined(Reason.UNPARSEABLE) from None
    if exact:
        dump(value)
    return value


def dump_unchecked(value: Any) -> bytes:
    """Copied, because orjson's own result holds on to 4 kB, or to many times a long string."""
    return memoryview(orjson.dumps(value, option=_STRICT)).tobytes()


def dump(value: Any) -> bytes:
    """JSON that parses back to the same value, with the same types."""
    try:
        data = dump_unchecked(value)
    except TypeError:
        raise Declined(Reason.NOT_JSON) from None
    if not all(map(math.isfinite, _floats_in(value))):
        raise Declined(Reason.UNREPRESENTABLE_NUMBER)
    return data


def canonical(document: dict[str, Any]) -> bytes:
    """The RFC 8785 form of a JSON object."""
    for value in document.values():
        if type(value) is float:
            document = document | {
                k: int(v) for k, v in document.items() if type(v) is float and v in _WHOLE_SETTINGS
            }
            break
    try:
        # First, because this is what stops at a cycle.
        data = orjson.dumps(document, option=_CANONICAL)
    except TypeError:
        return _canonical_by_the_book(document)

    if floats := _floats_in(document):
        odd = {number: _spell(number) for number in set(floats) if not _is_spelt_alike(number)}
        if odd:
            respelt = _respell_fields(document, odd, sum(map(odd.__contains__, floats)))
            data = orjson.dumps(respelt, option=_CANONICAL)
    # The RFC sorts keys by UTF-16 unit and orjson by code point. They disagree only between a
    # character past U+FFFF and one from U+E000, which starts with one of these bytes.
    if (0xEF in data or 0xEE in data) and _has_astral_key(document):
        return _canonical_by_the_book(document)
    return data


def _floats_in(value: Any) -> list[float]:
    """Checks that an acyclic value is plain JSON, and lists its floats."""
    floats: list[float] = []
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        if not _WITHOUT_FLOAT.issuperset(map(type, level)):
            if not _PLAIN.issuperset(map(type, level)):
                raise Declined(Reason.NOT_JSON)
            floats += [item for item in level if type(item) is float]
        if not (level := get_referents(*level)):
            return floats
    raise Declined(Reason.TOO_DEEP)


def _is_spelt_alike(number: float) -> bool:
    return 1e-4 <= abs(number) < 1e15 and not number.is_integer()


def _spell(number: float) -> int | orjson.Fragment:
    """What orjson will write as the RFC writes this float."""
    if not math.isfinite(number):
        raise Declined(Reason.UNREPRESENTABLE_NUMBER)
    if number.is_integer() and abs(number) < _MAX_INTEGER:
        return int(number)
    return orjson.Fragment(rfc8785.dumps(number))


def _respell_fields(document: dict[str, Any], odd: _Spellings, count: int) -> dict[str, Any]:
    """Respells the smallest fields first, and stops before the history if it can."""
    result, found = document.copy(), list[float]()
    for name in sorted(document, key=lambda name: _length(document[name])):
        result[name] = _respell(document[name], odd, found)
        if len(found) == count:
            break
    return result


def _length(value: Any) -> int:
    return len(value) if type(value) is list else 0


def _respell(value: Any, odd: _Spellings, found: list[float]) -> Any:
    kind = type(value)
    if kind is dict:
        value = value.copy()
        for name, item in value.items():
            if type(item) not in _NEVER_RESPELT:
                value[name] = _respell(item, odd, found)
    elif kind is list:
        return [v if type(v) in _NEVER_RESPELT else _respell(v, odd, found) for v in value]
    elif kind is float and value in odd:
        found.append(value)
        return odd[value]
    return value


def _has_astral_key(value: Any) -> bool:
    keys = "".join(chain.from_iterable(_objects_in(value)))
    return not keys.isascii() and max(keys) > "\uffff"


def _objects_in(value: Any) -> Iterator[dict[str, Any]]:
    level = [value]
    while level:
        yield from [item for item in level if type(item) is dict]
        level = get_referents(*level)


def _canonical_by_the_book(document: dict[str, Any]) -> bytes:
    try:
        return rfc8785.dumps(_checked(document, 0))
    except rfc8785.FloatDomainError:
        raise Declined(Reason.UNREPRESENTABLE_NUMBER) from None
    except ValueError:
        raise Declined(Reason.NOT_JSON) from None


def _checked(value: Any, depth: int) -> Any:
    """A copy that `rfc8785` takes, of a value that is plain JSON."""
    kind = type(value)
    if kind not in _PLAIN or (kind is dict and not all(type(key) is str for key in value)):
        raise Declined(Reason.NOT_JSON)
    if depth > MAX_DEPTH:
        raise Declined(Reason.TOO_DEEP)
    if kind is dict:
        return {key: _checked(item, depth + 1) for key, item in value.items()}
    if kind is list:
        return [_checked(item, depth + 1) for item in value]
    if kind is int and abs(value) >= _MAX_INTEGER:
        if abs(value) > _MAX_INTEGER:
            raise Declined(Reason.UNREPRESENTABLE_NUMBER)
        return float(value)  # Exact, but `rfc8785` takes it only as a float.
    return value
