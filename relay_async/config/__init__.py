"""Configuration: the models, their validation and `plugins.toml`."""

from relay_async.config.adaptive import load_adaptive
from relay_async.config.backends import BackendSpec
from relay_async.config.diagnostics import ConfigError, Diagnostic, describe
from relay_async.config.file import default_path
from relay_async.config.models import (
    AdaptiveConfig,
    ComponentSpec,
    PluginConfig,
    PromptCacheConfig,
    ResponseCacheConfig,
    ToolCacheConfig,
    ToolClass,
    ToolOverride,
)
from relay_async.config.plugins import Plugins, read_plugins, validate

__all__ = [
    "AdaptiveConfig",
    "BackendSpec",
    "ComponentSpec",
    "ConfigError",
    "Diagnostic",
    "PluginConfig",
    "Plugins",
    "PromptCacheConfig",
    "ResponseCacheConfig",
    "ToolCacheConfig",
    "ToolClass",
    "ToolOverride",
    "default_path",
    "describe",
    "load_adaptive",
    "read_plugins",
    "validate",
]
