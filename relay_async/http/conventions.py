"""The cache's own headers: `Cache-Control` and a partition in, `Cache-Status` and `Age` out."""

from dataclasses import replace
from time import time

from relay_async.cache.key import KEY_PREFIX
from relay_async.cache.outcomes import Follow, Hit, Miss, Outcome
from relay_async.cache.plan import Bypass, Plan
from relay_async.call import Options
from relay_async.reasons import Reason

PARTITION_HEADER = "x-relay-partition"
CACHE_NAME = "relay-async"

_MAX_AGE_DIGITS = 12
_FORWARD_REASONS: dict[str | None, str] = {
    Reason.REFRESH: "request",
    Reason.SAMPLED: "bypass",
    Reason.STALE: "stale",
}


def take_options(headers: dict[str, str], options: Options) -> Options:
    """Lays a request's headers over the caller's options, and removes the one that is ours."""
    if (partition := headers.pop(PARTITION_HEADER, None)) is not None:
        options = replace(options, partition=(*options.partition, partition))
    if "cache-control" not in headers:
        return options
    for directive in headers["cache-control"].lower().split(","):
        name, _, value = (part.strip(' \t"') for part in directive.partition("="))
        if name == "no-cache":
            options = replace(options, refresh=True)
        elif name == "no-store":
            options = replace(options, no_store=True)
        elif name == "only-if-cached":
            options = replace(options, only_if_cached=True)
        elif name == "max-age" and value.isdecimal() and len(value) <= _MAX_AGE_DIGITS:
            options = replace(options, max_age_seconds=int(value))
    return options


def status_headers(plan: Plan | Bypass, outcome: Outcome) -> list[tuple[str, str]]:
    """The decision, as RFC 9211 has a cache state it."""
    if isinstance(outcome, Bypass) or isinstance(plan, Bypass):
        reason = outcome.reason if isinstance(outcome, Bypass) else None
        return [("cache-status", f"{CACHE_NAME}; fwd=bypass; detail={reason}")]
    key = f'key="{KEY_PREFIX}{plan.key}"'
    if isinstance(outcome, Miss):
        forward = _FORWARD_REASONS.get(outcome.reason, "miss")
        detail = f"; detail={outcome.reason}" if outcome.reason else ""
        return [("cache-status", f"{CACHE_NAME}; fwd={forward}; {key}{detail}")]
    age = max(0, int(time() - outcome.entry.created)) if isinstance(outcome, Hit) else 0
    joined = isinstance(outcome, Follow) or outcome.reason
    detail = f"; detail={Reason.COALESCED}" if joined else ""
    return [("cache-status", f"{CACHE_NAME}; hit; {key}{detail}"), ("age", str(age))]
