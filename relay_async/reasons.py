"""Why a call was not served from the cache, or its answer not stored."""

from enum import StrEnum

from relay_codecs.request import Obstacle


class Reason(StrEnum):
    """The cache's own reasons. The codecs add `Obstacle` for requests and `Flaw` for answers."""

    # Hits
    COALESCED = "coalesced"

    # Bypasses
    SAMPLED = "sampled"
    REFRESH = "refresh"
    UNCACHEABLE = "uncacheable"
    NONDETERMINISTIC = "nondeterministic_temperature"
    STREAM_NO_CODEC = "stream_no_codec"
    NO_MODEL = "model_unknown"
    UNPARSEABLE = "unparseable_body"
    UNREPRESENTABLE_NUMBER = "unrepresentable_number"
    NOT_JSON = "canonicalization_failed"
    TOO_DEEP = "nesting_too_deep"
    TOO_LARGE = "too_large"
    CODEC_ERROR = "codec_error"
    NOT_CONFIGURED = "not_configured"
    SHUT_DOWN = "runtime_shut_down"

    # Misses
    STORE_ERROR = "store_error"
    UNREADABLE = "unreadable_entry"
    STALE = "stale"
    REPLAY_LOSSY = "replay_lossy"
    USAGE_MISSING = "usage_missing"
    TOOL_IDS_DIFFER = "tool_ids_differ"
    TYPE_CHANGED = "result_type_changed"

    # Answers that are not stored
    CALL_FAILED = "call_failed"
    ABANDONED = "abandoned"
    NO_STORE = "no_store"
    HTTP_STATUS = "http_status"
    ERROR_RESULT = "error_result"
    HOLDS_CREDENTIAL = "holds_credential"


class Declined(Exception):
    """The cache will not key, serve or store this. Raised and caught inside the cache."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason


_RECORD_IT = 'mode = "record" keeps such calls'
_SETTINGS: dict[str, tuple[str | None, str]] = {
    Reason.NONDETERMINISTIC: (
        "cache_nondeterministic",
        'send temperature 0, or set cache_nondeterministic to true or "sequence"',
    ),
    Reason.SAMPLED: ("bypass_rate", "lower bypass_rate"),
    Reason.REFRESH: ("refresh", "drop options(refresh=True) or Cache-Control: no-cache"),
    Reason.UNCACHEABLE: ("tools", "list the tool in a cacheable class under tools.classes"),
    Reason.STREAM_NO_CODEC: (None, "only Chat, Responses, Messages and Gemini streams are cached"),
    Reason.NO_MODEL: (None, "pass the request's url=, which names the model"),
    Reason.UNPARSEABLE: (None, "send a JSON object as the body"),
    Reason.UNREPRESENTABLE_NUMBER: (None, "keep numbers finite, and integers within 2^53"),
    Reason.NOT_JSON: (None, "use only dict, list, str, int, float, bool and None"),
    Reason.TOO_DEEP: (None, "nest no deeper than 200 levels"),
    Reason.TOO_LARGE: (None, "keep requests under 64 MiB"),
    Reason.CODEC_ERROR: (None, "this is a bug in relay-async; the debug log has the place"),
    Reason.NOT_CONFIGURED: ("response_cache", "add a response_cache section"),
    Reason.SHUT_DOWN: (None, "make the call before shutdown(), or register() again"),
    Obstacle.STORE: ("mode", f"send store=false; {_RECORD_IT}"),
    Obstacle.PREVIOUS_RESPONSE: ("mode", f"send the whole history; {_RECORD_IT}"),
    Obstacle.CONVERSATION: ("mode", f"send the whole history; {_RECORD_IT}"),
    Obstacle.REFERENCE: ("mode", f"send files and prompts inline; {_RECORD_IT}"),
    Obstacle.WARM_UP: ("mode", f"a warm-up must reach the provider; {_RECORD_IT}"),
    Obstacle.HOSTED_TOOL: ("mode", f"a hosted tool may have side effects; {_RECORD_IT}"),
}


def setting_for(reason: str) -> str | None:
    """The setting that governs a bypass, if one does."""
    return _SETTINGS.get(reason, (None, ""))[0]


def advice_for(reason: str) -> str:
    """What to change so that a bypassed call is cached."""
    return _SETTINGS.get(reason, (None, ""))[1]
