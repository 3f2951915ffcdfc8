"""Redis URLs, for one server, a cluster or sentinels. Importing this loads no Redis code.

No message here quotes the URL: in a malformed one, any part may be a piece of the password.
"""

import re
from dataclasses import dataclass, field
from typing import Any, Literal
from urllib.parse import parse_qsl, unquote

# A host and a port, or the path of a Unix socket and no port.
Address = tuple[str, int | None]
Layout = Literal["server", "cluster", "sentinel"]

_URL = re.compile(
    r"(?P<scheme>(?i:unix|rediss?(?:\+cluster|\+sentinel)?))://"
    r"(?:(?P<username>[^:/?#]*)(?::(?P<password>[^/?#]*))?@)?"
    r"(?P<hosts>[^/?#@]*)(?P<path>/[^?#]*)?(?:\?(?P<query>[^#]*))?"
)
_HOST = re.compile(r"(?:\[(?P<ipv6>[^\]]+)\]|(?P<name>[\w.-]+))(?::(?P<port>[0-9]{1,5}))?")
_FORM = (
    "it must start with redis://, rediss://, unix://, redis+cluster:// or redis+sentinel://, "
    "and any / ? or # in a password must be percent-encoded"
)
_LOGIN_OPTIONS = ("username", "password", "client_name")
_SENTINEL_OPTIONS = ("sentinel_username", "sentinel_password")
_TLS_OPTIONS = (
    "ssl_ca_certs",
    "ssl_ca_path",
    "ssl_certfile",
    "ssl_keyfile",
    "ssl_password",
    "ssl_cert_reqs",
    "ssl_check_hostname",
)
# A URL shared with other redis-py clients may carry these. Here they would defeat failing open.
_IGNORED_OPTIONS = (
    "decode_responses",
    "health_check_interval",
    "max_connections",
    "protocol",
    "retry_on_error",
    "retry_on_timeout",
    "socket_connect_timeout",
    "socket_keepalive",
    "socket_timeout",
    "timeout",
)


@dataclass(frozen=True)
class RedisURL:
    """`options` and `sentinel_options` are keywords for a redis-py connection."""

    layout: Layout
    addresses: tuple[Address, ...]
    tls: bool
    service: str
    options: dict[str, Any] = field(repr=False)
    sentinel_options: dict[str, Any] = field(repr=False)


def describe(address: Address) -> str:
    host, port = address
    if port is None:
        return host
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def parse_redis_url(url: str) -> RedisURL:
    """Raises `ValueError` with a message that is safe to log."""
    parts = _URL.fullmatch(url.strip())
    if parts is None:
        raise _invalid(_FORM)
    transport, _, suffix = parts["scheme"].lower().partition("+")
    layout: Layout = "cluster" if suffix == "cluster" else "sentinel" if suffix else "server"
    tls = transport == "rediss"
    path = parts["path"] or ""

    addresses: tuple[Address, ...]
    if transport == "unix":
        if parts["hosts"] or not path:
            raise _invalid("a socket needs an absolute path, as in unix:///run/redis.sock")
        addresses, path = ((unquote(path), None),), ""
    else:
        addresses = _addresses(parts["hosts"], layout)

    service, db = "", path.strip("/")
    if layout == "sentinel":
        service, _, db = db.partition("/")
        if "@" in service:
            raise _invalid(_FORM)
        if not service:
            raise _invalid("sentinels need a service name, as in redis+sentinel://host/service")

    query = _query(parts["query"] or "", layout, tls)
    shared = _tls_options(query)
    options = shared | {name: query[name] for name in _LOGIN_OPTIONS if name in query}
    options |= {name: unquote(parts[name]) for name in ("username", "password") if parts[name]}
    options["db"] = _database(query.get("db", db), layout)
    sentinel_options = shared | {
        name.removeprefix("sentinel_"): query[name] for name in _SENTINEL_OPTIONS if name in query
    }
    return RedisURL(layout, addresses, tls, unquote(service), options, sentinel_options)


def _invalid(reason: str) -> ValueError:
    return ValueError(f"invalid Redis URL: {reason}")


def _addresses(hosts: str, layout: Layout) -> tuple[Address, ...]:
    addresses = []
    for text in hosts.split(","):
        host = _HOST.fullmatch(text.strip())
        port = int(host["port"] or (26379 if layout == "sentinel" else 6379)) if host else 0
        if host is None or not 0 < port < 65536:
            raise _invalid(f"a host or port is missing or malformed; {_FORM}")
        addresses.append((host["ipv6"] or host["name"], port))
    if layout == "server" and len(addresses) > 1:
        raise _invalid("several hosts need redis+cluster:// or redis+sentinel://")
    return tuple(addresses)


def _database(text: str, layout: Layout) -> int:
    if not re.fullmatch("[0-9]{0,9}", text):
        raise _invalid(f"the database is not a number; {_FORM}")
    number = int(text or 0)
    if number and layout == "cluster":
        raise _invalid("a cluster has only database 0")
    return number


def _query(text: str, layout: Layout, tls: bool) -> dict[str, str]:
    known = ["db", *_LOGIN_OPTIONS]
    if layout == "sentinel":
        known += _SENTINEL_OPTIONS
    if tls:
        known += _TLS_OPTIONS
    # In a password or a path, a plus sign is itself and not a space.
    query = dict(parse_qsl(text.replace("+", "%2B"), keep_blank_values=True))
    if query.keys() - {*known, *_IGNORED_OPTIONS}:
        raise _invalid(f"unknown option in the query; this scheme takes {', '.join(known)}")
    return {name: value for name, value in query.items() if value}


def _tls_options(query: dict[str, str]) -> dict[str, Any]:
    options: dict[str, Any] = {name: query[name] for name in _TLS_OPTIONS if name in query}
    if "ssl_cert_reqs" in query:
        options["ssl_cert_reqs"] = query["ssl_cert_reqs"].lower().removeprefix("cert_")
        if options["ssl_cert_reqs"] not in ("required", "optional", "none"):
            raise _invalid("ssl_cert_reqs must be required, optional or none")
    if "ssl_check_hostname" in query:
        refusals = ("0", "f", "false", "n", "no")
        options["ssl_check_hostname"] = query["ssl_check_hostname"].lower() not in refusals
    return options
