"""Sends the LLM requests of every httpx2 client through a test's recordings.

The code under test usually builds its own clients, so the transport classes are patched. Other
requests, such as those to the test's own server, are left alone.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import httpx2
import pytest

from relay_async.pytest_plugin.fixture import Relay
from relay_async.urls import endpoint_of
from relay_codecs.credentials import SDK_HEADERS
from relay_codecs.environment import OTHER_BASE_URL_VARIABLES, PROVIDERS

_STAND_IN_KEY = "relay-replay"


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
        if genai := sys.modules.get("google.genai._api_client"):
            patch.setattr(genai, "has_aiohttp", False)  # Its async side would prefer aiohttp.
        if relay.mode == "replay":
            # The SDKs insist on a key, and a client that the patch misses cannot spend this one.
            for variable in _key_variables():
                patch.setenv(variable, _STAND_IN_KEY)
        yield


def _key_variables() -> list[str]:
    others = [key for url, key in OTHER_BASE_URL_VARIABLES.items() if key and url in os.environ]
    return [provider.key_variable for provider in PROVIDERS.values()] + others


def _is_for_a_provider(request: httpx2.Request) -> bool:
    if any(name in request.headers for name in SDK_HEADERS):
        return True
    endpoint = endpoint_of(str(request.url))
    return request.method == "POST" and (endpoint.codec is not None or endpoint.embeds)
