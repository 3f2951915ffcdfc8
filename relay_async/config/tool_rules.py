"""The rules that keep a tool from being cached by accident."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from relay_async.config import wildcards
from relay_async.config.diagnostics import Diagnostic, Location, error, quote
from relay_async.config.models import ToolCacheConfig


class _Rule(NamedTuple):
    """A class member or an override key, and what it says of the tools it matches."""

    pattern: str
    cacheable: bool | None
    at: Location


def check_tools(tools: ToolCacheConfig) -> Iterator[Diagnostic]:
    if tools.default.members:
        message = "the default policy takes no members; list them in a named class"
        yield _error("default_members", ("default", "members"), message)
    if tools.default.cacheable:
        message = "must stay false; list read-only tools in a named class"
        yield _error("cacheable_default", ("default", "cacheable"), message)

    members = [
        _Rule(member, policy.cacheable, ("classes", name, "members"))
        for name, policy in tools.classes.items()
        for member in dict.fromkeys(policy.members)
    ]
    yield from _repeats(members)
    yield from _bad_patterns(members, "catch_all_member")
    yield from _conflicts(members, "conflicting_classes")

    overrides = [
        _Rule(pattern, override.cacheable, ("overrides", pattern))
        for pattern, override in tools.overrides.items()
    ]
    yield from _bad_patterns(overrides, "catch_all_override")
    yield from _conflicts(overrides, "conflicting_overrides")


def _error(code: str, at: Location, message: str) -> Diagnostic:
    return error(f"response_cache.tool_{code}", ("response_cache", "tools", *at), message)


def _repeats(members: Iterable[_Rule]) -> Iterator[Diagnostic]:
    seen: dict[str, _Rule] = {}
    for rule in members:
        first = seen.setdefault(rule.pattern, rule)
        if first is not rule:
            message = f"{quote(rule.pattern)} is already in class {quote(first.at[1])}"
            yield _error("multiple_classes", rule.at, message)


def _bad_patterns(rules: Iterable[_Rule], catch_all_code: str) -> Iterator[Diagnostic]:
    for pattern, cacheable, at in rules:
        if not wildcards.is_valid(pattern):
            message = f"{quote(pattern)} must be a name, 'prefix*', '*suffix', '*contains*' or '*'"
            yield _error("invalid_pattern", at, message)
        elif pattern == wildcards.CATCH_ALL and cacheable:
            yield _error(catch_all_code, at, "'*' would cache every tool; name the read-only ones")


def _conflicts(rules: Iterable[_Rule], code: str) -> Iterator[Diagnostic]:
    earlier: dict[bool | None, list[str]] = {}
    for pattern, cacheable, at in rules:
        if not wildcards.is_wildcard(pattern):
            continue
        opposed = (other for says in earlier if says != cacheable for other in earlier[says])
        if rival := next((other for other in opposed if wildcards.overlap(pattern, other)), None):
            both = f"{quote(pattern)} and {quote(rival)}"
            yield _error(code, at, f"{both} can match the same tool but differ on cacheable")
        earlier.setdefault(cacheable, []).append(pattern)
