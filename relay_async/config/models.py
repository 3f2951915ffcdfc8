"""The configuration documents. Constructing one never fails: `load_adaptive` validates."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    Field,
    GetPydanticSchema,
    PlainValidator,
    StrictBool,
    StrictInt,
    StrictStr,
    ValidatorFunctionWrapHandler,
    WrapValidator,
)
from pydantic_core import PydanticCustomError

from relay_async.backends.protocol import Backend
from relay_async.config.backends import BackendSpec
from relay_async.config.diagnostics import quote
from relay_async.config.section import ByteCount, Probability, Seconds, Section, is_backend

_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_AUTH_HEADER = re.compile(
    r"(^|[-_])(authorization|auth|cookie|secret|(api|subscription|access)[-_]?key"
    r"|(api|auth|access|security|session)[-_]token)$"
)


def _version(version: int) -> int:
    if version != 1:
        raise ValueError("must be 1")
    return version


def _namespace(namespace: str) -> str:
    if not namespace.strip():
        raise ValueError('is required: name the callers that may share answers, such as "dev"')
    return namespace


def _nondeterministic(value: object) -> object:
    if not isinstance(value, bool) and value != "sequence":
        raise ValueError('must be true, false or "sequence"')
    return value


def _keyed_header(name: str) -> str:
    if _AUTH_HEADER.search(name.strip().lower()):
        raise PydanticCustomError(
            "response_cache.auth_header_allowlisted",
            "{name} carries a credential, which must stay out of cache keys",
            {"name": quote(name)},
        )
    # Such a name would match no header, and callers that it should separate would share answers.
    if not _HEADER_NAME.fullmatch(name):
        raise ValueError("must be one header name, without spaces, commas or a colon")
    return name


def _host(host: str) -> str:
    if not re.fullmatch(r"[^\s/@,]+", host):
        raise ValueError("must be one host name, such as api.example.com, not a URL")
    return host


def _spec_or_backend(value: object, as_spec: ValidatorFunctionWrapHandler) -> object:
    if type(value) not in (dict, BackendSpec) and is_backend(value):
        return value
    if not isinstance(value, BackendSpec | Mapping):
        raise ValueError(
            'must be a table such as {kind = "sqlite"}, or an object with every method of Backend'
        )
    return as_spec(value)


Version = Annotated[StrictInt, AfterValidator(_version)]
_AnyBackend = Annotated[
    BackendSpec | Backend,
    GetPydanticSchema(lambda _, schema_of: schema_of(BackendSpec)),
    WrapValidator(_spec_or_backend),
]


class ToolClass(Section):
    """The policy of the tools in `members`. An unset TTL or bypass rate is the cache's."""

    cacheable: StrictBool = False
    ttl_seconds: Seconds | None = None
    bypass_rate: Probability | None = None
    tool_version: StrictStr | None = None
    arg_skip: list[StrictStr] = Field(default_factory=list)
    members: list[StrictStr] = Field(default_factory=list)


class ToolOverride(Section):
    """Changes to a tool's class. What is `None` stays as the class has it."""

    cacheable: StrictBool | None = None
    ttl_seconds: Seconds | None = None
    bypass_rate: Probability | None = None
    tool_version: StrictStr | None = None
    arg_skip: list[StrictStr] | None = None


class ToolCacheConfig(Section):
    """Which tools' results are cached."""

    enabled: StrictBool = False
    priority: StrictInt = 100
    cache_errors: StrictBool = False
    default: ToolClass = Field(default_factory=ToolClass)
    classes: dict[str, ToolClass] = Field(default_factory=dict)
    overrides: dict[str, ToolOverride] = Field(default_factory=dict)


class ResponseCacheConfig(Section):
    """The cache of LLM answers and tool results. Only `namespace` is required."""

    namespace: Annotated[StrictStr, AfterValidator(_namespace)] = Field(
        default="", validate_default=True
    )
    ttl_seconds: Seconds = 3600
    priority: StrictInt = 50
    bypass_rate: Probability = 0.0
    cache_nondeterministic: Annotated[
        bool | Literal["sequence"], PlainValidator(_nondeterministic)
    ] = False
    key_strategy: Literal["exact_request"] = "exact_request"
    header_allowlist: list[Annotated[StrictStr, AfterValidator(_keyed_header)]] = Field(
        default_factory=list
    )
    coalesce: StrictBool = True
    share_across_credentials: StrictBool = False
    mode: Literal["cache", "record", "replay"] = "cache"
    timeout_seconds: Seconds = 0.25
    write_timeout_seconds: Seconds = 2.0
    max_pending_bytes: ByteCount = 64 * 2**20
    replay_chars_per_second: (
        Annotated[float, Field(strict=True, gt=0, allow_inf_nan=False)] | None
    ) = None
    backend: _AnyBackend = Field(default_factory=BackendSpec)
    tools: ToolCacheConfig | None = None


class PromptCacheConfig(Section):
    """Marks requests for the providers' own prompt caches, except those bound for `skip_hosts`."""

    key: StrictStr | None = None
    long_ttl: StrictBool = False
    skip_hosts: list[Annotated[StrictStr, AfterValidator(_host)]] = Field(default_factory=list)


class AdaptiveConfig(Section):
    """What a runtime does. Each cache is off until its section is present."""

    nemo_only = (
        "acg",
        "adaptive_hints",
        "agent_id",
        "policy",
        "state",
        "telemetry",
        "tool_parallelism",
    )

    version: Version = 1
    response_cache: ResponseCacheConfig | None = None
    prompt_cache: PromptCacheConfig | None = None


class ComponentSpec(Section):
    """An `AdaptiveConfig` as one of a `PluginConfig`'s components."""

    kind: StrictStr = "adaptive"
    enabled: StrictBool = True
    config: AdaptiveConfig = Field(default_factory=AdaptiveConfig)

    def __init__(
        self, /, config: AdaptiveConfig | Mapping[str, Any] | None = None, **fields: Any
    ) -> None:
        super().__init__(**{"kind": "adaptive", "config": config or {}, **fields})


class PluginConfig(Section):
    """What a `plugins.toml` holds."""

    version: Version = 1
    components: list[ComponentSpec] = Field(default_factory=list)
