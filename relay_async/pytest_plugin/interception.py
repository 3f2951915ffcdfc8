"""Sends the LLM requests of every httpx2 client through a test's recordings.

The code under test usually builds its own clients, so the transport classes are patched. Other
requests, such as those to the test's own server, are left alone.
"""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from importlib import import_module
from typing import Any

import httpx2
import pytest

from relay_async.errors import CacheMiss
from relay_async.pytest_plugin.fixture import Relay
from relay_async.urls import is_llm_call
from relay_codecs.credentials import SDK_HEADERS
from relay_codecs.environment import stand_in_keys

_OTHER_LIBRARY = "a client on aiohttp or httpx cannot be replayed; let it use httpx2, its default"


class _Live(httpx2.BaseTransport, httpx2.AsyncBaseTransport):
    """A transport as it was before the patch."""

    def __init__(self, send: Any) -> None:
        self._send = send

    def handle_request(self, request: httpx2.Request) -> httpx2.Response:
        response: httpx2.Response = self._send(request)
        return response

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        response: httpx2.Response = await self._send(request)
        return response


@contextmanager
def intercepting(relay: Relay) -> Iterator[None]:
    send = httpx2.HTTPTransport.handle_request
    send_async = httpx2.AsyncHTTPTransport.handle_async_request

    def handle(transport: httpx2.HTTPTransport, request: httpx2.Request) -> httpx2.Response:
        if not _is_for_a_provider(request):
            return send(transport, request)
        return relay.blocking.transport(_Live(partial(send, transport))).handle_request(request)

    async def handle_async(
        transport: httpx2.AsyncHTTPTransport, request: httpx2.Request
    ) -> httpx2.Response:
        if not _is_for_a_provider(request):
            return await send_async(transport, request)
        cached = relay.runtime_here().transport(_Live(partial(send_async, transport)))
        return await cached.handle_async_request(request)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(httpx2.HTTPTransport, "handle_request", handle)
        patch.setattr(httpx2.AsyncHTTPTransport, "handle_async_request", handle_async)
        if _installed("aiohttp") and (genai := _installed("google.genai._api_client")):
            patch.setattr(genai, "has_aiohttp", False)  # Its async side would prefer aiohttp.
        if relay.mode == "replay":
            _block_other_libraries(relay, patch)
            for variable, key in stand_in_keys(os.environ).items():
                patch.setenv(variable, key)
        yield


def _block_other_libraries(relay: Relay, patch: pytest.MonkeyPatch) -> None:
    """An SDK client can be built on these, which we cannot replay."""

    def block(owner: type, method: str, headers_of: Callable[..., Any]) -> None:
        original = getattr(owner, method)

        def checked(*args: Any, **kwargs: Any) -> Any:
            if _is_from_an_sdk(headers_of(*args, **kwargs)):
                relay.fail(_OTHER_LIBRARY)
                raise CacheMiss(_OTHER_LIBRARY)
            return original(*args, **kwargs)

        patch.setattr(owner, method, checked)

    if aiohttp := _installed("aiohttp"):
        block(aiohttp.ClientRequest, "update_headers", lambda _, headers: dict(headers or ()))
    if httpx := _installed("httpx"):
        block(httpx.HTTPTransport, "handle_request", lambda _, request: request.headers)
        block(httpx.AsyncHTTPTransport, "handle_async_request", lambda _, request: request.headers)


@cache
def _installed(module: str) -> Any:
    """Imported now, because the test might import it later."""
    with suppress(ImportError):
        return import_module(module)


def _is_from_an_sdk(header_names: Iterable[str]) -> bool:
    return any(name.lower() in SDK_HEADERS for name in header_names)


def _is_for_a_provider(request: httpx2.Request) -> bool:
    return _is_from_an_sdk(request.headers) or is_llm_call(request.method, str(request.url))
