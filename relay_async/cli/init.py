"""`relay-async init`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from relay_async.cli import output
from relay_async.cli.configs import CommandError, folder_namespace

# A setting that is switched off starts with "#" and no space.
_TEMPLATE = """\
# relay-async's configuration. To use a setting below, remove its "#".
version = 1

[[components]]
kind = "adaptive"

[components.config.response_cache]
# Callers that share a namespace and a backend share answers.
namespace = "{namespace}"

# How long an answer is served. The default is one hour, or a day under `run`.
#ttl_seconds = 3600

# What to do with requests whose temperature is not 0, which is most of them:
#   false       never cache them (the default, except under `run`)
#   true        give every repeat the same answer
#   "sequence"  give the n-th repeat the n-th stored answer (the default under `run`)
#cache_nondeterministic = true

# The share of cacheable calls that run live anyway, and refresh their entry.
#bypass_rate = 0.05

# Request headers that change the answer, and so belong in the key.
#header_allowlist = ["x-tenant"]

[components.config.response_cache.backend]
# "in_memory", "sqlite" (one machine), "redis" (a team) or "directory" (recordings).
# Redis also needs: config = {{ url = "redis://localhost:6379" }}
kind = "sqlite"

# Cache the results of tools that only read. All other tools always run.
#[components.config.response_cache.tools]
#enabled = true
#classes.read_only = {{ cacheable = true, ttl_seconds = 300, members = ["docs_*"] }}

# Mark prompts for the providers' own caches, which makes live calls cheaper.
#[components.config.prompt_cache]
#long_ttl = false
"""


def init(
    path: Annotated[
        Path | None,
        typer.Argument(metavar="FILE", help="Where to write. Default: ./plugins.toml."),
    ] = None,
    user: Annotated[
        bool, typer.Option("--user", help="Write the file that is read without --config.")
    ] = False,
    force: Annotated[bool, typer.Option("--force", help="Replace an existing file.")] = False,
) -> None:
    """Write a commented plugins.toml."""
    from relay_async.config import default_path

    if user and path:
        raise CommandError("give a path or --user, not both")
    file = default_path() if user else path or Path()
    if file.is_dir():
        file /= "plugins.toml"
    text = _TEMPLATE.format(namespace="dev" if user else folder_namespace())
    try:
        if not file.parent.exists():
            file.parent.mkdir(parents=True)
        with file.open("w" if force else "x", encoding="utf-8") as stream:
            stream.write(text)
    except FileExistsError:
        raise CommandError(f"{file} exists; pass --force to replace it") from None
    except OSError as error:
        raise CommandError(f"cannot write {file}: {error.strerror}; give another path") from None
    option = "" if user else f" --config {shlex.quote(str(file))}"
    output.say(f"Wrote {file}. Check it with: ", (f"relay-async doctor{option}", "bold"))
