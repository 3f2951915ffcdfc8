"""What a tool call stores, and under which key."""

from dataclasses import dataclass
from typing import Any, ClassVar

import orjson

from relay_async.cache.entry import Entry
from relay_async.cache.exact_json import dump
from relay_async.cache.key import Scope, canonical_body, digest, make_key
from relay_async.cache.plan import Bypass, Plan, reason_for
from relay_async.cache.tool_policy import ToolPolicies, ToolPolicy
from relay_async.cache.tool_types import ToolTypes
from relay_async.call import Call
from relay_async.config import ResponseCacheConfig
from relay_async.reasons import Declined, Reason


@dataclass(slots=True, eq=False)
class ToolPlan(Plan):
    surface: ClassVar[str] = "tool"

    arguments: bytes
    cache_errors: bool
    types: ToolTypes | None

    def canonical_body(self) -> bytes:
        return self.arguments

    def serve(self, entry: Entry) -> Any:
        if self.types is not None and self.types.result is not None:
            return self.types.result.load(entry.body)
        return orjson.loads(entry.body)

    def keep(self, result: Any) -> Entry:
        if self.types is not None and self.types.result is not None:
            body = self.types.result.dump(result)
            shown = self.types.result.as_json(result)
        else:
            body, shown = dump(result), result
        if not self.cache_errors and _is_error_shaped(shown):
            raise Declined(Reason.ERROR_RESULT)
        return Entry(body)

    def complete(self, entry: Entry) -> None:
        """A tool's result has no tokens or cost."""


class ToolPlanner:
    def __init__(self, config: ResponseCacheConfig) -> None:
        self._namespace = config.namespace
        self._policies = ToolPolicies(config)

    def plan(self, call: Call, arguments: Any) -> ToolPlan | Bypass:
        try:
            if (policy := self._policies.resolve(call.name)) is None:
                return Bypass("tool", Reason.UNCACHEABLE)
            return self._plan(call, arguments, policy)
        except Exception as error:
            return Bypass("tool", reason_for(error))

    def _plan(self, call: Call, arguments: Any, policy: ToolPolicy) -> ToolPlan:
        request = arguments
        scope: Scope = {
            "tool": call.name,
            "tool_version": policy.tool_version,
            "arg_skip": policy.arg_skip,
            "cache_errors": policy.cache_errors,
        }
        if call.options.partition:
            scope["partition"] = call.options.partition
        if type(arguments) is not dict:
            arguments, scope["bare_argument"] = {"": arguments}, True
        elif policy.arg_skip:
            arguments = {k: v for k, v in arguments.items() if k not in policy.arg_skip}
        types: ToolTypes | None = call.detail
        if types is not None:
            arguments = types.keyed(arguments, scope)

        data = canonical_body(arguments)
        # RFC 8785 writes 2.0 as 2, but a Python function can tell them apart.
        if (spelt := orjson.dumps(arguments, option=orjson.OPT_SORT_KEYS)) != data:
            scope["spelling"] = digest(spelt)
        key = make_key(self._namespace, "tool", scope, digest(data))
        return ToolPlan(
            call.name,
            key,
            scope,
            policy.ttl_seconds,
            policy.bypass_rate,
            False,
            data,
            policy.cache_errors,
            types,
            request=request,
        )


def _is_error_shaped(result: Any) -> bool:
    return type(result) is dict and (
        result.get("error") is not None
        or result.get("isError") is True
        or result.get("is_error") is True
    )
