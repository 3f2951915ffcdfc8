"""`relay-async serve`."""

from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from relay_async.cli import configs, output
from relay_async.cli.configs import CommandError, ConfigOption, UpstreamOption

if TYPE_CHECKING:
    from relay_async.config import ResponseCacheConfig
    from relay_async.gateway.settings import Settings


def serve(
    config: ConfigOption = None,
    host: Annotated[
        str,
        typer.Option(metavar="ADDRESS", help="Any address but loopback needs an access token."),
    ] = "127.0.0.1",
    port: Annotated[
        int, typer.Option(min=0, max=65535, metavar="N", help="0 picks a free port.")
    ] = 8787,
    upstream: UpstreamOption = None,
    workers: Annotated[int, typer.Option(min=1, max=256, metavar="N", help="Processes.")] = 1,
    access_token: Annotated[
        str | None,
        typer.Option(
            envvar="RELAY_ASYNC_ACCESS_TOKEN",
            metavar="TOKEN",
            help="What clients must send in X-Relay-Token.",
        ),
    ] = None,
    drain_seconds: Annotated[
        float, typer.Option(min=0, metavar="N", help="How long a stop waits for live streams.")
    ] = 600,
) -> None:
    """Start a caching gateway.

    It forwards /NAME/rest to URL/rest. The upstreams openai, anthropic and gemini are built in.
    """
    from relay_async.core import Core
    from relay_async.gateway.settings import Settings, listen, missing_extra, url_of
    from relay_async.gateway.upstreams import built_in_upstreams, is_loopback, parse_upstreams

    if problem := missing_extra():
        raise CommandError(problem)
    token = (access_token or "").strip() or None
    if token is None and not is_loopback(host):
        raise CommandError(
            f"--host {host} is open to other machines; set RELAY_ASYNC_ACCESS_TOKEN or "
            "--access-token"
        )
    upstreams = built_in_upstreams() | parse_upstreams(upstream or ())
    settings = Settings(upstreams=upstreams, access_token=token, drain_seconds=drain_seconds)
    adaptive = configs.for_gateway(config)
    if workers > 1:
        _check_shareable(adaptive.response_cache)

    with listen(host, port) as listener:
        from relay_async.gateway.server import run_loop, serve_until_signalled
        from relay_async.gateway.workers import Supervisor

        announce = partial(_announce, url_of(listener), settings, adaptive.response_cache, workers)
        if workers == 1:
            run_loop(serve_until_signalled(Core(adaptive), settings, listener, announce))
        else:
            Supervisor(adaptive, settings, listener, output.prepare).run(workers, announce)


def _check_shareable(cache: "ResponseCacheConfig | None") -> None:
    if cache is None or (cache.mode == "cache" and cache.cache_nondeterministic != "sequence"):
        return
    setting = (
        'cache_nondeterministic = "sequence"' if cache.mode == "cache" else f'mode = "{cache.mode}"'
    )
    raise CommandError(f"{setting} numbers repeats within one process; use --workers 1")


def _announce(
    url: str, settings: "Settings", cache: "ResponseCacheConfig | None", workers: int
) -> None:
    output.note("listening on ", (url, "bold"), f" with {output.count(workers, 'worker')}")
    output.table(
        [
            ((f"  {url}/{name}", "cyan"), ("->", "dim"), upstream.url)
            for name, upstream in settings.upstreams.items()
        ],
        stderr=True,
    )
    if cache is None:
        output.note(("the response cache is off", "yellow"), "; relay-async doctor says why")
        return
    kind = getattr(cache.backend, "kind", "custom")
    output.note(f"mode {cache.mode!r}, backend {kind!r}, namespace {cache.namespace!r}")
    if workers > 1 and kind == "in_memory":
        output.note(("each worker has its own memory", "yellow"), "; sqlite or redis is shared")
