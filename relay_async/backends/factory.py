"""Builds the configured backend. Each is imported only when it is chosen."""

from importlib import import_module

from relay_async.backends.protocol import Backend
from relay_async.config import BackendSpec

_CLASSES = {
    "in_memory": ("memory", "MemoryBackend"),
    "sqlite": ("sqlite", "SQLiteBackend"),
    "redis": ("redis", "RedisBackend"),
    "directory": ("directory", "DirectoryBackend"),
}


def open_backend(spec: BackendSpec | Backend) -> tuple[Backend, str]:
    """The backend that a validated configuration names, and its kind. This does no I/O."""
    if not isinstance(spec, BackendSpec):
        return spec, "custom"
    module, name = _CLASSES[spec.kind]
    return getattr(import_module(f"{__package__}.{module}"), name)(**spec.options()), spec.kind
