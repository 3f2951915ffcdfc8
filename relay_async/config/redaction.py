"""Keeps passwords out of reprs and diagnostics, wherever in a document they were put."""

import re

_SCHEME = re.compile(r"[A-Za-z+]+://")


def redact(value: object, name: str = "") -> object:
    """A copy of `value`, found under the key `name`, that is fit to show."""
    if isinstance(value, dict):
        return {redact(key): redact(item, str(key)) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [redact(item, name) for item in value]
    if "password" in name.lower():
        return "***"
    text = value if isinstance(value, str) else str(value) if name == "url" else ""
    if "@" in text.partition(":")[2] or "password=" in text.lower():
        # Where an unescaped password ends is anyone's guess, so only the scheme is kept.
        scheme = _SCHEME.match(text)
        return f"{scheme[0] if scheme else ''}***"
    return value
