"""The configuration and the runtime, under the names that NeMo Relay gives them."""

from relay_async.config import (
    AdaptiveConfig,
    BackendSpec,
    ComponentSpec,
    PromptCacheConfig,
    ResponseCacheConfig,
    ToolCacheConfig,
    ToolClass,
    ToolOverride,
)
from relay_async.runtime import AdaptiveRuntime

__all__ = [
    "AdaptiveConfig",
    "AdaptiveRuntime",
    "BackendSpec",
    "ComponentSpec",
    "PromptCacheConfig",
    "ResponseCacheConfig",
    "ToolCacheConfig",
    "ToolClass",
    "ToolOverride",
]
