"""Plugin documents: finding `plugins.toml`, and laying what code sets over it."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import Any

from pydantic import Field, StrictBool, StrictStr

from relay_async.config.adaptive import check_adaptive
from relay_async.config.checking import check
from relay_async.config.diagnostics import (
    Diagnostic,
    Location,
    closest,
    enforce,
    error,
    errors_in,
    quote,
    warning,
)
from relay_async.config.file import find_file, read_file
from relay_async.config.models import AdaptiveConfig, PluginConfig, Version
from relay_async.config.section import Section, to_document

Document = dict[str, Any]


@dataclass(frozen=True)
class Plugins:
    """The outcome of reading the configuration."""

    path: Path | None
    """The file that was read, or that could not be."""
    adaptive: AdaptiveConfig | None
    """`None` if there is no adaptive component, or any error."""
    enabled: bool
    """Whether there is an adaptive component that is not switched off."""
    diagnostics: list[Diagnostic]

    def raise_for_errors(self) -> None:
        """Raises `ConfigError` if there is an error, and otherwise logs the warnings."""
        enforce(self.diagnostics)


# These two check one layer's outline. What is in `config` is checked once the layers are merged.
class _Outline(Section):
    nemo_only = ("diagnostics", "plugins", "policy")

    version: Version = 1
    components: list[Any] = Field(default_factory=list)


class _Component(Section):
    kind: StrictStr = ""
    enabled: StrictBool = True
    config: Document = Field(default_factory=dict)


def validate(config: PluginConfig | Mapping[str, Any]) -> dict[str, list[Diagnostic]]:
    """Every problem in `config` itself, under the key `diagnostics`. It reads no file."""
    problems: list[Diagnostic] = []
    component = _adaptive_component(to_document(config), problems)
    return {"diagnostics": _combine([component], None, problems).diagnostics}


def read_plugins(
    config: PluginConfig | Mapping[str, Any] | None = None,
    *,
    path: str | os.PathLike[str] | None = None,
    defaults: Mapping[str, Any] | None = None,
) -> Plugins:
    """Lays `config` over the file, and the file over `defaults`, an adaptive document.

    The file is `path`, else `$RELAY_ASYNC_CONFIG`, else `default_path()` if that exists.
    """
    problems: list[Diagnostic] = []
    layers = [{} if defaults is None else {"config": to_document(defaults)}]
    file = find_file(path)
    if file is not None:
        try:
            document = read_file(file)
        except ValueError as cause:
            problem = error("plugin.unreadable_file", ("plugin",), f"{str(file)!r} {cause}")
            return Plugins(file, None, False, [problem])
        layers.append(_adaptive_component(document, problems))
        _anchor_backend_path(layers[-1], file.parent)
    if config is not None:
        layers.append(_adaptive_component(to_document(config), problems))
    return _combine(layers, file, problems)


def _combine(layers: list[Document], file: Path | None, problems: list[Diagnostic]) -> Plugins:
    component = reduce(_merge, layers)
    if not component:
        return Plugins(file, None, False, problems)
    adaptive, more = check_adaptive(component.get("config", {}))
    problems = problems + more
    enabled = component.get("enabled", True)
    return Plugins(file, None if errors_in(problems) else adaptive, enabled, problems)


def _adaptive_component(document: object, problems: list[Diagnostic]) -> Document:
    """The document's adaptive component, empty if it has none. Adds to `problems`."""
    outline, found = check(_Outline, document, ("plugin",))
    problems += found
    adaptive: Document = {}
    for index, entry in enumerate(outline.components):
        at = ("plugin", "components", index)
        component, found = check(_Component, entry, at)
        problems += found
        if component.kind != "adaptive":
            if component.kind or not found:
                problems.append(_other_kind(component.kind, (*at, "kind")))
        elif adaptive:
            problems.append(error("plugin.duplicate_component", at, "only one may be 'adaptive'"))
        else:
            adaptive = component.to_dict()
    return adaptive


def _other_kind(kind: str, at: Location) -> Diagnostic:
    code = "plugin.unknown_component"
    if not kind or closest(kind, ["adaptive", "response_cache", "prompt_cache"]):
        problem = f"unknown kind {quote(kind)}" if kind else "is required"
        return error(code, at, f"{problem}; did you mean 'adaptive'?")
    return warning(code, at, f"{quote(kind)} is ignored: relay-async implements only 'adaptive'")


def _anchor_backend_path(component: Document, folder: Path) -> None:
    match component:
        case {
            "config": {"response_cache": {"backend": {"config": {"path": str(path)} as options}}}
        }:
            if path.strip():
                options["path"] = str(folder / os.path.expanduser(path))


def _merge(under: Document, over: Document) -> Document:
    merged = dict(under)
    for name, value in over.items():
        below = under.get(name)
        if type(below) is type(value) is dict and not _switches_backend(name, below, value):
            value = _merge(below, value)
        merged[name] = value
    return merged


def _switches_backend(name: str, under: Any, over: Any) -> bool:
    return name == "backend" and "kind" in over and over["kind"] != under.get("kind", "in_memory")
