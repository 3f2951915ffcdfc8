"""`relay-async doctor`."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

import typer

from relay_async.cli import output
from relay_async.cli.configs import ConfigOption, JsonOption

if TYPE_CHECKING:
    from relay_async.config import Plugins, ResponseCacheConfig, ToolCacheConfig

_PROBE_SECONDS = 3.0
_DISABLED = "configured but disabled (adaptive plugin disabled)"
_STYLES = {"pass": "green", "info": "dim", "warn": "yellow", "fail": "bold red"}


class Check(NamedTuple):
    status: Literal["pass", "info", "warn", "fail"]
    name: str
    details: str


def doctor(config: ConfigOption = None, json: JsonOption = False) -> None:
    """Check the configuration, and that its backend answers."""
    from relay_async.config import read_plugins

    plugins = read_plugins(path=config)
    checks = [*_file_checks(plugins), *_cache_checks(plugins), _gateway_check()]
    is_ok = all(check.status != "fail" for check in checks)
    if json:
        output.as_json(
            {
                "ok": is_ok,
                "config": plugins.path and str(plugins.path),
                "checks": [check._asdict() for check in checks],
                "diagnostics": plugins.diagnostics,
            }
        )
    else:
        for status, name, details in checks:
            output.say((status, _STYLES[status]), (f"  {name:<25}", "bold"), details)
    raise typer.Exit(0 if is_ok else 1)


def _file_checks(plugins: "Plugins") -> Iterator[Check]:
    from relay_async.config import default_path, describe

    if plugins.path is not None:
        yield Check("info", "Config file", str(plugins.path))
    elif Path("plugins.toml").exists():
        yield Check("warn", "Config file", "./plugins.toml is read only with --config plugins.toml")
    else:
        yield Check("info", "Config file", f"none at {default_path()}; run and serve need none")
    for problem in plugins.diagnostics:
        yield Check("fail" if problem["level"] == "error" else "warn", "Config", describe(problem))


def _cache_checks(plugins: "Plugins") -> Iterator[Check]:
    if any(problem["level"] == "error" for problem in plugins.diagnostics):
        yield Check("fail", "Response cache", "invalid configuration")
        return
    adaptive = plugins.adaptive
    if adaptive is None or (cache := adaptive.response_cache) is None:
        yield Check("info", "Response cache", "not configured")
    elif not plugins.enabled:
        yield Check("info", "Response cache", _DISABLED)
    else:
        yield _backend_check(cache)
        yield Check("info", "Response cache (policy)", _policy(cache))
        if cache.tools is not None:
            yield _tools_check(cache.tools)

    if adaptive is None or adaptive.prompt_cache is None:
        yield Check("info", "Prompt cache", "not configured")
    elif not plugins.enabled:
        yield Check("info", "Prompt cache", _DISABLED)
    else:
        lifetime = "long" if adaptive.prompt_cache.long_ttl else "default"
        yield Check("pass", "Prompt cache", f"on; {lifetime} lifetime")


def _backend_check(cache: "ResponseCacheConfig") -> Check:
    import asyncio
    from inspect import isawaitable

    from relay_async.backends.factory import open_backend
    from relay_async.cache.store import describe_failure

    backend, kind = open_backend(cache.backend)

    async def probe() -> None:
        try:
            if isawaitable(found := backend.get(cache.namespace, "0" * 64)):
                await asyncio.wait_for(found, _PROBE_SECONDS)
        finally:
            await backend.aclose()

    try:
        asyncio.run(probe())
        if cache.mode == "replay" and (path := getattr(backend, "path", None)):
            path.stat()
    except Exception as error:
        cause = describe_failure(error)
        return Check("fail", "Response cache", f"backend {kind!r} unreachable: {cause}")
    return Check("pass", "Response cache", f"on; backend {kind!r} reachable")


def _policy(cache: "ResponseCacheConfig") -> str:
    if cache.mode != "cache":
        return f"namespace {cache.namespace!r}; mode {cache.mode!r}"
    sampled = {
        False: "only temperature 0 is cached (see cache_nondeterministic)",
        True: "sampled requests are cached",
        "sequence": "sampled requests are cached in sequence",
    }[cache.cache_nondeterministic]
    return f"namespace {cache.namespace!r}; TTL {output.duration(cache.ttl_seconds)}; {sampled}"


def _tools_check(tools: "ToolCacheConfig") -> Check:
    if not tools.enabled:
        return Check("info", "Response cache (tools)", "configured but disabled")
    classes = sum(each.cacheable for each in tools.classes.values())
    overrides = sum(each.cacheable is True for each in tools.overrides.values())
    details = (
        f"on; {output.count(classes, 'cacheable class', 'cacheable classes')}; "
        f"{output.count(overrides, 'cacheable override')}; default uncacheable"
    )
    return Check("pass", "Response cache (tools)", details)


def _gateway_check() -> Check:
    from relay_async.gateway.settings import missing_extra

    problem = missing_extra()
    return Check("warn", "Gateway", problem) if problem else Check("pass", "Gateway", "installed")
