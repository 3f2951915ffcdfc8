"""Real provider traffic through the runtime, judged by an oracle that does not use our codecs."""

import json
from collections import Counter

from relay_async import AdaptiveRuntime, CacheMiss, LLMRequest, options
from tests.providers import NAMES, Script, body, config, drain
from tests.resources import recordings
from tests.streams import oracle


def eligible(recording):
    """A plain request of the recording's surface, with all that shapes its delivery."""
    kept = {k: v for k, v in recording["request"].items() if k in ("stream_options", "n") and v}
    return LLMRequest({}, body(recording["surface"], recording["id"], **kept))


async def cached(runtime, recording, *, stream):
    name, never = NAMES[recording["surface"]], Script(AssertionError("went live"))
    try:
        with options(only_if_cached=True):
            if stream:
                return await drain(runtime.stream(name, eligible(recording), never.stream))
            return await runtime.execute(name, eligible(recording), never)
    except CacheMiss:
        return None


def readable(stream):
    for recording in recordings():
        if recording["stream"] == stream:
            try:
                live = oracle.chunks_of(recording) if stream else json.loads(recording["response"])
            except ValueError:
                continue
            yield recording, live


async def test_complete_streams_hit_and_broken_ones_are_not_stored():
    counts = Counter()
    async with AdaptiveRuntime(config()) as runtime:
        for recording, live in readable(stream=True):
            surface = recording["surface"]
            source = Script(live).stream
            assert await drain(runtime.stream(NAMES[surface], eligible(recording), source)) == live
            replayed = await cached(runtime, recording, stream=True)
            buffered = await cached(runtime, recording, stream=False)
            if not oracle.is_complete(recording):
                assert replayed is None and buffered is None, recording["id"]
                continue
            counts.update(complete=1, streamed=replayed is not None, buffered=buffered is not None)
            expected = oracle.view_of(recording)
            if replayed is not None:
                assert oracle.view_of_chunks(surface, replayed) == expected, recording["id"]
            if buffered is not None:
                assert oracle.view_of_answer(surface, buffered) == expected, recording["id"]
    print(counts)
    assert counts["complete"] > 2000
    assert counts["streamed"] >= 0.995 * counts["complete"]
    assert counts["buffered"] >= 0.98 * counts["complete"]


async def test_complete_answers_serve_streaming_callers_and_broken_ones_are_not_stored():
    counts = Counter()
    async with AdaptiveRuntime(config()) as runtime:
        for recording, live in readable(stream=False):
            surface = recording["surface"]
            assert await runtime.execute(NAMES[surface], eligible(recording), Script(live)) is live
            buffered = await cached(runtime, recording, stream=False)
            if not oracle.is_complete(recording):
                assert buffered is None, recording["id"]
                continue
            assert buffered == live, recording["id"]
            replayed = await cached(runtime, recording, stream=True)
            counts.update(complete=1, streamed=replayed is not None)
            if replayed is not None:
                usage = surface != oracle.CHAT
                seen = oracle.view_of_chunks(surface, replayed, usage=usage)
                assert seen == oracle.view_of(recording, usage=usage), recording["id"]
    print(counts)
    assert counts["complete"] > 900
    assert counts["streamed"] >= 0.98 * counts["complete"]
