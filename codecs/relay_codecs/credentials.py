"""Where providers and their proxies carry credentials."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

ACCOUNT_HEADERS = frozenset({"openai-organization", "openai-project", "x-goog-user-project"})
"""These say who is calling, but are no secret."""
SDK_HEADERS = ("x-stainless-lang", "x-goog-api-client")
"""The official SDKs name themselves with one of these."""

_SECRET_NAME = re.compile(r"auth|key|token|secret|passw|credential|signature|jwt|^(sig|code)$")
# A recording's key leaves secrets out, so taking one of these for a secret would mix up answers.
_ONLY_LOOKS_SECRET = re.compile(
    r"idempotency.?(key|token)|(page|next|continuation|max).?token|tokenizer"
    r"|(cache|sort).?key|keyword|author(?!i[sz])"
    r"|^(max_(new|output|completion)_tokens|token_limit|model_key)$"
)

_TOOL_FIELDS = frozenset({"tools", "mcp_servers", "data_sources"})
# Where one request holds others, or more tools: batches, realtime sessions, Responses items.
_WRAPPERS = frozenset({"requests", "request", "params", "session", "input"})
_URL_FIELDS = frozenset({"url", "server_url"})
_SECRET_FIELDS = frozenset(
    {"authorization", "authorization_token", "authentication", "headers", "extra_headers"}
    | {"api_key", "apiKey", "api_auth", "apiAuth", "auth_config", "authConfig", "domain_secrets"}
    | {"aws_access_key_id", "aws_secret_access_key", "aws_session_token", "vertex_credentials"}
)
_SECRET_ARGUMENT = re.compile(
    r"api.?key|authorization|passw|secret|credential|cookie|^headers$|(?<!page.)(?<!page)token$",
    re.IGNORECASE,
)
_ISSUED_SECRET = re.compile(
    rb'"((access|refresh|id|subject)_token|assertion|client_secret|api_key)"\s*:\s*["{]'
    rb'|"(ek_|sk-|auth_tokens/)[\w-]{16}'
)
_LOGIN_FLAG = re.compile(r"oauth-[\d-]+")
URL_LOGIN = re.compile(r"(?<=://)[^/?#]*@")
_URL_PARAMETER = re.compile(r"(?<=[?&])([^=&#?]*)=[^&#]*")


@lru_cache(maxsize=1024)
def is_credential(name: str) -> bool:
    """Whether a header or query parameter, named in lower case, says who is calling."""
    return name in ACCOUNT_HEADERS or bool(_SECRET_NAME.search(_ONLY_LOOKS_SECRET.sub("-", name)))


def without_credentials(body: dict[str, Any]) -> dict[str, Any]:
    """A request without the secrets that it hands to hosted tools or to a proxy."""
    kept = {name: value for name, value in body.items() if name not in _SECRET_FIELDS}
    stripped: dict[str, Any] = _strip_tools(kept)
    return stripped


def _strip_tools(value: Any) -> Any:
    if type(value) is list:
        return [_strip_tools(item) for item in value]
    if type(value) is not dict:
        return value
    tools = {name: _strip(value[name]) for name in _TOOL_FIELDS.intersection(value)}
    inner = {name: _strip_tools(value[name]) for name in _WRAPPERS.intersection(value)}
    return value | tools | inner


def without_echoed_credentials(answer: Any) -> Any:
    """An answer, or its chunks, without the secrets in the tools that it repeats."""
    if type(answer) is list:
        return [without_echoed_credentials(chunk) for chunk in answer]
    if type(answer) is not dict:
        return answer
    if "response" in answer:
        return answer | {"response": without_echoed_credentials(answer["response"])}
    tools = _strip(answer.get("tools"), keeps_null=True)
    return answer | {"tools": tools} if tools else answer


def _strip(value: Any, name: str = "", *, keeps_null: bool = False) -> Any:
    if type(value) is list:
        return [_strip(item, name, keeps_null=keeps_null) for item in value]
    if type(value) is str and name in _URL_FIELDS:
        return _strip_url(value)
    if type(value) is not dict or "properties" in value or name == "input_examples":
        return value  # In a schema and its examples, these names are content.
    return {
        key: _strip(item, key, keeps_null=keeps_null)
        for key, item in value.items()
        if key not in _SECRET_FIELDS or (keeps_null and item is None)
    }


def _strip_url(url: str) -> str:
    def blank(parameter: re.Match[str]) -> str:
        return f"{parameter[1]}=" if is_credential(parameter[1].lower()) else parameter[0]

    return _URL_PARAMETER.sub(blank, URL_LOGIN.sub("", url, count=1))


def mask_arguments(value: Any) -> Any:
    """A tool's arguments for display, with a placeholder for each that is named like a secret."""
    if type(value) is list:
        return [mask_arguments(item) for item in value]
    if type(value) is str and value.startswith(("http://", "https://")):
        return _strip_url(value)
    if type(value) is not dict:
        return value
    return {
        name: "(secret)" if _SECRET_ARGUMENT.search(name) else mask_arguments(item)
        for name, item in value.items()
    }


def trades_credentials(exchange: bytes) -> bool:
    """Whether JSON for an endpoint that is not a model's, such as OAuth's, holds a secret."""
    return bool(_ISSUED_SECRET.search(exchange))


def without_login_flags(value: str) -> str:
    """A version header without the flag that an SDK adds when it has signed in by OAuth."""
    return ",".join(flag for flag in value.split(",") if not _LOGIN_FLAG.fullmatch(flag.strip()))


def rejects_credential(status: int, body: bytes) -> bool:
    """Gemini answers a bad key with 400, where the others use 401."""
    return status in (401, 403) or (status == 400 and b"API_KEY_INVALID" in body)


def signs_body(headers: Mapping[str, str]) -> bool:
    """Whether a change to the body would break the request's AWS signature."""
    return any(str(value).startswith("AWS4-") for value in headers.values())
