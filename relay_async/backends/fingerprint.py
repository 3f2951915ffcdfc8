"""Fingerprints: 32 bytes that tell roughly in how many words two requests differ.

Each word adds or subtracts one in a counter that its hash chooses. What two requests share cancels
out exactly, so one changed word shows even beside a system prompt of thousands. This lets `explain`
rank a folder by the first bytes of its files, where parsing them all would take minutes.
"""

import re
from collections import Counter
from operator import sub
from zlib import crc32

SIZE = 32

# Many scripts put no space between words, so each character past ASCII counts as one.
_WORD = re.compile(rb"\w+|[\xc0-\xff][\x80-\xbf]*")
_MAGNITUDE = [min(number, 256 - number) for number in range(256)]


def fingerprint(text: bytes) -> bytes:
    counters = [0] * SIZE
    words = Counter(match[0] for match in _WORD.finditer(text))
    for word, count in words.items():
        # A CRC is linear: unmixed, words that differ by the same digits would cancel each other.
        mixed = crc32(word) * 0x9E3779B1 >> 26
        counters[mixed % SIZE] += count if mixed & SIZE else -count
    return bytes(counter % 256 for counter in counters)


def distance(one: bytes, other: bytes) -> int:
    return sum(map(_MAGNITUDE.__getitem__, map(sub, one, other)))
