"""Validates an adaptive configuration as a whole."""

from collections.abc import Iterator, Mapping
from typing import Any

from relay_async.config.backends import BackendSpec, check_options
from relay_async.config.checking import check
from relay_async.config.diagnostics import Diagnostic, enforce, error
from relay_async.config.models import AdaptiveConfig, ResponseCacheConfig
from relay_async.config.section import to_document
from relay_async.config.tool_rules import check_tools


def load_adaptive(config: AdaptiveConfig | Mapping[str, Any]) -> AdaptiveConfig:
    """A validated copy of `config`. Logs warnings, or raises `ConfigError` with every problem."""
    adaptive, problems = check_adaptive(to_document(config))
    enforce(problems)
    return adaptive


def check_adaptive(document: object) -> tuple[AdaptiveConfig, list[Diagnostic]]:
    adaptive, problems = check(AdaptiveConfig, document, ("adaptive",))
    cache = adaptive.response_cache
    if cache is not None:
        # A backend that failed above is now the default one, which the user did not ask for.
        if not any(problem["code"] == "response_cache.unknown_backend" for problem in problems):
            problems += _check_backend(cache)
        if cache.tools is not None:
            problems += check_tools(cache.tools)
    return adaptive, problems


def _check_backend(cache: ResponseCacheConfig) -> Iterator[Diagnostic]:
    if not isinstance(cache.backend, BackendSpec):
        return
    yield from check_options(cache.backend)[1]
    if cache.mode != "cache" and cache.backend.kind == "in_memory":
        message = f"{cache.mode!r} needs a backend that outlives the process, such as 'directory'"
        yield error("response_cache.mode_needs_backend", ("response_cache", "mode"), message)
