"""Where providers and their proxies carry credentials."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

_SECRET_NAME = re.compile(r"auth|key|token|secret|passw|credential|signature|jwt|^(sig|code)$")
_ONLY_LOOKS_SECRET = re.compile(r"idempotency|page.?token|max.?tokens|cache.?key")
_ACCOUNT_HEADERS = frozenset({"openai-organization", "openai-project", "x-goog-user-project"})

_TOOL_FIELDS = ("tools", "mcp_servers")
_SECRET_FIELDS = frozenset(
    {"authorization", "authorization_token", "headers", "domain_secrets"}
    | {"api_key", "apiKey", "api_auth", "apiAuth", "auth_config", "authConfig"}
)


@lru_cache(maxsize=1024)
def is_credential(name: str) -> bool:
    """Whether a header or query parameter, named in lower case, says who is calling."""
    if name in _ACCOUNT_HEADERS:
        return True
    return bool(_SECRET_NAME.search(name)) and not _ONLY_LOOKS_SECRET.search(name)


def without_credentials(body: dict[str, Any]) -> dict[str, Any]:
    """A request without the secrets that it hands to hosted tools or to a proxy."""
    return {
        name: _strip(value) if name in _TOOL_FIELDS else value
        for name, value in body.items()
        if name not in _SECRET_FIELDS
    }


def _strip(value: Any) -> Any:
    if type(value) is list:
        return [_strip(item) for item in value]
    if type(value) is not dict or "properties" in value:
        return value  # In a schema, these names are content.
    return {name: _strip(item) for name, item in value.items() if name not in _SECRET_FIELDS}


def rejects_credential(status: int, body: bytes) -> bool:
    """Gemini answers a bad key with 400, where the others use 401."""
    return status in (401, 403) or (status == 400 and b"API_KEY_INVALID" in body)


def signs_body(headers: Mapping[str, str]) -> bool:
    """Whether a change to the body would break the request's AWS signature."""
    return any(str(value).startswith("AWS4-") for value in headers.values())
