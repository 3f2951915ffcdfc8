"""The exceptions that relay-async raises of its own."""


class RelayError(Exception):
    """The base of all of them."""


class StoreError(RelayError):
    """A backend could not do what was asked. The message holds no password."""


class CacheMiss(RelayError):
    """The call may not go live, and the cache has no answer for it."""


class CallRefused(RelayError):
    """A guardrail refused the call."""


class UnreadableEntry(StoreError):
    """The store works, but one value in it is damaged, foreign or from a later version."""


class WrongEventLoop(RelayError, RuntimeError):
    """The runtime is running on another event loop."""


class UpstreamError(RelayError):
    """What `call_next` raises in an execution intercept when an HTTP answer is not a success.

    If the intercept lets it pass, the client gets that answer unchanged.
    """

    def __init__(self, status: int, headers: list[tuple[str, str]], body: bytes) -> None:
        super().__init__(f"The upstream answered {status}")
        self.status = status
        self.headers = headers
        self.body = body
