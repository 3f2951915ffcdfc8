"""Real providers' traffic, served on loopback, through the transports and the gateway."""

import json

import pytest
from aiohttp import web

from tests.http.support import status
from tests.resources import recordings
from tests.streams import oracle

# A sync call takes the same path through the exchange, so a sample of the recordings will do.
SYNC_STRIDE = 8


def view_of_response(recording, response):
    surface = recording["surface"]
    if recording["stream"]:
        return oracle.view_of_chunks(surface, oracle.chunks_in(response.content))
    return oracle.view_of_answer(surface, response.json())


@pytest.mark.parametrize("surface", oracle.SURFACES)
async def test_live_bytes_are_identical_and_complete_answers_hit(side, surface):
    side.start(cache_nondeterministic=True)
    chosen = [recording for recording in recordings() if recording["surface"] == surface]
    by_id = {recording["id"]: recording for recording in chosen}

    async def serve(request):
        recording = by_id[request.headers["x-recording"]]
        headers = {"content-type": recording["content_type"]} if recording["content_type"] else {}
        response = web.StreamResponse(status=recording["status"], headers=headers)
        await response.prepare(request)
        await response.write(recording["response"].encode())
        return response

    side.upstream.handler = serve
    chosen = chosen if side.is_async else chosen[::SYNC_STRIDE]
    for recording in chosen:
        name, sent = recording["id"], json.dumps(recording["request"]).encode()
        headers = {**recording["request_headers"], "x-recording": name, "x-relay-partition": name}
        call = {"url": recording["path"], "content": sent, "headers": headers}
        live = await side.do(side.http.post, **call)
        assert live.status_code == recording["status"], name
        assert live.content == recording["response"].encode(), name
        assert side.upstream.seen.pop().body == sent, name

        repeat = await side.do(side.http.post, **call)
        # One stream was edited to start with " data:", which is not SSE.
        is_whole = oracle.is_complete(recording) and not recording["response"].startswith(" data")
        if is_whole and "bypass" not in status(live):
            assert (status(repeat), side.upstream.seen) == ("hit", []), name
            assert view_of_response(recording, repeat) == oracle.view_of(recording), name
        else:
            assert side.upstream.seen.pop() and repeat.content == live.content, name
    assert side.runtime.stats.hits > len(chosen) / 6, "most Responses calls are stateful"
