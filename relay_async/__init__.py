"""An asyncio-first cache for LLM and tool calls.

Names load on first use, so that the pytest plugin and the command line pay only for what they use.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from relay_async import adaptive, llm, plugin, tools
    from relay_async.backends.protocol import Backend, Write
    from relay_async.blocking import BlockingRuntime, BlockingStream
    from relay_async.cache.explain import Explanation
    from relay_async.call import options
    from relay_async.config import (
        AdaptiveConfig,
        BackendSpec,
        ConfigError,
        PromptCacheConfig,
        ResponseCacheConfig,
        ToolCacheConfig,
        ToolClass,
        ToolOverride,
    )
    from relay_async.errors import (
        CacheMiss,
        CallRefused,
        RelayError,
        StoreError,
        UpstreamError,
        WrongEventLoop,
    )
    from relay_async.iteration import LLMStream
    from relay_async.marks import Mark
    from relay_async.request import LLMRequest
    from relay_async.runtime import AdaptiveRuntime
    from relay_async.stats import Stats
    from relay_codecs.metering import usage_of
    from relay_codecs.usage import Usage

__all__ = [
    "AdaptiveConfig",
    "AdaptiveRuntime",
    "Backend",
    "BackendSpec",
    "BlockingRuntime",
    "BlockingStream",
    "CacheMiss",
    "CallRefused",
    "ConfigError",
    "Explanation",
    "LLMRequest",
    "LLMStream",
    "Mark",
    "PromptCacheConfig",
    "RelayError",
    "ResponseCacheConfig",
    "Stats",
    "StoreError",
    "ToolCacheConfig",
    "ToolClass",
    "ToolOverride",
    "UpstreamError",
    "Usage",
    "Write",
    "WrongEventLoop",
    "adaptive",
    "llm",
    "options",
    "plugin",
    "tools",
    "usage_of",
]

_HOMES = {
    "relay_async.backends.protocol": ("Backend", "Write"),
    "relay_async.blocking": ("BlockingRuntime", "BlockingStream"),
    "relay_async.cache.explain": ("Explanation",),
    "relay_async.call": ("options",),
    "relay_async.config": (
        "AdaptiveConfig",
        "BackendSpec",
        "ConfigError",
        "PromptCacheConfig",
        "ResponseCacheConfig",
        "ToolCacheConfig",
        "ToolClass",
        "ToolOverride",
    ),
    "relay_async.errors": (
        "CacheMiss",
        "CallRefused",
        "RelayError",
        "StoreError",
        "UpstreamError",
        "WrongEventLoop",
    ),
    "relay_async.iteration": ("LLMStream",),
    "relay_async.marks": ("Mark",),
    "relay_async.request": ("LLMRequest",),
    "relay_async.runtime": ("AdaptiveRuntime",),
    "relay_async.stats": ("Stats",),
    "relay_codecs.metering": ("usage_of",),
    "relay_codecs.usage": ("Usage",),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        home = next((module for module, names in _HOMES.items() if name in names), None)
        value = getattr(import_module(home), name) if home else import_module(f"{__name__}.{name}")
        globals()[name] = value
        return value

    def __dir__() -> list[str]:
        return __all__
