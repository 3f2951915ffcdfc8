"""One call on its way through the runtime, and the options that it was made with."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any

from relay_async.errors import CacheMiss

# Well short of where Redis's expiry times and Python's dates overflow.
MAX_SECONDS = 1000 * 365 * 24 * 3600


@dataclass(frozen=True, slots=True)
class Options:
    refresh: bool = False
    no_store: bool = False
    only_if_cached: bool = False
    ttl_seconds: float | None = None
    max_age_seconds: float | None = None
    partition: tuple[str, ...] = ()
    prompt_cache_key: str | None = None


_OPTIONS = ContextVar("relay_async.options", default=Options())  # noqa: B039 (frozen)
current_options = _OPTIONS.get


@contextmanager
def options(
    *,
    refresh: bool | None = None,
    no_store: bool | None = None,
    only_if_cached: bool | None = None,
    ttl_seconds: float | None = None,
    max_age_seconds: float | None = None,
    partition: str | int | None = None,
    prompt_cache_key: str | None = None,
) -> Iterator[None]:
    """Sets options for every call that starts inside the block, wrapped clients included.

    An inner block keeps what it does not set. Partitions nest, so that a sample label inside a
    tenant's block stays that tenant's.
    """
    if ttl_seconds is not None and not 0 < ttl_seconds <= MAX_SECONDS:
        raise ValueError(f"ttl_seconds must be above 0, and at most {MAX_SECONDS:,}")
    if max_age_seconds is not None and not max_age_seconds >= 0:
        raise ValueError("max_age_seconds must be zero or more")
    outer = _OPTIONS.get()
    given: dict[str, Any] = {
        "refresh": refresh,
        "no_store": no_store,
        "only_if_cached": only_if_cached,
        "ttl_seconds": ttl_seconds,
        "max_age_seconds": max_age_seconds,
        "partition": None if partition is None else (*outer.partition, str(partition)),
        "prompt_cache_key": prompt_cache_key,
    }
    token = _OPTIONS.set(replace(outer, **{k: v for k, v in given.items() if v is not None}))
    try:
        yield
    finally:
        _OPTIONS.reset(token)


@dataclass(slots=True)
class Call:
    """What every stage of the chain is given beside the request."""

    name: str
    """The provider's or the tool's."""
    run: Callable[[Any], Any]
    """The caller's function that does the live work."""
    options: Options
    detail: Any = None
    """What one kind of call needs besides: a tool's types, or the HTTP request."""

    def go_live(self, request: Any) -> Any:
        if self.options.only_if_cached:
            raise CacheMiss("The call is only_if_cached, and no cache is configured for it")
        return self.run(request)
