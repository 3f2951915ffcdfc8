"""Validates a document against a model, and turns what pydantic finds into diagnostics."""

from collections.abc import Iterator
from typing import TypeVar

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from relay_async.config.diagnostics import Diagnostic, Location, error, quote, suggest, warning
from relay_async.config.section import OnBadValue, Section

S = TypeVar("S", bound=Section)

# The first match gives the code of a bad value: (component, a field on the path to it, code).
_CODES = (
    ("plugin", "version", "unsupported_config_version"),
    ("adaptive", "version", "unsupported_config_version"),
    ("response_cache", "namespace", "missing_namespace"),
    ("response_cache", "ttl_seconds", "invalid_ttl"),
    ("response_cache", "bypass_rate", "invalid_bypass_rate"),
    ("response_cache", "key_strategy", "unsupported_key_strategy"),
    ("response_cache", "url", "missing_redis_url"),
    ("response_cache", "config", "invalid_backend_option"),
    ("response_cache", "backend", "unknown_backend"),
)
_TOOL_CODES = {"ttl_seconds": "tool_invalid_ttl", "bypass_rate": "tool_invalid_bypass_rate"}


def check(model: type[S], document: object, at: Location) -> tuple[S, list[Diagnostic]]:
    """The model and its problems. Defaults replace bad values, so that other checks can go on."""
    try:
        section = model.model_validate(document, context=OnBadValue.RAISE)
        problems = []
    except ValidationError as failure:
        problems = [_bad_value(details, at) for details in failure.errors(include_url=False)]
        table = document if isinstance(document, dict) else {}
        section = model.model_validate(table, context=OnBadValue.USE_DEFAULT)
    return section, [*_remove_unknown_fields(section, at), *problems]


def _in_component(location: Location) -> Location:
    """Each section of the adaptive configuration reports as a component of its own."""
    nested = location[:2] in (("adaptive", "response_cache"), ("adaptive", "prompt_cache"))
    return location[1:] if nested else location


def _bad_value(details: ErrorDetails, at: Location) -> Diagnostic:
    location = _in_component((*at, *details["loc"]))
    if "." in details["type"]:  # One of our validators chose the code.
        return error(details["type"], location, details["msg"])
    return error(f"{location[0]}.{_code(location)}", location, _message(details))


def _code(location: Location) -> str:
    component, *path = location
    if path[:1] == ["tools"]:
        return _TOOL_CODES.get(str(path[-1]), "invalid_value")
    matches = (code for owner, field, code in _CODES if owner == component and field in path)
    return next(matches, "invalid_value")


def _message(details: ErrorDetails) -> str:
    if details["type"] == "value_error":
        return str(details["ctx"]["error"])
    if details["type"] in ("model_type", "dict_type"):
        rule = "must be a table"
    else:
        rule = (
            details["msg"].replace("Input should", "must").replace("a valid integer", "an integer")
        )
    value = details["input"]
    shown = value is None or isinstance(value, str | float) or type(value) is bool
    if type(value) is int:
        shown = value.bit_length() <= 128
    return f"{rule}, not {quote(value) if shown else f'a value of type {type(value).__name__}'}"


def _remove_unknown_fields(value: object, at: Location) -> Iterator[Diagnostic]:
    """Reports each of them. They go, so that validating the result does not warn again."""
    if type(value) is dict:
        for name, item in value.items():
            if isinstance(item, Section):
                yield from _remove_unknown_fields(item, (*at, name))
    elif isinstance(value, Section):
        unknown = value.model_extra or {}
        for name in list(unknown):
            value.model_fields_set.discard(name)
            if unknown.pop(name) is not None or name not in value.nemo_only:
                yield _unknown_field(type(value), name, at)
        for name, item in value:
            yield from _remove_unknown_fields(item, (*at, name))


def _unknown_field(model: type[Section], name: str, at: Location) -> Diagnostic:
    location = _in_component((*at, name))
    owner = "plugin" if at[0] == "plugin" else "adaptive"
    if name in model.nemo_only:
        message = "is ignored: relay-async does not implement this part of NeMo Relay"
        return warning(f"{owner}.unsupported_section", location, message)
    hint = suggest(name, list(model.model_fields))
    return error(f"{owner}.unknown_field", location, f"unknown field; {hint}")
