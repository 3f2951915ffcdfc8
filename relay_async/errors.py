"""The exceptions that relay-async raises of its own."""


class RelayError(Exception):
    """The base of all of them."""


class StoreError(RelayError):
    """A backend could not do what was asked. The message holds no password."""


class CacheMiss(RelayError):
    """The call may not go live, and the cache has no answer for it."""


class CallRefused(RelayError):
    """A guardrail refused the call."""
