"""Decides whether, and how, a tool's results are cached."""

from dataclasses import dataclass
from functools import lru_cache

from relay_async.config import ResponseCacheConfig, ToolCacheConfig
from relay_async.config.wildcards import PatternTable

# A model can invent tool names without end.
_REMEMBERED_NAMES = 4096


@dataclass(frozen=True, slots=True)
class ToolPolicy:
    """How one cacheable tool is cached. `arg_skip` is sorted and has no repeats."""

    ttl_seconds: float
    bypass_rate: float
    tool_version: str | None
    arg_skip: tuple[str, ...]
    cache_errors: bool


class ToolPolicies:
    """The policies of a validated configuration. `resolve(name)` is `None` if uncacheable."""

    def __init__(self, config: ResponseCacheConfig) -> None:
        self._config = config
        self._tools = tools = config.tools or ToolCacheConfig()
        self._classes = PatternTable(
            {member: policy for policy in tools.classes.values() for member in policy.members}
        )
        self._overrides = PatternTable(tools.overrides)
        self.resolve = lru_cache(_REMEMBERED_NAMES)(self._resolve)

    def _resolve(self, name: str) -> ToolPolicy | None:
        policy = self._classes.find(name) or self._tools.default
        if override := self._overrides.find(name):
            changes = {field: value for field, value in override if value is not None}
            policy = policy.model_copy(update=changes)
        if not (self._tools.enabled and policy.cacheable):
            return None
        cache = self._config
        return ToolPolicy(
            ttl_seconds=cache.ttl_seconds if policy.ttl_seconds is None else policy.ttl_seconds,
            bypass_rate=cache.bypass_rate if policy.bypass_rate is None else policy.bypass_rate,
            tool_version=policy.tool_version,
            arg_skip=tuple(sorted(set(policy.arg_skip))),
            cache_errors=self._tools.cache_errors,
        )
