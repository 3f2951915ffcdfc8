"""Token counts in one form for every provider."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, slots=True)
class Usage:
    """The tokens of one call, or of several: usages add up with `+` and `sum()`."""

    prompt_tokens: int = 0
    """Input as the provider counts it: Anthropic leaves out cache reads and writes."""
    completion_tokens: int = 0
    """Output, reasoning included."""
    total_tokens: int = 0
    """All input, cached or not, and all output."""
    cache_read_tokens: int | None = None
    """Input read from the provider's prompt cache; `None` if it did not say."""
    cache_write_tokens: int | None = None
    """Input written to the provider's prompt cache; `None` if it did not say."""
    context_tokens: int = 0
    """The size of the prompt, cached parts included, on every provider."""
    cache_write_1h_tokens: int = 0
    """The part of `cache_write_tokens` that is kept for an hour, and costs more."""

    def __add__(self, other: "Usage") -> "Usage":
        if not isinstance(other, Usage):
            return NotImplemented
        return Usage(
            self.prompt_tokens + other.prompt_tokens,
            self.completion_tokens + other.completion_tokens,
            self.total_tokens + other.total_tokens,
            _add_reported(self.cache_read_tokens, other.cache_read_tokens),
            _add_reported(self.cache_write_tokens, other.cache_write_tokens),
            self.context_tokens + other.context_tokens,
            self.cache_write_1h_tokens + other.cache_write_1h_tokens,
        )

    def __radd__(self, other: int) -> "Usage":
        return self if other == 0 else NotImplemented  # `sum()` starts from 0


def _add_reported(left: int | None, right: int | None) -> int | None:
    return right if left is None else left + (right or 0)


_MOST_TOKENS = 2**53  # past this, a count is not portable JSON


def count(fields: Any, *names: str) -> int | None:
    """The first of `names` that holds a token count, if `fields` is an object."""
    if isinstance(fields, dict):
        for name in names:
            value = fields.get(name)
            if type(value) is float and value.is_integer():
                value = int(value)
            if type(value) is int and 0 <= value < _MOST_TOKENS:
                return value
    return None


def inclusive_usage(
    prompt: int, completion: int, total: int | None, read: int | None, written: int | None
) -> Usage:
    """Usage from a provider whose input count includes the cached tokens."""
    # Some servers count audio or hidden reasoning in the total alone.
    return Usage(prompt, completion, max(total or 0, prompt + completion), read, written, prompt)


def model_name(value: Any) -> str | None:
    return value if isinstance(value, str) and value else None
