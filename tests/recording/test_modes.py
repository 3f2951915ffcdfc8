"""What the record and replay modes keep, serve and refuse."""

import asyncio
import os

import httpx2
import pytest

from relay_async import AdaptiveRuntime, CacheMiss, StoreError, options
from tests.providers import (
    CHAT,
    MESSAGES,
    NAMES,
    PATHS,
    RESPONSES,
    SURFACES,
    Provider,
    Script,
    answer_with,
    ask,
    body,
    chunks_with,
    config,
    request,
)
from tests.recording.support import (
    cacheable,
    client_on,
    files_in,
    in_turn,
    runtime_on,
    sse,
    state_of,
)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("surface", SURFACES)
async def test_record_serves_what_it_has_and_replay_never_goes_live(tmp_path, surface, stream):
    provider = Provider(surface)

    async def run(mode, *prompts):
        async with runtime_on(tmp_path, mode) as runtime:
            return [
                await ask(runtime, provider, request(surface, p), stream=stream) for p in prompts
            ]

    assert await run("record", "a") == ["answer 1"]
    assert await run("record", "b", "a") == ["answer 2", "answer 1"]
    assert await run("replay", "a", "b", "a") == ["answer 1", "answer 2", "answer 1"]
    with pytest.raises(CacheMiss):
        await run("replay", "c")
    assert provider.calls == len(files_in(tmp_path)) == 2


@pytest.mark.parametrize("written_in", ["record", "cache"])
async def test_nothing_expires_and_nothing_is_refreshed_by_chance(tmp_path, written_in):
    provider = Provider()
    async with runtime_on(tmp_path, written_in, ttl_seconds=1) as runtime:
        await ask(runtime, provider, request())
    os.utime(*files_in(tmp_path), (0, 0))
    for mode in "record", "replay":
        async with runtime_on(tmp_path, mode, ttl_seconds=1, bypass_rate=1.0) as runtime:
            with options(max_age_seconds=1):
                assert await ask(runtime, provider, request()) == "answer 1"
    assert provider.calls == 1


async def test_in_cache_mode_a_file_is_as_old_as_its_last_write(tmp_path):
    provider = Provider()
    async with runtime_on(tmp_path, "cache") as runtime:
        await ask(runtime, provider, request())
        await runtime.flush()
        assert await ask(runtime, provider, request()) == "answer 1"
        os.utime(*files_in(tmp_path), (0, 0))
        assert await ask(runtime, provider, request()) == "answer 2"


async def test_refresh_records_again_but_cannot_make_a_replay_go_live(tmp_path):
    provider = Provider()
    with options(refresh=True):
        for mode, expected in (
            ("record", "answer 1"),
            ("record", "answer 2"),
            ("replay", "answer 2"),
        ):
            async with runtime_on(tmp_path, mode) as runtime:
                assert await ask(runtime, provider, request()) == expected


async def test_sampled_calls_replay_in_sequence(tmp_path):
    provider, sampled = Provider(), request(temperature=1)
    async with runtime_on(tmp_path, "record") as runtime:
        with pytest.raises(OSError):
            await runtime.execute("openai", sampled, Script(OSError()))
        live = await asyncio.gather(*(ask(runtime, provider, sampled) for _ in range(3)))
    async with runtime_on(tmp_path, "replay") as runtime:
        assert [await ask(runtime, provider, sampled) for _ in range(3)] == live
        with pytest.raises(CacheMiss, match="made more often"):
            await ask(runtime, provider, sampled)
    assert len(set(live)) == provider.calls == 3


@pytest.mark.parametrize(
    ("surface", "fields"),
    [
        (RESPONSES, {"store": True}),
        (RESPONSES, {"previous_response_id": "resp_1"}),
        (RESPONSES, {"conversation": "conv_1"}),
        (RESPONSES, {"tools": [{"type": "code_interpreter", "container": {"type": "auto"}}]}),
        (MESSAGES, {"mcp_servers": [{"type": "url", "url": "https://example.com", "name": "m"}]}),
    ],
)
async def test_stateful_calls_and_hosted_tools_replay_in_order(tmp_path, surface, fields):
    provider = Provider(surface)
    for mode in "record", "replay":
        async with runtime_on(tmp_path, mode) as runtime:
            texts = [await ask(runtime, provider, request(surface, **fields)) for _ in range(2)]
        assert texts == ["answer 1", "answer 2"]
    assert provider.calls == 2


async def test_tools_keep_their_policy(tmp_path):
    search, send = Script({"hits": 1}, {"hits": 2}), Script("sent")
    for mode in "record", "replay":
        async with runtime_on(tmp_path, mode, tools=cacheable("search")) as runtime:
            assert await runtime.execute_tool("search", {"q": "a"}, search) == {"hits": 1}
            assert await runtime.execute_tool("send", {"to": "a"}, send) == "sent"
    assert (search.calls, send.calls, len(files_in(tmp_path))) == (1, 2, 1)
    async with runtime_on(tmp_path, "replay", tools=cacheable("search")) as runtime:
        with pytest.raises(CacheMiss, match="request at q"):
            await runtime.execute_tool("search", {"q": "b"}, search)


async def test_a_request_that_cannot_be_keyed_does_not_go_live_in_replay(tmp_path, capsys):
    provider = Provider()
    async with runtime_on(tmp_path, "replay") as runtime:
        with pytest.raises(CacheMiss):
            await ask(runtime, provider, request(top_p=float("nan")))
    with pytest.raises(CacheMiss):  # Nor after the shutdown.
        await ask(runtime, provider, request())
    assert provider.calls == 0
    assert "unrepresentable_number" in capsys.readouterr().err


async def test_other_backends_record_too(tmp_path):
    provider, backend = Provider(), {"kind": "sqlite", "config": {"path": str(tmp_path / "db")}}
    for mode in "record", "replay":
        async with AdaptiveRuntime(config(mode=mode, backend=backend)) as runtime:
            assert await ask(runtime, provider, request(temperature=1)) == "answer 1"


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("status", [400, 404, 409, 413, 422])
def test_lasting_errors_replay(tmp_path, status, stream):
    error = {"error": {"message": "too long", "code": "context_length_exceeded"}}
    with client_on(tmp_path, "record", in_turn(httpx2.Response(status, json=error))) as client:
        live = client.post(PATHS[CHAT], json=body(stream=stream))
    with client_on(tmp_path, "replay") as client:
        replayed = client.post(PATHS[CHAT], json=body(stream=stream))
    assert (replayed.status_code, replayed.content) == (status, live.content)
    assert replayed.json() == error


@pytest.mark.parametrize(
    ("status", "text"),
    [*((status, "no") for status in (401, 403, 408, 429, 500, 529)), (400, "API_KEY_INVALID")],
)
def test_passing_errors_are_not_recorded_and_the_retry_is(tmp_path, status, text):
    answer = answer_with(CHAT, "Hi")
    upstream = in_turn(httpx2.Response(status, text=text), httpx2.Response(200, json=answer))
    with client_on(tmp_path, "record", upstream) as client:
        assert client.post(PATHS[CHAT], json=body(temperature=1)).status_code == status
        assert files_in(tmp_path) == []
        client.post(PATHS[CHAT], json=body(temperature=1))
    with client_on(tmp_path, "replay") as client:
        assert client.post(PATHS[CHAT], json=body(temperature=1)).json() == answer


def test_other_endpoints_replay(tmp_path):
    vectors = {"data": [{"embedding": [0.1, -0.25]}]}
    ticks = {"content-type": "text/event-stream"}
    calls = [
        ("GET", "/v1/batches/b1", {}, httpx2.Response(200, json={"status": "in_progress"})),
        ("GET", "/v1/batches/b1", {}, httpx2.Response(200, json={"status": "completed"})),
        ("DELETE", "/v1/batches/b1", {}, httpx2.Response(204)),
        ("GET", "/v1/models?keyword=a", {}, httpx2.Response(200, json=["a"])),
        ("POST", "/v1/files", {"files": {"file": b"\xff1"}}, httpx2.Response(201, json={"id": 1})),
        (
            "POST",
            "/v1/audio/speech",
            {"json": {"input": "a"}},
            httpx2.Response(200, content=b"\xff"),
        ),
        (
            "POST",
            "/v1/embeddings",
            {"json": {"model": "e", "input": "a"}},
            httpx2.Response(200, json=vectors),
        ),
        (
            "POST",
            "/v1/completions",
            {"json": {"prompt": "a", "stream": True}},
            httpx2.Response(200, content=b'data: {"a": 1}\r\n\r\ndata: [DONE]\n\n', headers=ticks),
        ),
    ]

    def results(client):
        responses = [client.request(method, url, **sent) for method, url, sent, _ in calls]
        return [(r.status_code, r.headers.get("content-type"), r.content) for r in responses]

    with client_on(tmp_path, "record", in_turn(*(call[3] for call in calls))) as client:
        live = results(client)
    with client_on(tmp_path, "replay") as client:
        assert client.get("/v1/models?keyword=b").status_code == 424
        assert client.post("/v1/files", files={"file": b"\xff2"}).status_code == 424
        assert results(client) == live
    assert len(files_in(tmp_path)) == len(calls)


def test_a_call_that_a_recording_does_not_fit_leaves_it_alone(tmp_path):
    def texts(client):
        streamed = client.post(PATHS[CHAT], json=body(stream=True))
        return "one" in streamed.text, "two" in client.post(PATHS[CHAT], json=body()).text

    without_usage = sse(CHAT, chunks_with(CHAT, "one"))
    upstream = in_turn(without_usage, httpx2.Response(200, json=answer_with(CHAT, "two")))
    with client_on(tmp_path, "record", upstream) as client:
        assert texts(client) == (True, True)
    recorded = state_of(tmp_path)
    for mode in "record", "replay":
        with client_on(tmp_path, mode) as client:
            assert texts(client) == (True, True)
    assert state_of(tmp_path) == recorded


def test_an_http_miss_tells_the_sdks_not_to_retry(tmp_path, capsys):
    with client_on(tmp_path / "absent", "replay") as client:
        response = client.post(PATHS[CHAT], json=body())
    assert (response.status_code, response.headers["x-should-retry"]) == (424, "false")
    assert response.json()["error"]["message"] in capsys.readouterr().err
    assert not (tmp_path / "absent").exists()


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("surface", SURFACES)
async def test_a_failed_write_is_an_error(tmp_path, surface, stream):
    (folder := tmp_path / "recordings").symlink_to(tmp_path / "unmounted" / "disk")
    provider = Provider(surface)
    async with runtime_on(folder, "record") as runtime:
        with pytest.raises(StoreError, match=r"Cannot write .*recordings"):
            await ask(runtime, provider, request(surface), stream=stream)
    assert provider.calls == 1


def test_a_failed_write_is_an_http_error_that_is_not_retried(tmp_path):
    (folder := tmp_path / "recordings").symlink_to(tmp_path / "unmounted" / "disk")
    upstream = in_turn(httpx2.Response(200, json=answer_with(CHAT, "Hi")))
    with client_on(folder, "record", upstream) as client:
        response = client.post(PATHS[CHAT], json=body())
    assert (response.status_code, response.headers["x-should-retry"]) == (424, "false")
    assert "Cannot write" in response.text


@pytest.mark.parametrize(("mode", "error"), [("record", StoreError), ("replay", CacheMiss)])
async def test_a_failed_read_does_not_go_live(tmp_path, mode, error):
    (tmp_path / "file").touch()
    provider = Provider()
    async with runtime_on(tmp_path / "file", mode) as runtime:
        with pytest.raises(error, match="Cannot read"):
            await runtime.execute(NAMES[CHAT], request(), provider)
    assert provider.calls == 0
