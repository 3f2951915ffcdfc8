import dataclasses
import datetime
import enum
import json
import math
import uuid
from collections import OrderedDict

import pytest
import rfc8785
from hypothesis import example, given, settings
from hypothesis import strategies as st

from relay_async.cache.exact_json import canonical, dump, parse
from relay_async.reasons import Declined
from tests.resources import recordings

TRICKY = st.text('a\x00\x1f\x7f"\\é\u2028\ue000\uff5e\ufe0f\U0001f600\U0010ffff', max_size=3)
SCALARS = (
    st.none()
    | st.booleans()
    | st.integers(-(2**53) + 1, 2**53 - 1)
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.builds(lambda m, e: m * 10.0**e, st.integers(-999, 999), st.integers(-25, 25))
    | st.text()
    | TRICKY
)
VALUES = st.recursive(
    SCALARS, lambda inner: st.lists(inner) | st.dictionaries(TRICKY | st.text(), inner)
)


@settings(max_examples=400)
@given(st.dictionaries(TRICKY, VALUES))
@example({"\U0001f600": 1, "\uff5e": 2})
@example({"a": [1.0, -0.0, 1e16, 1e21, 1e-5, 1e-6, 1e-7, 2.0**53, 0.1], "b": {"c": 0.0}})
def test_canonical_bytes_are_those_of_rfc8785(document):
    assert canonical(document) == rfc8785.dumps(document)


def test_every_recorded_request_has_the_bytes_of_rfc8785():
    for recording in recordings():
        assert canonical(recording["request"]) == rfc8785.dumps(recording["request"])


@given(VALUES)
def test_a_dump_reads_back_with_the_same_types(value):
    assert repr(json.loads(dump(value))) == repr(value)


class Colour(enum.Enum):
    RED = "red"


class Role(enum.StrEnum):
    USER = "user"


@dataclasses.dataclass
class Point:
    x: int


NOT_JSON = [
    (1, 2),
    {1},
    b"bytes",
    uuid.UUID(int=1),
    Colour.RED,
    Role.USER,
    Point(1),
    datetime.date(2020, 1, 1),
    OrderedDict(a=1),
    {1: "a"},
    {Role.USER: "a"},
    "\ud800",
    {"\ud800": 1},
    object(),
]


@pytest.mark.parametrize("value", [*NOT_JSON, math.nan, -math.inf], ids=lambda v: type(v).__name__)
@pytest.mark.parametrize("beside", [None, 0.0, 2**53])
@pytest.mark.parametrize("encode", [canonical, dump])
def test_what_json_would_change_is_refused(encode, value, beside):
    with pytest.raises(Declined):
        encode({"beside": beside, "deep": [{"inside": [value]}]})


def nested(depth):
    value = 1
    for _ in range(depth):
        value = {"a": value}
    return value


def test_nesting_stops_at_200():
    assert canonical(nested(200)) == rfc8785.dumps(nested(200))
    for depth in (201, 300, 5000):
        with pytest.raises(Declined, match="nesting_too_deep"):
            canonical(nested(depth))


def test_a_cycle_is_refused_at_once():
    loop = []
    loop += [loop, loop]
    for encode in (canonical, dump):
        with pytest.raises(Declined):
            encode({"a": loop})


def test_parsing_keeps_integers_past_64_bits_apart():
    assert parse(b"[18446744073709551617]") == [2**64 + 1]
    with pytest.raises(Declined):
        parse(b"[18446744073709551617]", exact=True)
