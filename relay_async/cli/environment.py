"""Points a command's SDKs at the gateway, and the gateway at where they would have gone."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from relay_async.cli.configs import CommandError
from relay_async.gateway.upstreams import built_in_upstreams, parse_upstreams, upstream_at
from relay_codecs.environment import OTHER_BASE_URL_VARIABLES, OTHER_KEY_VARIABLES, PROVIDERS

GATEWAY_VARIABLE = "RELAY_ASYNC_URL"

_STAND_IN_KEY = "replay-only"
_LOGIN = re.compile(r"(?<=://)[^/?#]*@")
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
            variables |= dict.fromkeys(self._unset_keys(), _STAND_IN_KEY)
        return variables

    def _adopt(self, name: str, variable: str) -> bool:
        """Makes an upstream of the variable's URL, if it is set. A login stays with the client."""
        if url := self._inherited.get(variable, "").strip():
            login = _LOGIN.search(url)
            self.upstreams[name] = upstream_at(name, _LOGIN.sub("", url, 1), source=variable)
            self._routes[variable] = name, login[0] if login else ""
        return bool(url)

    def _unset_keys(self) -> list[str]:
        keys = [provider.key_variable for provider in PROVIDERS.values()]
        keys += filter(None, map(OTHER_BASE_URL_VARIABLES.get, self._routes))
        is_set = self._inherited.get
        return [
            key for key in keys if not (is_set(key) or is_set(OTHER_KEY_VARIABLES.get(key, "")))
        ]


def _check_dotenv(name: str, variable: str, default_url: str) -> None:
    """A program that loads `.env` keeps our value, so its key would go to the wrong provider."""
    with suppress(OSError):
        if (file := Path(".env")).is_file():
            assigned = dict(_ASSIGNMENT.findall(file.read_text("utf-8-sig", "replace")))
            if assigned.get(variable, default_url).rstrip("/") != default_url:
                raise CommandError(
                    f".env sets {variable}, which run has to replace; "
                    f"export it first, or pass --upstream {name}=URL"
                )
