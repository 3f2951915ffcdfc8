"""Server-sent events, as bytes.

Lines end at CR, LF or CRLF only. Text-level splitting also breaks at U+2028 and U+0085, which are
legal inside a JSON string.
"""

from codecs import BOM_UTF8
from typing import NamedTuple

import orjson

from relay_codecs.codec import Json

DONE = b"[DONE]"
"""The data of the event that ends an OpenAI-style stream. Some servers add it to any stream."""

_SKIPPED_FIELDS = (b"", b"id", b"retry")  # a comment is a field with no name


class Event(NamedTuple):
    name: str | None
    data: bytes


class SSEParser:
    """Turns a body into events, however it is split, in linear time."""

    __slots__ = ("_after_cr", "_at_start", "_data", "_name", "_partial_line", "stray")

    def __init__(self) -> None:
        self.stray = False
        """Whether the body held a line that is not SSE, such as a bare JSON error or HTML."""
        self._partial_line = bytearray()
        self._at_start = True
        self._after_cr = False
        self._name: str | None = None
        self._data: list[bytes] = []

    def feed(self, data: bytes) -> list[Event]:
        """Returns the events that these bytes complete."""
        events = []
        for line in self._whole_lines(data):
            if line[:6] == b"data: ":
                self._data.append(line[6:])
            elif line:
                self._read_field(line)
            elif self._data or self._name:
                # Event(...) goes through a Python-level __new__, which doubles its cost.
                events.append(tuple.__new__(Event, (self._name, b"\n".join(self._data))))
                self._name = None
                self._data = []
        return events

    def close(self) -> list[Event]:
        """Ends the body, and returns a final event that lacked its blank line."""
        self._after_cr = False
        return self.feed(b"\n\n")

    def _whole_lines(self, data: bytes) -> list[bytes]:
        if not data:
            return []
        lines = data.splitlines()
        if self._after_cr and data[:1] == b"\n":
            del lines[0]
        last = data[-1:]
        self._after_cr = last == b"\r"
        rest = b"" if last == b"\n" or self._after_cr else lines.pop()
        if self._partial_line and lines:
            lines[0] = b"".join((self._partial_line, lines[0]))
            self._partial_line.clear()
        if rest:
            self._partial_line += rest
        if self._at_start and lines:
            self._at_start = False
            lines[0] = lines[0].removeprefix(BOM_UTF8)
        return lines

    def _read_field(self, line: bytes) -> None:
        field, _, value = line.partition(b":")
        if field == b"event":
            self._name = value.removeprefix(b" ").decode(errors="replace") or None
        elif field == b"data":
            self._data.append(value)
        elif field not in _SKIPPED_FIELDS and not line.isspace():
            self.stray = True


def encode_event(data: bytes, name: str | None = None) -> bytes:
    """One event on the wire. Line breaks in `data` come back from a parser as LF."""
    lines = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n").replace(b"\n", b"\ndata: ")
    if name is None:
        return b"data: %b\n\n" % lines
    if not name.isprintable():
        raise ValueError("an event name must be printable text on one line")
    return b"event: %b\ndata: %b\n\n" % (name.encode(), lines)


def frame_unnamed(chunk: Json) -> bytes:
    return b"data: %b\n\n" % orjson.dumps(chunk)


def frame_named(chunk: Json) -> bytes:
    """Names the event after the chunk's type, where that can be a name."""
    name = chunk.get("type")
    if isinstance(name, str) and name.isprintable():
        return b"event: %b\ndata: %b\n\n" % (name.encode(), orjson.dumps(chunk))
    return frame_unnamed(chunk)
