"""Which store to use, and the options of each kind."""

import os
import re
from pathlib import Path
from typing import Annotated, Any, Self, cast

from pydantic import Field, PlainValidator, StrictStr
from pydantic_core import PydanticCustomError

from relay_async.backends.redis_url import parse_redis_url
from relay_async.config.checking import check
from relay_async.config.diagnostics import Diagnostic, enforce, error, quote, suggest
from relay_async.config.section import ByteCount, Section, to_document

_VARIABLE = re.compile(r"\$\{(\w+)\}")


def _bad_url(message: str) -> PydanticCustomError:
    return PydanticCustomError("response_cache.invalid_backend_option", message)


def _redis_url(url: object) -> str:
    """The URL with its variables expanded. No message may quote any other part of it."""
    if not isinstance(url, str) or not url.strip():
        raise ValueError("the redis backend needs a URL string, such as redis://localhost:6379")
    if unset := [name for name in _VARIABLE.findall(url) if name not in os.environ]:
        raise _bad_url(f"names an environment variable that is not set: {', '.join(unset)}")
    url = _VARIABLE.sub(lambda match: os.environ[match[1]], url).strip()
    try:
        parse_redis_url(url)
    except ValueError as problem:
        raise _bad_url(str(problem)) from None
    return url


def _path(path: object) -> Path:
    if not isinstance(path, str) or not path.strip() or "\0" in path:
        raise ValueError("must be given as a non-empty path")
    # Backends open late, by when the working folder may have changed.
    return Path(os.path.expanduser(path)).absolute()


_Path = Annotated[Path, PlainValidator(_path)]


class _MemoryOptions(Section):
    max_bytes: ByteCount = 256 * 2**20


class _SqliteOptions(Section):
    path: _Path | None = None
    max_bytes: ByteCount = 2**30


class _DirectoryOptions(Section):
    path: _Path = Field(default=cast(Path, None), validate_default=True)


class _RedisOptions(Section):
    url: Annotated[str, PlainValidator(_redis_url)] = Field(default="", validate_default=True)
    key_prefix: StrictStr = "nemo-relay:llm-cache:"


_OPTIONS: dict[str, type[Section]] = {
    "in_memory": _MemoryOptions,
    "sqlite": _SqliteOptions,
    "directory": _DirectoryOptions,
    "redis": _RedisOptions,
}


class BackendSpec(Section):
    """A built-in backend: its `kind`, and its options in `config`."""

    kind: StrictStr = "in_memory"
    config: dict[str, Any] = Field(default_factory=dict)

    @classmethod
    def in_memory(cls, max_bytes: int | None = None) -> Self:
        """This process's memory."""
        return cls._of("in_memory", max_bytes=max_bytes)

    @classmethod
    def sqlite(
        cls, path: str | os.PathLike[str] | None = None, max_bytes: int | None = None
    ) -> Self:
        """One file, by default in the user's cache folder."""
        return cls._of("sqlite", path=path, max_bytes=max_bytes)

    @classmethod
    def directory(cls, path: str | os.PathLike[str]) -> Self:
        """A folder of recordings."""
        return cls._of("directory", path=path)

    @classmethod
    def redis(cls, url: str, key_prefix: str = "nemo_relay:") -> Self:
        """A Redis server, cluster or sentinel group. As in NeMo Relay, a file's prefix differs."""
        return cls._of("redis", url=url, key_prefix=key_prefix)

    @classmethod
    def _of(cls, kind: str, **options: object) -> Self:
        given = {name: value for name, value in options.items() if value is not None}
        return cls(kind=kind, config=given)

    def options(self) -> dict[str, Any]:
        """The backend's keyword arguments, complete and expanded. Raises `ConfigError`."""
        options, problems = check_options(self)
        enforce(problems)
        return options


def check_options(spec: BackendSpec) -> tuple[dict[str, Any], list[Diagnostic]]:
    at = ("response_cache", "backend")
    kind = str(spec.kind)
    if kind not in _OPTIONS:
        message = f"unknown backend {quote(kind)}; {suggest(kind, list(_OPTIONS))}"
        return {}, [error("response_cache.unknown_backend", (*at, "kind"), message)]
    options, problems = check(_OPTIONS[kind], to_document(spec.config), (*at, "config"))
    return dict(options), problems
