"""Turns an LLM request into a plan, or into the reason why it runs live."""

from collections.abc import Mapping
from typing import Any, TypeVar

from relay_async.cache.key import (
    Scope,
    canonical_body,
    digest,
    keyed_header_names,
    keyed_headers,
    make_key,
)
from relay_async.cache.llm import LLMPlan, Reading
from relay_async.cache.plan import Bypass, reason_for
from relay_async.call import Call
from relay_async.config import ResponseCacheConfig
from relay_async.reasons import Declined, Reason
from relay_async.request import LLMRequest
from relay_async.urls import Endpoint, endpoint_of
from relay_codecs.credentials import without_credentials, without_login_flags
from relay_codecs.request import inspect_raw, property_order
from relay_codecs.surfaces import inspect_request

P = TypeVar("P", bound=LLMPlan)


class Planner:
    def __init__(self, config: ResponseCacheConfig, *, keeps_requests: bool) -> None:
        self.is_recording = config.mode != "cache"
        self.ignores_credentials = self.is_recording or keeps_requests
        self._config = config
        self._sampled = "sequence" if self.is_recording else config.cache_nondeterministic
        self._allowlist = sorted({name.strip().lower() for name in config.header_allowlist})
        self._header_names = keyed_header_names(self._allowlist)

    def plan(
        self, call: Call, request: LLMRequest, streams: bool | None = False
    ) -> LLMPlan | Bypass:
        """With `streams=None`, the request itself says whether it is for a stream."""
        try:
            endpoint = endpoint_of(request.url)
            reading = self.read(call.name, request.content, endpoint)
            if streams is None:
                streams = reading.asks_stream(endpoint)
            if streams and reading.codec is None:
                raise Declined(Reason.STREAM_NO_CODEC)
            plan = self.plan_from(LLMPlan, call, request.headers, endpoint, reading, streams, {})
            plan.request = request
            return plan
        except Exception as error:
            return Bypass("llm", reason_for(error))

    def read(self, provider: str, body: Any, endpoint: Endpoint, *, raw: bool = False) -> Reading:
        """All that depends on the body alone. Raises `Declined` if it is not eligible."""
        if not isinstance(body, dict):
            raise Declined(Reason.UNPARSEABLE)
        if raw or endpoint.embeds:
            codec, found = None, inspect_raw(body)
        else:
            codec, found = inspect_request(provider, body, endpoint.codec)
        if found.obstacle and not self.is_recording:
            raise Declined(found.obstacle)
        if not (found.names_model or endpoint.names_model):
            raise Declined(Reason.NO_MODEL)
        is_zero = type(found.temperature) in (int, float) and found.temperature == 0
        is_sampled = not (is_zero or endpoint.embeds)
        if is_sampled and not self._sampled:
            raise Declined(Reason.NONDETERMINISTIC)

        keyed = without_credentials(found.keyed) if self.ignores_credentials else found.keyed
        data = canonical_body(keyed)
        scope: Scope = {}
        if found.output_schema and (order := property_order(found.output_schema)):
            scope["property_order"] = order
        if found.obstacle:
            scope["state"] = found.obstacle.value  # `store` is noise, but a later call may need it.
        # A stateful call may rightly get another answer each time, whatever its temperature.
        varies = is_sampled or found.obstacle is not None
        return Reading(
            codec, digest(data), data, scope, found.noise, [*found.tool_ids], found.choices, varies
        )

    def plan_from(
        self,
        plan_type: type[P],
        call: Call,
        headers: Mapping[str, str],
        endpoint: Endpoint,
        reading: Reading,
        streams: bool,
        scope: Scope,
    ) -> P:
        scope["provider"] = call.name
        if reading.scope:
            scope |= reading.scope
        if endpoint.upstream is not None:
            scope["upstream"] = endpoint.upstream
        if call.options.partition:
            scope["partition"] = call.options.partition
        if headers and (keyed := self._keyed_headers(headers)):
            scope["headers"] = keyed
        if self._allowlist:
            scope["header_allowlist"] = self._allowlist
        config = self._config
        return plan_type(
            call.name,
            make_key(config.namespace, "llm", scope, reading.digest),
            scope,
            config.ttl_seconds,
            config.bypass_rate,
            reading.varies and self._sampled == "sequence",
            reading,
            endpoint,
            streams,
            self.is_recording,
            config.replay_chars_per_second,
        )

    def _keyed_headers(self, headers: Mapping[str, str]) -> list[tuple[str, str]]:
        keyed = keyed_headers(headers, self._header_names)
        if not self.ignores_credentials:
            return keyed
        return [(name, kept) for name, value in keyed if (kept := without_login_flags(value))]
