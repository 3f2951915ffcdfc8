"""Live bytes pass through as they come, and only whole, good answers are kept."""

import asyncio
import gc
import gzip
import json
import zlib
from itertools import product

import httpx2
import pytest

from relay_async.http import recorder
from tests.http.support import SSE, Held, hold, replying, status, text_in, wrapped_only
from tests.providers import CHAT, GEMINI, MESSAGES, SURFACES, answer_with, chunks_with, until
from tests.streams.samples import TEXT
from tests.upstream import events

every_surface = pytest.mark.parametrize("surface", SURFACES)
cacheable_or_not = pytest.mark.parametrize("temperature", [0, 1])


async def assert_next_call_is_live(side, surface=CHAT):
    side.upstream.handler = side.upstream.answer
    assert status(await side.post(surface, stream=True)) == "fwd=miss"
    assert not side.runtime._core.engine.flights


@every_surface
async def test_a_chunk_arrives_before_the_next_is_sent(side, surface):
    side.upstream.handler = held = Held(surface)
    response = await side.open(surface)
    assert await side.next(response.pieces) == held.pieces[0]
    held.release.set()
    assert b"".join(await side.drain(response.pieces)) == b"".join(held.pieces[1:])
    assert await side.ask(surface, stream=True) == "a held answer"
    assert side.upstream.calls == 1


@pytest.mark.parametrize("surface", [s for s in SURFACES if s != GEMINI])
async def test_a_client_may_stop_at_the_terminal_event(side, surface):
    side.upstream.handler = held = Held(surface, first=100)
    response, received = await side.open(surface), b""
    while received != b"".join(held.pieces):
        received += await side.next(response.pieces)
    await side.close(response)
    assert status(await side.post(surface, stream=True)) == "hit"


@pytest.mark.parametrize("encoding", ["identity", "gzip", "deflate"])
@pytest.mark.parametrize("stream", [False, True])
async def test_awkward_framing_and_compression(side, encoding, stream):
    if stream:
        plain = b": hello\n\n".join(events(CHAT, chunks_with(CHAT, TEXT))).replace(b"\n", b"\r\n")
    else:
        plain = json.dumps(answer_with(CHAT, TEXT), ensure_ascii=False).encode()
    wire = {"identity": bytes, "gzip": gzip.compress, "deflate": zlib.compress}[encoding](plain)
    headers = SSE if stream else {"content-type": "application/json"}
    headers = {**headers, "content-encoding": encoding, "content-length": str(len(wire))}
    pieces = [bytes([byte]) for byte in wire]
    side.upstream.handler = held = Held(pieces=pieces, headers=headers)
    held.release.set()
    live, hit = await side.post(stream=stream), await side.post(stream=stream)
    assert (live.content, text_in(hit), status(hit)) == (plain, TEXT, "hit")
    assert "content-encoding" not in {*live.headers, *hit.headers}
    assert "content-length" not in live.headers
    assert int(hit.headers.get("content-length", len(hit.content))) == len(hit.content)


@wrapped_only
async def test_a_broken_compressed_body_is_the_usual_error(side):
    side.upstream.handler = replying(b"not gzip", headers={"content-encoding": "gzip"})
    with pytest.raises(httpx2.DecodingError):
        await side.post()
    await assert_next_call_is_live(side)


@every_surface
async def test_a_cut_stream_stays_cut(side, surface):
    side.upstream.handler = held = Held(surface, first=2, cuts=True)
    response = await side.open(surface)
    await side.next(response.pieces)
    held.release.set()
    with pytest.raises(httpx2.RemoteProtocolError):
        await side.drain(response.pieces)
    await assert_next_call_is_live(side, surface)


@every_surface
@pytest.mark.parametrize("ending", [b"", b"data: [DONE]\n\n", b'data: {"error": {"code": 1}}\n\n'])
async def test_an_unfinished_stream_passes_and_is_not_stored(side, surface, ending):
    sent = b"".join(events(surface, chunks_with(surface, "cut short"))[:2]) + ending
    side.upstream.handler = replying(sent, headers=SSE)
    assert (await side.post(surface, stream=True)).content == sent
    await assert_next_call_is_live(side, surface)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("code", "content"),
    [
        (200, b'{"error": {"message": "overloaded"}}'),
        (200, b'{"object": "chat.completion", "choices": []}'),
        (200, b"<html>Sign in</html>"),
        (200, b""),
        (429, b'{"error": {}}'),
        (500, json.dumps(answer_with(CHAT, "hi")).encode()),
    ],
    ids=["error", "no choices", "html", "empty", "429", "500"],
)
async def test_a_failed_refresh_passes_through_and_keeps_the_old_entry(side, stream, code, content):
    await side.post()
    side.upstream.handler = replying(content, code, {"retry-after": "3"})
    failed = await side.post(stream=stream, headers={"cache-control": "no-cache"})
    assert (failed.status_code, failed.content, failed.headers["retry-after"]) == (
        code,
        content,
        "3",
    )
    assert await side.ask(stream=stream) == "answer 1"


@wrapped_only
async def test_an_unreachable_upstream_is_the_usual_error(side):
    side.upstream.stop()
    with pytest.raises(httpx2.ConnectError) as caught:
        await side.post()
    assert caught.value.request.method == "POST"


async def test_an_oversized_stream_is_delivered_but_not_stored(side, monkeypatch):
    monkeypatch.setattr(recorder, "MAX_ANSWER_BYTES", 100)
    assert [await side.ask(stream=True) for _ in range(2)] == ["answer 1", "answer 2"]
    assert side.runtime.stats.not_stored_by_reason == {"too_large": 2}


@cacheable_or_not
@pytest.mark.parametrize("reads", [0, 1])
@pytest.mark.parametrize(
    ("kind", "how"), [*product(["async", "sync"], ["closed", "dropped"]), ("gateway", "closed")]
)
async def test_an_abandoned_stream_closes_the_upstream(side, temperature, reads, how):
    side.upstream.handler = held = Held()
    response = await side.open(temperature=temperature)
    if reads:
        await side.next(response.pieces)
    if how == "closed":
        await side.close(response)
    del response
    await until(lambda: held.disconnects or (gc.collect() and False))
    await assert_next_call_is_live(side)


@cacheable_or_not
@pytest.mark.parametrize("kind", ["async"])
async def test_cancelling_or_closing_in_mid_read_closes_the_upstream(side, temperature):
    for count, error in enumerate((asyncio.CancelledError, httpx2.ReadError), 1):
        side.upstream.handler = held = Held()
        response = await side.open(temperature=temperature)
        await side.next(response.pieces)
        read = asyncio.create_task(side.next(response.pieces))
        await asyncio.sleep(0)
        if error is httpx2.ReadError:
            await response.aclose()
        else:
            read.cancel()
        with pytest.raises(error):
            await read
        await until(lambda held=held: held.disconnects)
        assert side.upstream.calls == count


@pytest.mark.parametrize("streams", [[False], [True], [False, True]], ids=str)
async def test_a_stampede_makes_one_call(side, streams):
    release, arrived = hold(side.upstream), []
    side.runtime.middleware.add_guardrail(lambda *_: arrived.append(1), on="llm")
    calls = [side.post(MESSAGES, stream=streams[n % len(streams)]) for n in range(50)]
    calls = asyncio.gather(*calls)
    await until(lambda: len(arrived) == 50)
    release.set()
    responses = await calls
    assert {text_in(response, MESSAGES) for response in responses} == {"answer 1"}
    assert [status(response) for response in responses].count("hit; detail=coalesced") == 49
    assert (side.upstream.calls, side.runtime.stats.saved_tokens) == (1, 49 * 1200)


async def test_a_follower_gets_the_whole_stream_after_the_leader_has_left(side):
    side.upstream.handler = held = Held()
    leader, follower = await side.open(), await side.open()
    await side.close(leader)
    held.release.set()
    assert b"".join(await side.drain(follower.pieces)) == b"".join(held.pieces)
    assert (status(await side.post(stream=True)), side.upstream.calls) == ("hit", 1)


async def test_a_follower_does_not_wait_for_a_leader_who_never_reads(side):
    leader = await side.open()
    assert await side.ask(stream=True) == "answer 1"
    assert b"[DONE]" in b"".join(await side.drain(leader.pieces))


async def test_a_cut_reaches_the_followers(side):
    side.upstream.handler = held = Held(cuts=True)
    responses = [await side.open(), await side.open()]
    held.release.set()
    for response in responses:
        with pytest.raises(httpx2.RemoteProtocolError):
            await side.drain(response.pieces)


@pytest.mark.parametrize("stream", [False, True])
async def test_an_error_is_not_shared(side, stream):
    async def fails_first(request):
        failure = replying({"error": {}}, 429)
        return await (failure if side.upstream.calls == 1 else side.upstream.answer)(request)

    side.upstream.handler, arrived = fails_first, []
    release = hold(side.upstream)
    side.runtime.middleware.add_guardrail(lambda *_: arrived.append(1), on="llm")
    calls = asyncio.gather(*(side.post(stream=stream) for _ in range(5)))
    await until(lambda: len(arrived) == 5)
    release.set()
    assert sorted(response.status_code for response in await calls) == [200] * 4 + [429]
    assert side.upstream.calls == 2


@pytest.mark.parametrize("stream", [False, True])
async def test_a_follower_keeps_its_own_timeout(side, stream):
    release = hold(side.upstream)
    leader = asyncio.create_task(side.ask(stream=stream))
    await until(lambda: side.upstream.calls)
    side.http.timeout = 0.05
    with pytest.raises(httpx2.ReadTimeout):
        await side.post(stream=stream)
    release.set()
    assert (await leader).startswith("answer")


async def test_a_stream_that_is_closed_early_is_still_recorded(side, tmp_path):
    side.start(mode="record", backend={"kind": "directory", "config": {"path": str(tmp_path)}})
    side.upstream.handler = held = Held()
    response = await side.open()
    await side.next(response.pieces)
    closing = asyncio.create_task(side.close(response))
    await asyncio.sleep(0.05)
    held.release.set()
    await closing
    await until(lambda: side.runtime.stats.writes)
    assert "a held answer" in next(tmp_path.iterdir()).read_text()
