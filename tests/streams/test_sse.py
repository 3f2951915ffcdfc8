import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from relay_codecs.sse import Event, SSEParser, encode_event, frame_named
from tests.streams.samples import TEXT

PAYLOAD = json.dumps({"text": TEXT}, ensure_ascii=False).encode()
BODY = (
    b"\xef\xbb\xbfevent: first\r\ndata: " + PAYLOAD + b"\r\n\r\n"
    b": keep-alive\n\nid: 7\nretry: 10\ndata:tight\n\n"
    b"data: one\rdata\rdata:  two\r\r"
    b"event: error\n\n"
    b"data: [DONE]"
)
EVENTS = [
    Event("first", PAYLOAD),
    Event(None, b"tight"),
    Event(None, b"one\n\n two"),
    Event("error", b""),
    Event(None, b"[DONE]"),
]
FRAGMENTS = [b"data:", b"data: ", b"event: ", b":", b"\n", b"\r", b"\r\n", b" ", b"\xef\xbb\xbf"]


def parse(*pieces):
    parser = SSEParser()
    events = [event for piece in pieces for event in parser.feed(piece)]
    return events + parser.close(), parser.stray


def bytewise(body):
    return [body[at : at + 1] for at in range(len(body))]


def test_a_body_parses_the_same_split_at_any_byte():
    for at in range(len(BODY) + 1):
        assert parse(BODY[:at], b"", BODY[at:]) == (EVENTS, False)
    assert parse(*bytewise(BODY)) == (EVENTS, False)


@given(st.lists(st.sampled_from(FRAGMENTS) | st.binary(max_size=3), max_size=30))
def test_any_bytes_parse_the_same_however_they_are_split(pieces):
    body = b"".join(pieces)
    assert parse(*pieces) == parse(body) == parse(*bytewise(body))


@pytest.mark.parametrize("end", [b"\n\n", b"\r\r", b"\r\n\r\n"])
def test_an_event_is_given_as_soon_as_it_ends(end):
    parser = SSEParser()
    assert parser.feed(b"data: 1" + end) == [Event(None, b"1")]
    assert parser.close() == []


@pytest.mark.parametrize(
    "text", [b'{\n  "error": {\n    "code": 503\n  }\n}\n', b"<html>Busy</html>", b" data: 2\n\n"]
)
def test_content_that_is_not_sse_is_noticed(text):
    assert parse(b"data: 1\n\n", text) == ([Event(None, b"1")], True)


def test_a_long_line_may_come_in_small_pieces():
    events, _ = parse(b"data: ", *[b"x" * 64] * 100_000)
    assert events == [Event(None, b"x" * 6_400_000)]


@given(st.binary(), st.none() | st.text("abc._é", min_size=1))
def test_an_encoded_event_parses_back(data, name):
    expected = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    assert parse(encode_event(data, name)) == ([Event(name, expected)], False)


def test_a_name_cannot_add_lines_to_the_stream():
    name = "a\n\ndata: injected"
    with pytest.raises(ValueError, match="one line"):
        encode_event(b"{}", name)
    (only,), stray = parse(frame_named({"type": name}))
    assert (json.loads(only.data), stray) == ({"type": name}, False)
