"""Points a command's SDKs at the gateway, and the gateway at where they would have gone."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from relay_async.cli.configs import CommandError
from relay_async.gateway.upstreams import built_in_upstreams, parse_upstreams, upstream_at
from relay_codecs.credentials import URL_LOGIN
from relay_codecs.environment import OTHER_BASE_URL_VARIABLES, PROVIDERS, stand_in_keys

GATEWAY_VARIABLE = "RELAY_ASYNC_URL"

_ASSIGNMENT = re.compile(r"""^[ \t]*(?:export[ \t]+)?(\w+)[ \t]*=[ \t]*["']?([^\s"'#]+)""", re.M)


class Routing:
    def __init__(self, inherited: Mapping[str, str], arguments: Iterable[str]) -> None:
        self._inherited = inherited
        self._routes: dict[str, tuple[str, str]] = {}
        """For each base-URL variable, its upstream's name and the login that its URL had."""
        given = parse_upstreams(arguments)
        self.upstreams = built_in_upstreams() | given

        for name, provider in PROVIDERS.items():
            variable = provider.base_url_variable
            self._routes[variable] = name, ""
            if name not in given and not self._adopt(name, variable):
                _check_dotenv(name, variable, provider.url)
        for variable in OTHER_BASE_URL_VARIABLES:
            self._adopt(variable.lower(), variable)

    def environment(self, gateway_url: str, *, needs_keys: bool) -> dict[str, str]:
        variables = {**self._inherited, GATEWAY_VARIABLE: gateway_url}
        for variable, (name, login) in self._routes.items():
            variables[variable] = f"{gateway_url.replace('://', '://' + login)}/{name}"
        # Programs differ on which spelling wins.
        for variable, other in (("no_proxy", "NO_PROXY"), ("NO_PROXY", "no_proxy")):
            hosts = self._inherited.get(variable) or self._inherited.get(other)
            if hosts != "*":
                variables[variable] = ",".join(filter(None, [hosts, "127.0.0.1", "localhost"]))
        if not needs_keys:
            variables |= stand_in_keys(self._inherited)
        return variables

    def _adopt(self, name: str, variable: str) -> bool:
        """Makes an upstream of the variable's URL, if it is set. A login stays with the client."""
        if url := self._inherited.get(variable, "").strip():
            login = URL_LOGIN.search(url)
            self.upstreams[name] = upstream_at(name, URL_LOGIN.sub("", url, 1), source=variable)
            self._routes[variable] = name, login[0] if login else ""
        return bool(url)


def _check_dotenv(name: str, variable: str, default_url: str) -> None:
    """A program that loads `.env` keeps our value, so its key would go to the wrong provider."""
    with suppress(OSError, StopIteration):
        nearby = (folder / ".env" for folder in (Path.cwd(), *Path.cwd().parents))
        file = next(filter(Path.is_file, nearby))
        assigned = dict(_ASSIGNMENT.findall(file.read_text("utf-8-sig", "replace")))
        if assigned.get(variable, default_url).rstrip("/") != default_url:
            raise CommandError(
                f"{file} sets {variable}, which run has to replace; "
                f"export it first, or pass --upstream {name}=URL"
            )
