"""Pydantic models and dataclasses in a tool's signature.

A value goes through JSON only if it comes back identical, down to its classes and its private
attributes. Anything less could be a wrong hit, or a result that differs from the live one.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, fields, is_dataclass
from types import SimpleNamespace
from typing import Any, get_args, get_type_hints

import orjson
from pydantic import BaseModel, TypeAdapter

from relay_async.cache.key import Scope
from relay_async.reasons import Declined, Reason


class Shape:
    """One annotation's way to and from JSON."""

    def __init__(self, annotation: Any) -> None:
        self.name = repr(annotation)
        self._adapter: TypeAdapter[Any] = TypeAdapter(annotation)

    def dump(self, value: Any) -> bytes:
        # Leaving out unset fields keeps them unset, unless a default differs from call to call.
        for exclude_unset in (True, False):
            with suppress(Exception):
                data = self._adapter.dump_json(
                    value,
                    by_alias=True,
                    round_trip=True,
                    exclude_unset=exclude_unset,
                    warnings="error",
                )
                if _identical(self._adapter.validate_json(data), value):
                    return data
        raise Declined(Reason.NOT_JSON)

    def load(self, data: bytes) -> Any:
        try:
            return self._adapter.validate_json(data)
        except ValueError:
            raise Declined(Reason.TYPE_CHANGED) from None

    def as_json(self, value: Any) -> Any:
        """With every field, defaults included."""
        return self._adapter.dump_python(value, mode="json", warnings=False)


@dataclass(frozen=True)
class ToolTypes:
    parameters: Mapping[str, Shape]
    result: Shape | None

    @classmethod
    def of(cls, function: Callable[..., Any], names: Mapping[str, Any]) -> "ToolTypes | None":
        """`names` resolves string annotations that the function's globals cannot."""
        shapes = {}
        for name, annotation in getattr(function, "__annotations__", {}).items():
            # One by one, so that an annotation which cannot be resolved spoils no other.
            with suppress(Exception):
                holder = SimpleNamespace(__annotations__={name: annotation})
                hint = get_type_hints(holder, function.__globals__, dict(names))[name]
                if _holds_model(hint):
                    shapes[name] = Shape(hint)
        return cls(shapes, shapes.pop("return", None)) if shapes else None

    def keyed(self, arguments: dict[str, Any], scope: Scope) -> dict[str, Any]:
        """The arguments as JSON. The types go into the scope, as JSON does not tell them."""
        keyed = arguments.copy()
        types = {"return": self.result.name} if self.result else {}
        for name, shape in self.parameters.items():
            if name in arguments:
                with suppress(Declined):  # It may be plain JSON, whatever its annotation says.
                    given = orjson.loads(shape.dump(arguments[name]))
                    keyed[name] = {"given": given, "value": shape.as_json(arguments[name])}
                    types[name] = shape.name
        scope["types"] = sorted(types.items())
        return keyed


def _holds_model(annotation: Any) -> bool:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return True
    inner = (*get_args(annotation), *filter(None, [getattr(annotation, "__origin__", None)]))
    return is_dataclass(annotation) or any(map(_holds_model, inner))


def _identical(a: Any, b: Any) -> bool:
    if type(a) is not type(b):
        return False
    if isinstance(a, BaseModel):
        state = ("__dict__", "__pydantic_extra__", "__pydantic_private__")
        return all(_identical(getattr(a, name), getattr(b, name)) for name in state)
    if is_dataclass(a):
        names = {field.name for field in fields(a)} | set(getattr(b, "__dict__", ()))
        return all(_identical(getattr(a, name), getattr(b, name)) for name in names)
    if isinstance(a, dict):
        return _identical([*a.items()], [*b.items()])
    if isinstance(a, list | tuple):
        return len(a) == len(b) and all(map(_identical, a, b))
    # Equal instants can be in different zones, and JSON keeps only the offset.
    return bool(a == b) and _zone_name(a) == _zone_name(b)


def _zone_name(value: Any) -> Any:
    return getattr(getattr(value, "tzinfo", None), "key", None)
