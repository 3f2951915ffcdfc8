"""Where requests go: `/NAME/rest` leads to one fixed URL, whatever else the request says."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from ipaddress import ip_address
from urllib.parse import quote, urlsplit
from urllib.request import getproxies, proxy_bypass

from relay_async.errors import RelayError
from relay_codecs.environment import PROVIDERS

_NAME = re.compile(r"[A-Za-z0-9][\w.-]*", re.ASCII)
_OWN_PATHS = ("healthz", "metrics")
_EXAMPLE = "http://localhost:11434/v1"


class SetupError(RelayError):
    """The gateway cannot start as asked. The message is one line, and names the fix."""


@dataclass(frozen=True, slots=True)
class Upstream:
    name: str
    url: str
    """With no credential, query or final slash."""
    proxy: str | None = None
    implied_path: str = ""
    """The end of `url`, if a request may repeat it, as `/openai/v1/models` does."""

    def url_for(self, rest: str) -> str:
        if self.implied_path and rest.startswith(f"{self.implied_path}/"):
            rest = rest.removeprefix(self.implied_path)
        return self.url + rest


def upstream_at(name: str, url: str, *, source: str) -> Upstream:
    """`source` is where the user gave the URL. No message quotes the URL, which may hold a key."""
    try:
        parts = urlsplit(url.strip())
        origin = parts.netloc.encode("idna").decode()
        is_valid = parts.scheme in ("http", "https") and parts.port != 0 and " " not in origin
    except ValueError:
        is_valid = False
    if not (is_valid and parts.hostname):
        raise SetupError(f"{source} needs an http:// or https:// URL, such as {_EXAMPLE}")
    if "@" in origin or parts.query or parts.fragment:
        raise SetupError(f"{source} takes no credential or query; have the client send those")
    path = quote(parts.path.rstrip("/"), safe="/%:@!$&'()*+,;=", errors="surrogateescape")
    url = f"{parts.scheme}://{origin}{path}"
    return Upstream(name, url, proxy_for(url))


def built_in_upstreams() -> dict[str, Upstream]:
    return {
        name: Upstream(name, provider.url, proxy_for(provider.url), urlsplit(provider.url).path)
        for name, provider in sorted(PROVIDERS.items())
    }


def parse_upstreams(arguments: Iterable[str]) -> dict[str, Upstream]:
    """Reads `NAME=URL` arguments."""
    upstreams: dict[str, Upstream] = {}
    for argument in arguments:
        name, has_url, url = argument.partition("=")
        if not (has_url and _NAME.fullmatch(name)):
            raise SetupError(f"--upstream takes NAME=URL, such as local={_EXAMPLE}")
        if name in _OWN_PATHS:
            raise SetupError(f"/{name} is the gateway's own path; give the upstream another name")
        if name in upstreams:
            raise SetupError(f"--upstream {name} is given twice; give each URL its own name")
        upstreams[name] = upstream_at(name, url, source=f"--upstream {name}")
    return upstreams


def proxy_for(url: str) -> str | None:
    """What the proxy variables say. aiohttp's `trust_env` would also send logins from `.netrc`."""
    parts, proxies = urlsplit(url), getproxies()
    proxy = proxies.get(parts.scheme) or proxies.get("all")
    if not proxy or is_loopback(parts.hostname or "") or proxy_bypass(parts.netloc):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
