"""Turns an HTTP request into a plan, or into the reason why it runs live."""

from dataclasses import replace
from functools import partial
from hashlib import sha256

from relay_async.cache.exact_json import parse
from relay_async.cache.key import MAX_REQUEST_BYTES, Scope, credentials_in, digest
from relay_async.cache.llm import Reading
from relay_async.cache.plan import Bypass, reason_for
from relay_async.cache.planner import Planner
from relay_async.call import Call
from relay_async.http.messages import HttpRequest
from relay_async.http.plan import WirePlan
from relay_async.reasons import Declined, Reason
from relay_async.urls import Endpoint, endpoint_of

_MEMORY_BYTES = 8 * 2**20
_READING_BYTES = 1024


class WirePlanner:
    """A repeat is nearly always the same bytes again, and hashing them costs a fraction of parsing
    them. So what a body said is remembered by its digest, without the body.
    """

    def __init__(self, planner: Planner, *, shares_credentials: bool) -> None:
        self._planner = planner
        self._keys_credentials = not (shares_credentials or planner.ignores_credentials)
        self._readings: dict[tuple[str | None, bytes], Reading] = {}
        self._remembered_bytes = 0

    def plan(self, call: Call, request: HttpRequest) -> WirePlan | Bypass:
        try:
            return self._plan(call, request)
        except Exception as error:
            return Bypass("llm", reason_for(error))

    def _plan(self, call: Call, request: HttpRequest) -> WirePlan:
        endpoint = endpoint_of(request.url)
        if len(request.body) > MAX_REQUEST_BYTES:
            raise Declined(Reason.TOO_LARGE)
        fingerprint = endpoint.upstream, sha256(request.body).digest()
        remembered = self._readings.get(fingerprint)
        if (reading := remembered) is None:
            reading = self._read(call.name, request, endpoint)
            self._remember(fingerprint, reading)

        streams = reading.asks_stream(endpoint)
        scope: Scope = {}
        if request.method != "POST":
            scope["method"] = request.method
        if streams and reading.codec is None:
            if not self._planner.is_recording:
                raise Declined(Reason.STREAM_NO_CODEC)
            scope["stream"] = True
        credentials = credentials_in(request.headers)
        if self._keys_credentials:
            scope["credential"] = digest(repr((credentials, endpoint.secrets)).encode())

        plan = self._planner.plan_from(
            WirePlan, call, request.headers, endpoint, reading, streams, scope
        )
        plan.timeout_seconds = request.timeout_seconds
        plan.credentials = credentials
        if remembered is not None:
            plan.read_again = partial(self._canonical_body, call.name, request, endpoint)
        return plan

    def _read(self, provider: str, request: HttpRequest, endpoint: Endpoint) -> Reading:
        read = self._planner.read
        try:
            return read(provider, parse(request.body), endpoint, raw=endpoint.codec is None)
        except Declined:
            if not self._planner.is_recording:
                raise
        # Any body can be recorded by its digest, once its random multipart boundary is gone.
        boundary = request.headers.get("content-type", "").partition("boundary=")[2].strip('"')
        body = request.body.replace(boundary.encode(), b"") if boundary else request.body
        return read(provider, {"sha256": digest(body)} if body else {}, endpoint, raw=True)

    def _canonical_body(self, provider: str, request: HttpRequest, endpoint: Endpoint) -> bytes:
        return self._read(provider, request, endpoint).canonical_body

    def _remember(self, fingerprint: tuple[str | None, bytes], reading: Reading) -> None:
        size = _READING_BYTES + 4 * len(repr((reading.noise, reading.tool_ids, reading.scope)))
        self._remembered_bytes += size
        if self._remembered_bytes > _MEMORY_BYTES:
            self._readings.clear()
            self._remembered_bytes = 0
        else:
            self._readings[fingerprint] = replace(reading, canonical_body=b"")
