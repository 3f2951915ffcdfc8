"""The configuration that each command runs with, and the options that choose it."""

from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from relay_async.errors import RelayError

if TYPE_CHECKING:
    from relay_async.config import AdaptiveConfig, Plugins

RECORDINGS_NAMESPACE = "recordings"

ConfigOption = Annotated[
    Path | None,
    typer.Option(
        "--config",
        "-c",
        metavar="FILE",
        readable=False,
        help="A plugins.toml. Default: $RELAY_ASYNC_CONFIG, or your user's file if there is one.",
    ),
]
UpstreamOption = Annotated[
    list[str] | None,
    typer.Option("--upstream", metavar="NAME=URL", help="Add or replace an upstream. Repeatable."),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]


class CommandError(RelayError):
    """A command cannot do as asked. The message is one line, and names the fix."""


def for_gateway(file: Path | None) -> "AdaptiveConfig":
    """The file as it stands or, with no file, a cache in memory."""
    from relay_async.config import read_plugins

    plugins = read_plugins(path=file)
    if plugins.path is None:
        plugins = read_plugins(defaults={"response_cache": {"namespace": "gateway"}})
    return _active(plugins)


def for_folder(file: Path | None, **overrides: Any) -> "AdaptiveConfig":
    """What `run` uses: its own defaults, under the file, under these `response_cache` fields."""
    from relay_async.config import read_plugins

    defaults = {
        "namespace": folder_namespace(),
        "ttl_seconds": 24 * 3600,
        "cache_nondeterministic": "sequence",
        "backend": {"kind": "sqlite"},
    }
    component = {"kind": "adaptive", "enabled": True, "config": {"response_cache": overrides}}
    document = {"components": [component]} if overrides else None
    return _active(read_plugins(document, path=file, defaults={"response_cache": defaults}))


def recordings_in(folder: Path) -> dict[str, Any]:
    """The namespace is fixed, so that a checkout in another place replays."""
    backend = {"kind": "directory", "config": {"path": str(folder)}}
    return {"namespace": RECORDINGS_NAMESPACE, "backend": backend}


def folder_namespace() -> str:
    try:
        folder = Path.cwd()
    except FileNotFoundError:
        raise CommandError("the working folder no longer exists; cd to one that does") from None
    name = "".join(c if c.isascii() and c.isalnum() else "-" for c in folder.name)
    return f"{name[:40]}-{sha256(bytes(folder)).hexdigest()[:12]}"


def _active(plugins: "Plugins") -> "AdaptiveConfig":
    from relay_async.config import AdaptiveConfig

    plugins.raise_for_errors()
    return plugins.adaptive if plugins.enabled and plugins.adaptive else AdaptiveConfig()
