"""A copy of an httpx2 client that sends through the original's connections.

httpx2 cannot copy a client, and a built one no longer knows its TLS or proxy arguments. Borrowing
its transports keeps all of those, whatever they are.
"""

import copy
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

import httpx2
from httpx2._client import ClientState

Client = TypeVar("Client", httpx2.Client, httpx2.AsyncClient)
MakeTransport = Callable[[Any], Any]


def borrowing_copy(lender: Client, make_transport: MakeTransport, owner: object = None) -> Client:
    """`owner` is kept alive with the copy, for an SDK that closes `lender` when it is collected."""
    twin = copy.copy(lender)
    # First, because some subclasses close their transports when they are collected.
    twin._transport, twin._mounts = make_transport(_Loan(lender, owner)), {}
    # These setters make copies.
    twin.headers, twin.cookies = lender.headers, lender.cookies
    twin.event_hooks = lender.event_hooks
    if not lender.is_closed:
        twin._state = ClientState.UNOPENED
    if _has_pool_per_loop(lender):
        vars(twin).update(_per_loop=False, _loop_clients={})
    return twin


def _has_pool_per_loop(client: object) -> bool:
    """google-genai's async client hands each request to another, made for the running loop."""
    return getattr(client, "_per_loop", False)


class _Loan(httpx2.BaseTransport, httpx2.AsyncBaseTransport):
    """Closing it closes the lender's connections only if nobody else holds the lender."""

    def __init__(self, lender: Any, owner: object) -> None:
        self._lender = lender
        self._owner = owner

    def handle_request(self, request: httpx2.Request) -> httpx2.Response:
        transport: httpx2.BaseTransport = self._transport_for(request)
        return transport.handle_request(request)

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        transport: httpx2.AsyncBaseTransport = self._transport_for(request)
        return await transport.handle_async_request(request)

    def close(self) -> None:
        for transport in self._end():
            transport.close()

    async def aclose(self) -> None:
        for transport in self._end():
            await transport.aclose()

    def _transport_for(self, request: httpx2.Request) -> Any:
        if (client := self._lender) is None:
            raise httpx2.ConnectError("The client has been closed", request=request)
        if _has_pool_per_loop(client):
            client = client._client_for_running_loop()
        return client._transport_for_url(request.url)

    def _end(self) -> list[Any]:
        """Lets go of the lender, and returns the transports that this leaves without a client."""
        if self._lender is None:
            return []
        transports = [self._lender._transport, *filter(None, self._lender._mounts.values())]
        lender = weakref.ref(self._lender)
        self._lender = self._owner = None
        return transports if lender() is None else []
