"""Copies of the official SDKs' clients that send their requests through a runtime."""

import copy
import sys
from typing import Any, NamedTuple, TypeVar, cast

import httpx2

from relay_async.http.lending import MakeTransport, borrowing_copy

T = TypeVar("T")

_SUPPORTED = "wrap() takes an openai, anthropic, google-genai or httpx2 client"


class _Side(NamedTuple):
    http_type: type
    other_type: type
    use_the_other: str


_ASYNC = _Side(httpx2.AsyncClient, httpx2.Client, "a sync client: use BlockingRuntime.wrap()")
_SYNC = _Side(httpx2.Client, httpx2.AsyncClient, "an async client: use AdaptiveRuntime.wrap()")


def wrap_async(client: T, make_transport: MakeTransport) -> T:
    return cast(T, _wrap(client, make_transport, _ASYNC))


def wrap_sync(client: T, make_transport: MakeTransport) -> T:
    return cast(T, _wrap(client, make_transport, _SYNC))


def _wrap(client: Any, make_transport: MakeTransport, side: _Side) -> Any:
    if _is_a(client, "google.genai.client", "Client", "AsyncClient"):
        return _wrap_genai(client, make_transport, side)
    if any(_is_a(client, f"{sdk}._base_client", "BaseClient") for sdk in ("openai", "anthropic")):
        _check(client, client._client, side)
        return client.copy(http_client=borrowing_copy(client._client, make_transport))
    _check(client, client, side)
    return borrowing_copy(client, make_transport)


def _is_a(value: object, module_name: str, *class_names: str) -> bool:
    """Imports nothing: nobody has a client of an SDK that has not been imported."""
    module = sys.modules.get(module_name)
    return module is not None and isinstance(value, tuple(getattr(module, n) for n in class_names))


def _check(client: object, http: object, side: _Side) -> None:
    if isinstance(http, side.http_type):
        return
    name = type(client).__name__
    if isinstance(http, side.other_type):
        raise TypeError(f"{name} is {side.use_the_other}")
    if _is_a(http, "httpx", "Client", "AsyncClient"):
        raise TypeError(
            f"This {name} uses httpx, and wrap() needs httpx2: "
            f"build it with an httpx2.{side.http_type.__name__}"
        )
    given = f"the class {client.__name__}" if isinstance(client, type) else name
    raise TypeError(f"{_SUPPORTED}, not {given}. For others, pass transport() to an httpx2 client.")


def _wrap_genai(client: Any, make_transport: MakeTransport, side: _Side) -> Any:
    """One google-genai client has a sync and an async side, and no way to copy itself."""
    genai = sys.modules["google.genai.client"]
    is_async_side = isinstance(client, genai.AsyncClient)
    if is_async_side and side is _SYNC:
        raise TypeError(f"client.aio is {side.use_the_other}")
    api = _genai_api(client, make_transport, side)
    twin = copy.copy(client)
    if is_async_side:
        genai.AsyncClient.__init__(twin, api)
    else:
        # The constructor points every resource, `aio` too, at the API client that it is given.
        twin._get_api_client = lambda **_: api
        genai.Client.__init__(twin, debug_config=client._debug_config)
        del twin._get_api_client
    return twin


def _genai_api(client: Any, make_transport: MakeTransport, side: _Side) -> Any:
    original = client._api_client
    cached, other = "_httpx_client", "_async_httpx_client"
    if side is _ASYNC:
        cached, other = other, cached
    _check_genai_settings(original, side)
    _check(client, getattr(original, cached), side)

    # The SDK closes both sides when an API client is collected, so the copy must own neither.
    api = copy.copy(original)
    api._aiohttp_sessions, api._authorized_session = {}, None
    api._http_options = options = original._http_options.model_copy()
    setattr(api, cached, borrowing_copy(getattr(original, cached), make_transport, client))
    if (uncached := getattr(original, other)) is not None:
        setattr(api, other, borrowing_copy(uncached, lambda loan: loan, client))
    if side is _ASYNC:  # Without a transport here, the SDK prefers aiohttp.
        transport = api._async_httpx_client._transport
        options.async_client_args = {**(options.async_client_args or {}), "transport": transport}
    return api


def _check_genai_settings(api: Any, side: _Side) -> None:
    """Refuses settings that only another HTTP library would honour, rather than drop them."""
    option = "httpx_async_client" if side is _ASYNC else "httpx_client"
    fix = f"pass HttpOptions({option}=httpx2.{side.http_type.__name__}(...)) instead"
    if api._use_google_auth_async() if side is _ASYNC else api._use_google_auth_sync():
        raise TypeError(f"wrap() cannot keep google-auth's own mTLS session: {fix}")
    if side is _ASYNC and api._use_aiohttp():
        options = api._http_options
        given = options.async_client_args or {}
        lost = given.keys() - api._async_httpx_client_args.keys()
        if "verify" in given:
            lost.discard("ssl")
        if options.aiohttp_client:
            lost.add("aiohttp_client")
        if lost:
            raise TypeError(f"wrap() cannot keep aiohttp's {', '.join(sorted(lost))}: {fix}")
