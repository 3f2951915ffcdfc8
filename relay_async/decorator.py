"""Turns a plain function into a managed tool."""

from collections.abc import Callable, Mapping
from functools import cached_property
from inspect import Parameter, signature, unwrap
from typing import Any

from relay_async.cache.tool_types import ToolTypes
from relay_async.call import Call, current_options


class ToolFunction:
    """Maps a function's own way of being called to a tool's arguments by name, and back."""

    def __init__(
        self, function: Callable[..., Any], name: str, local_names: Mapping[str, Any]
    ) -> None:
        self._function = function
        self._name = name
        self._signature = signature(function)
        self._local_names = {k: v for k, v in local_names.items() if isinstance(v, type)}
        kinds = {parameter.kind: key for key, parameter in self._signature.parameters.items()}
        self._rest = kinds.get(Parameter.VAR_POSITIONAL)
        self._extras = kinds.get(Parameter.VAR_KEYWORD)

    @cached_property
    def _types(self) -> ToolTypes | None:
        # Not at decoration time, when a class that an annotation names may not exist yet.
        return ToolTypes.of(unwrap(self._function), self._local_names)

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Call, dict[str, Any]]:
        """One spelling for every way of making the same call."""
        bound = self._signature.bind(*args, **kwargs)
        bound.apply_defaults()
        arguments = bound.arguments
        if self._rest is not None:
            arguments[self._rest] = list(arguments[self._rest])
        # Extra keywords go to the top level, for `arg_skip`, unless one would hide a parameter.
        if self._extras is not None and arguments.keys().isdisjoint(arguments[self._extras]):
            arguments |= arguments.pop(self._extras)
        return Call(self._name, self._run, current_options(), self._types), arguments

    def _run(self, arguments: dict[str, Any]) -> Any:
        """An argument that an intercept added only for the key is not passed on."""
        parameters = self._signature.parameters
        bound = self._signature.bind_partial()
        bound.arguments = {key: arguments[key] for key in parameters if key in arguments}
        if self._extras is not None:
            extras = {key: value for key, value in arguments.items() if key not in parameters}
            bound.arguments[self._extras] = arguments.get(self._extras, {}) | extras
        return self._function(*bound.args, **bound.kwargs)
