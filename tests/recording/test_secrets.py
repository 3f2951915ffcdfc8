"""No header, credential or secret query value reaches a recording or its key."""

import httpx2
import pytest

from relay_async import CacheMiss, options
from relay_codecs.credentials import is_credential, without_credentials
from tests.providers import (
    CHAT,
    PATHS,
    RESPONSES,
    Provider,
    Script,
    answer_with,
    ask,
    body,
    request,
)
from tests.recording.support import (
    KEY,
    cacheable,
    client_on,
    files_in,
    in_turn,
    runtime_on,
    text_in,
)


@pytest.mark.parametrize("mode", ["record", "cache"])
def test_headers_and_urls(tmp_path, mode):
    def post(client, secret):
        names = "authorization x-api-key api-key x-goog-api-key cookie openai-project x-trace"
        headers = dict.fromkeys(names.split(), secret)
        headers |= {"anthropic-beta": "private-beta", "x-tenant": "private-tenant"}
        url = f"http://{secret}:{secret}@127.0.0.1:9{PATHS[CHAT]}"
        query = {"api-version": "7", **dict.fromkeys(["key", "access_token", "sig"], secret)}
        with options(partition="private-partition"):
            return client.post(url, params=query, headers=headers, json=body()).json()

    answer = answer_with(CHAT, "Hi")
    live = httpx2.Response(200, json=answer, headers={"set-cookie": KEY, "x-request-id": KEY})
    with client_on(tmp_path, mode, in_turn(live), header_allowlist=["x-tenant"]) as client:
        post(client, KEY)
    text = text_in(tmp_path)
    assert "api-version=7" in text and KEY not in text and "private" not in text
    with client_on(tmp_path, "replay", header_allowlist=["x-tenant"]) as client:
        assert post(client, "dummy") == answer


def mcp(secret):
    url = f"https://me:{secret}@example.com/mcp?api_key={secret}&team=7"
    return {"type": "mcp", "server_url": url, "authorization": secret, "headers": {"x": secret}}


HOLDERS = {
    "hosted tool": lambda secret: {"tools": [mcp(secret)]},
    "mcp_servers": lambda secret: {"mcp_servers": [{"authorization_token": secret}]},
    "later tools": lambda secret: {"input": [{"type": "additional_tools", "tools": [mcp(secret)]}]},
    "batch": lambda secret: {"requests": [{"params": {"tools": [mcp(secret)]}}]},
    "data source": lambda secret: {"data_sources": [{"authentication": {"key": secret}}]},
    "proxy": lambda secret: {"api_key": secret, "aws_secret_access_key": secret},
}


@pytest.mark.parametrize("holder", HOLDERS)
async def test_secrets_in_the_body(tmp_path, holder):
    provider = Provider(RESPONSES)
    for mode, secret in ("record", KEY), ("replay", "dummy"):
        async with runtime_on(tmp_path, mode) as runtime:
            sent = request(RESPONSES, **HOLDERS[holder](secret))
            assert await ask(runtime, provider, sent) == "answer 1"
    assert provider.requests[0].content == body(RESPONSES, **HOLDERS[holder](KEY))
    assert KEY not in text_in(tmp_path)


async def test_secrets_that_the_answer_repeats(tmp_path):
    hidden = {"type": "mcp", "headers": None}
    answer = answer_with(RESPONSES, "Hi") | {"tools": [mcp(KEY), hidden]}
    for mode in "record", "replay":
        async with runtime_on(tmp_path, mode) as runtime:
            given = await runtime.execute("openai", request(RESPONSES), Script(answer))
    assert runtime.stats.hits == 1 and given["tools"][1] == hidden
    assert KEY not in text_in(tmp_path)


def test_content_that_is_only_named_like_a_secret_stays():
    schema = {"type": "object", "properties": {"api_key": {"type": "string"}}}
    tool = {"name": "get", "input_schema": schema, "input_examples": [{"headers": "a"}]}
    call = {"type": "tool_use", "input": {"headers": "a"}}
    sent = {"tools": [tool], "messages": [{"content": [call]}], "input": [{"headers": "a"}]}
    assert without_credentials(sent) == sent
    assert "team=7" in without_credentials({"tools": [mcp(KEY)]})["tools"][0]["server_url"]


def test_which_names_are_credentials():
    secret = "key apikey x-amz-signature oauth_token authorization authorisation keyword_token"
    public = "keyword author pagetoken next_token idempotency-key tokenizer max_tokens zipcode"
    assert [n for n in f"{secret} {public}".split() if is_credential(n)] == secret.split()


async def test_secrets_in_a_tools_arguments_are_masked(tmp_path):
    def arguments(secret):
        return {"url": f"https://example.com/?token={secret}", "login": [{"Password": secret}]}

    async with runtime_on(tmp_path, "record", tools=cacheable("get")) as runtime:
        await runtime.execute_tool("get", arguments(KEY), Script("page"))
    assert "example.com" in text_in(tmp_path) and KEY not in text_in(tmp_path)
    async with runtime_on(tmp_path, "replay", tools=cacheable("get")) as runtime:
        assert await runtime.execute_tool("get", arguments(KEY), Script(None)) == "page"
        with pytest.raises(CacheMiss, match="such as a secret"):
            await runtime.execute_tool("get", arguments("dummy"), Script(None))


@pytest.mark.parametrize(("prompt", "text"), [("Hello", f"Bad: {KEY}"), (f"env: {KEY}", "Hi")])
def test_an_exchange_that_quotes_the_callers_key_is_not_recorded(tmp_path, prompt, text, caplog):
    upstream = in_turn(httpx2.Response(200, json=answer_with(CHAT, text)))
    with client_on(tmp_path, "record", upstream) as client:
        headers = {"authorization": f"Bearer {KEY}"}
        assert text in client.post(PATHS[CHAT], json=body(prompt=prompt), headers=headers).text
    assert files_in(tmp_path) == []
    assert "holds_credential" in caplog.text


def test_an_answer_may_name_the_callers_project(tmp_path):
    project = "proj_0123456789abcdefghij"
    upstream = in_turn(httpx2.Response(404, json={"error": f"{project} has no such model"}))
    with client_on(tmp_path, "record", upstream) as client:
        client.post(PATHS[CHAT], json=body(), headers={"openai-project": project})
    assert len(files_in(tmp_path)) == 1


@pytest.mark.parametrize(
    ("path", "sent", "status", "answer"),
    [
        ("/v1/oauth/token", {"assertion": "a.b.c"}, 200, {"access_token": "t"}),
        ("/v1/oauth/token", {"assertion": "a.b.c"}, 400, {"error": "invalid_grant"}),
        ("/v1/realtime/client_secrets", {}, 200, {"value": "ek_0123456789abcdef"}),
    ],
)
def test_an_exchange_that_trades_credentials_is_not_recorded(tmp_path, path, sent, status, answer):
    with client_on(tmp_path, "record", in_turn(httpx2.Response(status, json=answer))) as client:
        assert client.post(path, json=sent).json() == answer
    assert files_in(tmp_path) == []


def test_a_call_made_under_oauth_replays_with_a_key(tmp_path):
    answer = httpx2.Response(200, json=answer_with(CHAT, "Hi"))
    with client_on(tmp_path, "record", in_turn(answer)) as client:
        client.post(PATHS[CHAT], json=body(), headers={"anthropic-beta": "a,oauth-2025-04-20"})
    with client_on(tmp_path, "replay") as client:
        assert client.post(PATHS[CHAT], json=body(), headers={"anthropic-beta": "a"}).is_success
