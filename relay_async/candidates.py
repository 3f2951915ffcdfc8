"""Finds a request's entry without making the call, for `explain` and `invalidate`."""

from typing import Any

from relay_async.cache.plan import Bypass, Plan
from relay_async.cache.planner import Planner
from relay_async.call import Call, current_options
from relay_async.config import ResponseCacheConfig
from relay_async.http.conventions import take_options
from relay_async.http.messages import HttpRequest, to_json
from relay_async.http.planner import WirePlanner
from relay_async.request import LLMRequest


def candidate_plans(
    planner: Planner,
    config: ResponseCacheConfig,
    provider: str,
    request: LLMRequest,
    *,
    has_clients: bool,
) -> list[Plan | Bypass]:
    """The ways in which a request may have been keyed, the likeliest first.

    A request with a URL may have gone through `execute`, or over HTTP, where the credential is
    keyed too and the URL names the provider.
    """
    direct = planner.plan(Call(provider, _never_called, current_options()), request, None)
    if request.url is None or isinstance(direct, Bypass):
        return [direct]
    headers = {name.lower(): value for name, value in request.headers.items()}
    call = Call(direct.endpoint.provider, _never_called, take_options(headers, current_options()))
    sent = HttpRequest("POST", str(request.url), headers, to_json(request.content))
    wire = WirePlanner(planner, shares_credentials=config.share_across_credentials).plan(call, sent)
    if isinstance(wire, Bypass) or wire.key == direct.key:
        return [direct]
    return [wire, direct] if wire.secrets() or has_clients else [direct, wire]


def _never_called(request: Any) -> Any:
    raise AssertionError("Planning makes no call")
