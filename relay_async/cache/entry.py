"""The stored form of an answer.

Four parts, with a newline after each of the first three: the format's name and version with a
CRC-32 of the rest, the facts as a JSON array, the outline of the request, and the body. The facts
are `Entry`'s fields from `key` on, in order, so a new one goes last and has a default.
"""

from dataclasses import dataclass, fields
from operator import attrgetter
from typing import Any, Literal
from zlib import crc32

import orjson

from relay_async.errors import UnreadableEntry

ENTRY_VERSION = 1
MAX_ANSWER_BYTES = 32 * 2**20

_HEADER = b"relay-async/%d %%08x\n" % ENTRY_VERSION
_HEADER_LENGTH = len(_HEADER % 0)


@dataclass(slots=True)
class Entry:
    body: bytes
    outline: bytes = b""
    """What `explain` compares: digests of the request's parts or, in a recording, the parts."""

    key: str = ""
    created: float = 0.0
    ttl_seconds: float | None = None
    own_ttl: bool = False
    """The writer chose this lifetime for the call, so a reader's default does not shorten it."""

    form: Literal["answer", "chunks", "http"] = "answer"
    """The body is a JSON value, an array of verbatim chunks, or a recorded HTTP body."""
    name: str = ""
    """The provider's or the tool's."""
    surface: str | None = None
    model: str | None = None
    tokens: int | None = None
    cost_usd: float | None = None

    replayable: bool = True
    usage: Literal["asked", "unasked", "missing"] = "asked"
    """Whether the writer's stream asked for usage and, if not, whether it got it anyway."""
    tool_ids: str | None = None
    """A digest of the literal tool-call IDs, if the answer holds only for those."""
    echo: str | None = None
    """A digest of the writer's values for the fields that the answer echoes."""
    status: int = 200
    content_type: str | None = None

    def facts(self) -> dict[str, Any]:
        """The fields, other than body and outline, that are not at their defaults."""
        return {
            name: value for name, default in _FACTS if (value := getattr(self, name)) != default
        }

    def encode(self) -> bytes:
        rest = b"\n".join((orjson.dumps(_fact_values(self)), self.outline, self.body))
        return _HEADER % crc32(rest) + rest


_FACTS = [(field.name, field.default) for field in fields(Entry)[2:]]
_fact_values = attrgetter(*(name for name, _ in _FACTS))


def decode_entry(data: bytes, key: str, *, is_intact: bool = False) -> Entry:
    """Bytes that never left this process are known to be intact."""
    try:
        if is_intact or data.startswith(_HEADER % crc32(memoryview(data)[_HEADER_LENGTH:])):
            _, facts, outline, body = data.split(b"\n", 3)
            entry = Entry(body, outline, *orjson.loads(facts))
            if entry.key == key:
                return entry
    except (ValueError, TypeError):
        pass
    raise UnreadableEntry(f"The entry {key} is damaged, or not in format {ENTRY_VERSION}")
