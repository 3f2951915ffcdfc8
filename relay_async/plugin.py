"""One process-wide runtime, configured from code and `plugins.toml`."""

from collections.abc import Mapping
from os import PathLike
from typing import Any

from relay_async.config import PluginConfig, read_plugins, validate
from relay_async.runtime import AdaptiveRuntime

__all__ = ["PluginConfig", "clear_async", "initialize", "runtime", "validate"]

_runtime: AdaptiveRuntime | None = None


async def initialize(
    config: PluginConfig | Mapping[str, Any] | None = None,
    *,
    path: str | PathLike[str] | None = None,
) -> dict[str, Any]:
    """Replaces the process-wide runtime, and returns the warnings. Raises `ConfigError`."""
    global _runtime
    plugins = read_plugins(config, path=path)
    plugins.raise_for_errors()
    await clear_async()
    if plugins.enabled and plugins.adaptive is not None:
        _runtime = AdaptiveRuntime(plugins.adaptive)
        await _runtime.register()
    return {"diagnostics": list(plugins.diagnostics)}


def runtime() -> AdaptiveRuntime | None:
    """The runtime that `initialize` started, for its stats, marks and middleware."""
    return _runtime


async def clear_async() -> None:
    """Flushes and stops that runtime."""
    global _runtime
    if _runtime is not None:
        await _runtime.shutdown()
        _runtime = None
