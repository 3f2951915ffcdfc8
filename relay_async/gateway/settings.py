"""What a gateway is started with, and its listening socket."""

import errno
import os
import socket
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib.util import find_spec

from relay_async.gateway.upstreams import SetupError, Upstream

BACKLOG = 4096
TOKEN_HEADER = "x-relay-token"


@dataclass(frozen=True, slots=True, kw_only=True)
class Settings:
    upstreams: Mapping[str, Upstream]
    access_token: str | None = field(default=None, repr=False)
    drain_seconds: float = 600.0
    """How long a stop waits for the requests that are under way."""


def missing_extra() -> str | None:
    """What to do, if the gateway's packages are not installed."""
    if find_spec("aiohttp") and find_spec("prometheus_client"):
        return None
    return "the gateway extra is missing; install it with: pip install 'relay-async[gateway]'"


def listen(host: str, port: int) -> socket.socket:
    """Connections queue on the socket from now on, even before a gateway serves it."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=BACKLOG)
    except (OSError, TypeError) as error:
        code = getattr(error, "errno", None)
        if code in (errno.EADDRINUSE, errno.EACCES):
            problem = "is already in use" if code == errno.EADDRINUSE else "needs privileges"
            raise SetupError(f"port {port} {problem}; choose another with --port") from None
        cause = os.strerror(code) if code and code > 0 else "unknown host"
        raise SetupError(
            f"cannot listen on {host} ({cause}); give --host an address of this machine"
        ) from None


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
