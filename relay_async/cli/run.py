"""`relay-async run`."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from relay_async.cli import configs, output
from relay_async.cli.configs import CommandError, ConfigOption, UpstreamOption

if TYPE_CHECKING:
    from socket import socket

    from relay_async.cli.child import Child
    from relay_async.config import AdaptiveConfig
    from relay_async.core import Core
    from relay_async.gateway.settings import Settings

# The command has ended by then, so only something that it left behind can be waiting.
_DRAIN_SECONDS = 2.0


def run(
    command: Annotated[
        list[str],
        typer.Argument(metavar="COMMAND", help="The program and its arguments, after --."),
    ],
    config: ConfigOption = None,
    upstream: UpstreamOption = None,
    record: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Replay what DIR holds, and record the rest there."),
    ] = None,
    replay: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Answer only from DIR, and fail after any miss."),
    ] = None,
    prune: Annotated[
        bool, typer.Option("--prune", help="After a success, delete the recordings not used.")
    ] = False,
    explain: Annotated[
        bool, typer.Option("--explain", help="Say why each miss or bypass happens.")
    ] = False,
    quiet: Annotated[bool, typer.Option("--quiet", "-q", help="Print no summary.")] = False,
) -> None:
    """Run a command with its OpenAI, Anthropic and Gemini calls cached."""
    from relay_async.cache.flights import FINISH_SECONDS
    from relay_async.cli import summary
    from relay_async.cli.child import Child
    from relay_async.cli.environment import Routing
    from relay_async.core import Core
    from relay_async.gateway.settings import Settings, listen, missing_extra, url_of

    if problem := missing_extra():
        raise CommandError(problem)
    core = Core(_configure(config, record, replay))
    engine = core.engine
    mode = engine.mode if engine else "off"
    if prune and not (engine and engine.keeps_requests and mode != "cache"):
        raise CommandError("--prune needs --record DIR or --replay DIR")
    if engine is not None:
        engine.explains_misses = explain
    routing = Routing(os.environ, upstream or ())
    # A stream that the command stopped reading may have yet to be recorded.
    drain_seconds = FINISH_SECONDS if mode == "record" else _DRAIN_SECONDS
    settings = Settings(upstreams=routing.upstreams, drain_seconds=drain_seconds)

    with listen("127.0.0.1", 0) as listener:
        environment = routing.environment(url_of(listener), needs_keys=mode != "replay")
        with Child(command, environment) as child:
            code = _serve_during(child, core, settings, listener)

    stats = core.marks.stats
    if not quiet:
        summary.show(stats, mode)
    if failure := summary.failure(stats, mode, replay):
        output.complain(failure)
        code = code or 1
    if prune:
        _prune(core, has_succeeded=code == 0)
    child.exit(code)


def _configure(file: Path | None, record: Path | None, replay: Path | None) -> "AdaptiveConfig":
    if record and replay:
        raise CommandError("give --record or --replay, not both; --record also replays what it has")
    if (folder := record or replay) is None:
        return configs.for_folder(file)
    if folder.exists() and not folder.is_dir():
        raise CommandError(f"{folder} is a file; recordings need a folder")
    mode = "record" if record else "replay"
    return configs.for_folder(file, mode=mode, **configs.recordings_in(folder))


def _serve_during(child: "Child", core: "Core", settings: "Settings", listener: "socket") -> int:
    # These load while the command itself starts. Its first request waits on the socket.
    import asyncio

    from relay_async.gateway.server import run_loop, serving

    async def serve() -> int:
        async with serving(core, settings, listener):
            return await asyncio.to_thread(child.wait)

    return run_loop(serve())


def _prune(core: "Core", *, has_succeeded: bool) -> None:
    from relay_async.backends.directory import DirectoryBackend

    assert core.engine is not None and isinstance(core.engine.backend, DirectoryBackend)
    stats = core.marks.stats
    if not has_succeeded:
        output.note("nothing was pruned, because the run failed")
    elif stats.not_stored_by_reason:  # The program may have stopped short of its later calls.
        output.note("nothing was pruned, because an answer was not recorded")
    elif not (stats.hits or stats.misses):
        output.note("nothing was pruned, because no call came through")
    else:
        pruned = core.engine.backend.prune(core.engine.config.namespace)
        output.note(f"pruned {output.count(pruned, 'unused recording')}")
