"""Nobody gets an answer that was meant for another credential, upstream or API version."""

import asyncio
import logging

import pytest

from tests.http.support import KEY, hold, replying, status
from tests.providers import CHAT, GEMINI, MESSAGES, PATHS, answer_with, until
from tests.upstream import Upstream

OTHER = "sk-other-0123456789abcdef"
HEADERS = ["authorization", "x-api-key", "api-key", "x-goog-api-key", "cookie"]


def carrying(place, secret):
    if secret is None:
        return {}
    return (
        {"url": f"{PATHS[CHAT]}?key={secret}"} if place == "query" else {"headers": {place: secret}}
    )


@pytest.mark.parametrize(
    "place", [*HEADERS, "openai-project", "x-model-key", "x-user-tokens", "query"]
)
async def test_each_credential_has_its_own_answer(side, place):
    answers = [await side.ask(**carrying(place, secret)) for secret in [KEY, OTHER, None] * 2]
    assert answers == ["answer 1", "answer 2", "answer 3"] * 2


@pytest.mark.parametrize("stream", [False, True])
async def test_a_call_under_way_is_not_shared_either(side, stream):
    release = hold(side.upstream)
    callers = [carrying("authorization", secret) for secret in (KEY, OTHER, None)]
    with Upstream() as second:
        callers.append({**callers[0], "url": second.url + PATHS[CHAT]})
        calls = []
        for caller in callers:
            calls.append(asyncio.create_task(side.post(stream=stream, **caller)))
            await until(lambda: side.upstream.calls + second.calls == len(calls))
        release.set()
        assert [status(response) for response in await asyncio.gather(*calls)] == ["fwd=miss"] * 4


async def test_sharing_can_be_turned_on(side):
    side.start(share_across_credentials=True)
    callers = [carrying("authorization", KEY), carrying("query", OTHER), {}]
    assert [await side.ask(**caller) for caller in callers] == ["answer 1"] * 3


async def test_hosts_paths_and_queries_are_keyed(side):
    azure = "/openai/deployments/{}/chat/completions?api-version={}"
    with Upstream() as second:
        urls = [
            PATHS[CHAT],
            second.url + PATHS[CHAT],
            *(azure.format(*p) for p in ("a1", "a2", "b1")),
        ]
        statuses = [status(await side.post(url=url)) for url in urls * 2]
    assert statuses == ["fwd=miss"] * 5 + ["hit"] * 5


async def test_the_model_in_a_gemini_url_is_keyed(side):
    urls = [f"/v1/models/{model}:generateContent" for model in "aba"]
    assert [await side.ask(GEMINI, url=url) for url in urls] == ["answer 1", "answer 2", "answer 1"]


@pytest.mark.parametrize("name", ["Anthropic-Version", "anthropic-beta", "openai-beta", "x-listed"])
async def test_headers_that_change_the_answer_are_keyed(side, name):
    side.start(header_allowlist=["X-Listed"])
    sent = [{name: value, "x-request-id": str(number)} for number, value in enumerate("aba")]
    answers = [await side.ask(MESSAGES, headers=headers) for headers in sent]
    assert answers == ["answer 1", "answer 2", "answer 1"]


@pytest.mark.parametrize("kind", ["sqlite", "directory"])
async def test_no_credential_is_stored_logged_or_marked(side, kind, tmp_path, caplog):
    caplog.set_level(logging.DEBUG, "relay_async")
    side.start(backend={"kind": kind, "config": {"path": str(tmp_path / "store")}})
    for place in [*HEADERS, "query"] * 2:
        await side.post(**carrying(place, KEY), prompt=place)
    await side.do(side.runtime.shutdown)
    stored = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert b"answer 6" in stored and side.runtime.stats.hits == 6
    told = caplog.text + repr([mark.to_dict() for mark in side.marks])
    assert KEY.encode() not in stored and KEY not in told


async def test_an_answer_that_quotes_the_credential_is_not_stored(side):
    side.upstream.handler = replying(answer_with(CHAT, f"Your key is {KEY}"))
    await side.post(headers={"authorization": f"Bearer {KEY}"})
    assert side.runtime.stats.not_stored_by_reason == {"holds_credential": 1}


async def test_a_request_that_quotes_the_credential_is_not_recorded(side, tmp_path):
    side.start(mode="record", backend={"kind": "directory", "config": {"path": str(tmp_path)}})
    await side.post(headers={"authorization": f"Bearer {KEY}"}, prompt=f"API_KEY={KEY}")
    assert side.runtime.stats.not_stored_by_reason == {"holds_credential": 1}


async def test_an_answer_may_quote_the_project(side):
    project = "proj_0123456789abcdef"
    side.upstream.handler = replying(answer_with(CHAT, project))
    await side.post(headers={"openai-project": project})
    assert status(await side.post(headers={"openai-project": project})) == "hit"
