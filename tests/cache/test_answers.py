"""What is stored, and what a hit gives back."""

import asyncio
import copy
import dataclasses
import enum
import gc
import logging
import math

import pytest

from relay_async import usage_of
from relay_codecs import surfaces
from tests.providers import (
    CHAT,
    CHAT_USAGE,
    GEMINI,
    MESSAGES,
    NAMES,
    RESPONSES,
    SURFACES,
    Provider,
    Script,
    answer_with,
    ask,
    chunks_with,
    decisions,
    drain,
    request,
    text_of,
    until,
    watched,
)
from tests.streams import oracle, samples

ASKS_USAGE = {"stream_options": {"include_usage": True}}
RICH_STREAMS = {
    CHAT: samples.chat_stream,
    RESPONSES: samples.responses_stream,
    MESSAGES: samples.messages_stream,
    GEMINI: samples.gemini_stream,
}


@pytest.fixture
async def runtime():
    async with watched() as runtime:
        yield runtime


@pytest.mark.parametrize("surface", SURFACES)
@pytest.mark.parametrize("writer_streams", [False, True])
@pytest.mark.parametrize("reader_streams", [False, True])
async def test_buffered_and_streamed_calls_share(runtime, surface, writer_streams, reader_streams):
    provider = Provider(surface)
    for stream in (writer_streams, reader_streams):
        assert await ask(runtime, provider, request(surface), stream=stream) == "answer 1"
    assert (decisions(runtime), provider.calls) == (["miss", "hit"], 1)


@pytest.mark.parametrize("surface", SURFACES)
async def test_a_replay_says_all_that_the_live_stream_did(runtime, surface):
    provider, sent = Script(RICH_STREAMS[surface]()), request(surface)
    live, replayed = [await drain(runtime.stream("x", sent, provider.stream)) for _ in range(2)]
    assert live == RICH_STREAMS[surface]()
    assert oracle.view_of_chunks(surface, replayed) == oracle.view_of_chunks(surface, live)
    assert provider.calls == 1


async def test_nobody_shares_an_object_with_the_cache(runtime):
    provider, sent = Provider(), request()
    for _ in range(3):
        answer = await runtime.execute("openai", sent, provider)
        assert answer == answer_with(CHAT, "answer 1")
        answer["choices"][0]["message"]["content"] = "scribble"
    for _ in range(2):
        async for chunk in runtime.stream("openai", request(prompt="2"), provider.stream):
            chunk["choices"][0].clear()
    assert await ask(runtime, provider, request(prompt="2")) == "answer 2"


async def test_a_provider_may_reuse_its_chunk_object(runtime):
    chunks = chunks_with(CHAT, "a longer answer, in many pieces")

    async def reusing(request):
        shared = {}
        for chunk in chunks:
            shared.update(chunk)
            yield shared

    seen = [copy.deepcopy(chunk) async for chunk in runtime.stream("openai", request(), reusing)]
    assert seen == chunks


async def test_sync_and_awaited_streams_work_too(runtime):
    async def opening(request):
        return iter(chunks_with(CHAT, "awaited"))

    for text, source in [("awaited", opening), ("list", lambda _: chunks_with(CHAT, "list"))]:
        for _ in range(2):
            chunks = await drain(runtime.stream("openai", request(prompt=text), source))
            assert text_of(CHAT, chunks) == text
    assert decisions(runtime) == ["miss", "hit"] * 2


async def test_each_chunk_is_forwarded_before_the_next_exists(runtime):
    confirmed = asyncio.Queue()

    async def lockstep(request):
        for chunk in chunks_with(CHAT, "one step at a time"):
            yield chunk
            await confirmed.get()

    async with asyncio.timeout(10):
        async for _ in runtime.stream("openai", request(), lockstep):
            confirmed.put_nowait(None)
    assert await ask(runtime, Provider(), request()) == "one step at a time"


async def test_usage_goes_to_those_who_ask_and_is_never_invented(runtime):
    provider = Provider()

    async def usage(**fields):
        stream = runtime.stream("openai", request(**fields), provider.stream)
        await drain(stream)
        return stream.usage and stream.usage.total_tokens

    assert await usage() is None
    assert usage_of(await runtime.execute("openai", request(), provider)) is None
    assert await usage(**ASKS_USAGE) == 1200
    assert await usage(**ASKS_USAGE) == 1200
    assert await usage() is None
    assert decisions(runtime) == ["miss", "hit", "miss:usage_missing", "hit", "hit"]
    assert provider.calls == 2


async def test_usage_that_a_server_sends_unasked_is_replayed_with_a_choice(runtime):
    chunks = chunks_with(CHAT, "Hi")
    chunks[-1]["usage"] = CHAT_USAGE
    provider = Script(chunks)
    await drain(runtime.stream("openai", request(), provider.stream))
    replayed = await drain(runtime.stream("openai", request(), provider.stream))
    assert replayed[-1]["usage"] == CHAT_USAGE
    assert all(chunk["choices"] for chunk in replayed)
    assert provider.calls == 1


async def test_a_stream_with_unknown_events_is_kept_verbatim_for_streams_only(runtime):
    chunks = chunks_with(MESSAGES, "Hi")
    chunks.insert(
        2, {"type": "content_block_delta", "index": 0, "delta": {"type": "new", "x": None}}
    )
    provider = Script(chunks)
    for _ in range(2):
        assert (
            await drain(runtime.stream("anthropic", request(MESSAGES), provider.stream)) == chunks
        )
    await ask(runtime, Provider(MESSAGES), request(MESSAGES))
    assert (decisions(runtime), provider.calls) == (["miss", "hit", "miss:replay_lossy"], 1)


def ending_in(surface, reason):
    answer = answer_with(surface, "Hi")
    if surface == CHAT:
        answer["choices"][0]["finish_reason"] = reason
    elif surface == GEMINI:
        answer["candidates"][0]["finishReason"] = reason
    else:
        answer["stop_reason" if surface == MESSAGES else "status"] = reason
    return answer


@pytest.mark.parametrize(
    ("surface", "answer"),
    [
        (CHAT, {"error": {"message": "overloaded"}}),
        (CHAT, answer_with(CHAT, "Hi") | {"error": {}}),
        (CHAT, answer_with(CHAT, "Hi") | {"status": "failed"}),
        (CHAT, answer_with(CHAT, "Hi") | {"choices": []}),
        (CHAT, answer_with(CHAT, "Hi") | {"score": math.nan}),
        (CHAT, answer_with(CHAT, "Hi") | {"pair": (1, 2)}),
        (CHAT, "<html>Bad gateway</html>"),
        (CHAT, None),
        (CHAT, object()),
        *((CHAT, ending_in(CHAT, reason)) for reason in ("content_filter", None)),
        *(
            (RESPONSES, ending_in(RESPONSES, status))
            for status in ("failed", "cancelled", "incomplete", "in_progress")
        ),
        *((MESSAGES, ending_in(MESSAGES, reason)) for reason in ("pause_turn", "refusal")),
        (GEMINI, ending_in(GEMINI, "SAFETY")),
    ],
)
async def test_a_bad_answer_passes_through_and_is_not_stored(runtime, surface, answer, caplog):
    caplog.set_level(logging.DEBUG, "relay_async")
    assert await runtime.execute(NAMES[surface], request(surface), Script(answer)) is answer
    [reason] = runtime.stats.not_stored_by_reason
    assert reason in caplog.text
    assert await ask(runtime, Provider(surface), request(surface)) == "answer 1"


@pytest.mark.parametrize(
    ("surface", "reason"), [(CHAT, "length"), (MESSAGES, "max_tokens"), (GEMINI, "MAX_TOKENS")]
)
async def test_a_token_limited_answer_is_stored(runtime, surface, reason):
    await runtime.execute(NAMES[surface], request(surface), Script(ending_in(surface, reason)))
    assert await ask(runtime, Provider(surface), request(surface), stream=True) == "Hi"


@pytest.mark.parametrize("surface", SURFACES)
@pytest.mark.parametrize(
    "ending", [[], [ConnectionError("cut")], [{"type": "error", "error": {"code": 1}}]]
)
async def test_a_stream_cut_at_any_point_is_not_stored(runtime, surface, ending):
    chunks = chunks_with(surface, "A whole answer")
    for cut in range(len(chunks)):
        provider, seen = Script(chunks[:cut] + ending), []
        try:
            async for chunk in runtime.stream(NAMES[surface], request(surface), provider.stream):
                seen.append(chunk)
        except ConnectionError as error:
            seen.append(error)
        assert seen == chunks[:cut] + ending
    assert decisions(runtime) == ["miss"] * len(chunks)
    assert await ask(runtime, Provider(surface), request(surface)) == "answer 1"


async def test_a_stream_cut_before_its_second_choice_is_not_stored(runtime):
    provider = Script(chunks_with(CHAT, "Only one"))
    for _ in range(2):
        await drain(runtime.stream("openai", request(n=2), provider.stream))
    assert provider.calls == 2


@pytest.mark.parametrize("surface", SURFACES)
@pytest.mark.parametrize("coalesce", [True, False])
async def test_an_abandoned_stream_is_closed_and_not_stored(surface, coalesce):
    provider = Provider(surface)
    async with watched(coalesce=coalesce) as runtime:
        for length in range(1, len(chunks_with(surface, "answer 1"))):
            async with runtime.stream(NAMES[surface], request(surface), provider.stream) as stream:
                for _ in range(length):
                    await anext(stream)
            assert provider.closed == provider.calls == length
        assert runtime.stats.not_stored_by_reason == {"abandoned": provider.calls}


async def test_a_stream_that_is_merely_dropped_closes_its_upstream(runtime):
    provider = Provider()
    async for _ in runtime.stream("openai", request(), provider.stream):
        break
    gc.collect()
    await until(lambda: provider.closed)
    assert await ask(runtime, provider, request()) == "answer 2"


async def test_a_stream_that_is_never_read_makes_no_call(runtime):
    provider = Provider()
    stream = runtime.stream("openai", request(), provider.stream)
    await stream.aclose()
    assert (await drain(stream), provider.calls, runtime.seen) == ([], 0, [])


@pytest.mark.parametrize(
    ("surface", "terminal"), [(MESSAGES, "message_stop"), (RESPONSES, "response.completed")]
)
async def test_a_reader_may_stop_at_the_terminal_event(runtime, surface, terminal):
    provider = Provider(surface)
    stream = runtime.stream(NAMES[surface], request(surface), provider.stream)
    while (await anext(stream))["type"] != terminal:
        pass
    assert await ask(runtime, provider, request(surface)) == "answer 1"
    await stream.aclose()


@pytest.mark.parametrize("odd", [object(), {"choices": (1,)}, {"x": math.nan}, "text"])
async def test_an_odd_chunk_is_passed_on_and_its_stream_not_stored(runtime, odd):
    chunks = chunks_with(CHAT, "Hi")
    chunks.insert(1, odd)
    provider = Script(chunks)
    for _ in range(2):
        assert await drain(runtime.stream("openai", request(), provider.stream)) == chunks
    assert provider.calls == 2


async def test_an_answer_over_32_mib_is_delivered_but_not_stored(runtime):
    piece = samples.chat({"content": "x" * 2**20})
    chunks = [*[piece] * 33, samples.chat({}, "stop")]
    assert await drain(runtime.stream("openai", request(), Script(chunks).stream)) == chunks
    await runtime.execute("openai", request(), Script(answer_with(CHAT, "x" * 2**25)))
    assert runtime.stats.not_stored_by_reason == {"too_large": 2}


@pytest.mark.parametrize("error", [ValueError("boom"), TimeoutError(), asyncio.CancelledError()])
@pytest.mark.parametrize("coalesce", [True, False])
async def test_a_providers_error_reaches_the_caller_untouched(error, coalesce):
    async with watched(coalesce=coalesce) as runtime:
        with pytest.raises(type(error)) as buffered:
            await runtime.execute("openai", request(), Script(error))
        with pytest.raises(type(error)) as streamed:
            await drain(runtime.stream("openai", request(), Script(error).stream))
        assert buffered.value is streamed.value is error
        assert await ask(runtime, Provider(), request()) == "answer 1"


@pytest.mark.parametrize(
    "step",
    [
        field.name
        for field in dataclasses.fields(surfaces.CODECS[CHAT])
        if callable(getattr(surfaces.CODECS[CHAT], field.name))
    ],
)
async def test_a_codec_bug_never_fails_a_call(runtime, step, caplog):
    def broken(*args):
        raise RuntimeError("the secret prompt")

    caplog.set_level(logging.DEBUG, "relay_async")
    codec, provider = surfaces.CODECS[CHAT], Provider()
    working = getattr(codec, step)
    object.__setattr__(codec, step, broken)
    try:
        for prompt, streams in [("a", (0, 0, 1, 1)), ("b", (1, 1, 0, 0))]:
            for stream in streams:
                text = await ask(runtime, provider, request(prompt=prompt), stream=stream)
                source = provider.requests[int(text.split()[1]) - 1]
                assert source.content["messages"][0]["content"] == prompt
    finally:
        object.__setattr__(codec, step, working)
    assert "secret" not in caplog.text


async def test_a_chunk_with_an_enum_reaches_the_caller_as_it_is():
    chunks = chunks_with(CHAT, "Hi")
    chunks[-1]["choices"][0]["finish_reason"] = stop = enum.StrEnum("Finish", "stop").stop
    async with watched() as runtime:
        live = await drain(runtime.stream("openai", request(), Script(chunks).stream))
    assert live[-1]["choices"][0]["finish_reason"] is stop
    assert runtime.stats.not_stored_by_reason == {"canonicalization_failed": 1}
