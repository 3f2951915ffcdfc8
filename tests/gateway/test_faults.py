"""Upstreams that fail. aioresponses handles only small bodies, so streams use a real server."""

import errno
from unittest.mock import Mock

import aiohttp
import anthropic
import openai
import pytest
from aioresponses import aioresponses
from google.genai import errors as genai_errors

from tests.http.support import KEY, status
from tests.http.test_sdks import Api, every_client
from tests.providers import CHAT, PATHS, answer_with


class Response(aiohttp.ClientResponse):
    """Supplies the argument that aiohttp 3.14 added, and aioresponses 0.7.9 does not pass."""

    def __init__(self, *args, **kwargs):
        super().__init__(*args, **{"stream_writer": Mock(output_size=0), **kwargs})


@pytest.fixture
def reply(side):
    """Queues the upstream's next reply."""
    with aioresponses() as mock:
        url = side.upstream.url + PATHS[CHAT]
        yield lambda query="", **how: mock.post(url + query, response_class=Response, **how)


async def assert_recovers(side, reply):
    reply(payload=answer_with(CHAT, "back"))
    assert [status(await side.post()) for _ in range(2)] == ["fwd=miss", "hit"]
    assert side.upstream.calls == 0


@pytest.mark.parametrize("code", [400, 401, 429, 500, 503, 529])
async def test_an_error_keeps_its_status_body_and_retry_after(side, reply, code):
    reply(status=code, body=b'{"error": "no"}', headers={"Retry-After": "7"})
    response = await side.post()
    assert (response.status_code, response.content) == (code, b'{"error": "no"}')
    assert response.headers["retry-after"] == "7"
    await assert_recovers(side, reply)


@pytest.mark.parametrize(
    ("error", "words"),
    [
        (aiohttp.ClientOSError(errno.ECONNRESET, KEY), "reset"),
        (aiohttp.ServerDisconnectedError(KEY), "ServerDisconnectedError"),
        (aiohttp.ConnectionTimeoutError(KEY), "timed out"),
    ],
    ids=["reset", "disconnect", "timeout"],
)
async def test_no_answer_is_a_502_that_quotes_no_key(side, reply, error, words):
    reply(f"?key={KEY}", exception=error)
    response = await side.post(url=f"{PATHS[CHAT]}?key={KEY}")
    assert (response.status_code, response.json()["error"]["type"]) == (502, "upstream_unreachable")
    assert words in response.text and KEY not in response.text
    assert "x-should-retry" not in response.headers
    await assert_recovers(side, reply)


@every_client
async def test_the_sdks_parse_the_502(side, name, surface):
    api = Api(side, name, surface, **({} if name == "genai" else {"max_retries": 0}))
    side.upstream.stop()
    errors = (openai.InternalServerError, anthropic.InternalServerError, genai_errors.ServerError)
    with pytest.raises(errors, match=r"no answer from .* refused"):
        await api.buffered()


async def test_failures_are_counted(side, reply):
    reply(exception=aiohttp.ServerDisconnectedError())
    await side.post()
    [name] = side.upstreams
    page = await side.plain_http().get(f"{side.url}/metrics")
    assert f'relay_async_upstream_failures_total{{upstream="{name}"}} 1.0' in page.text
