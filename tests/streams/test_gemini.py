import pytest
from google.genai.types import GenerateContentResponse

from relay_codecs.codec import Ending, Flaw
from relay_codecs.surfaces import CODECS
from tests.streams.oracle import GEMINI
from tests.streams.samples import LOSSY, TEXT, assemble, gemini, gemini_stream

CODEC = CODECS[GEMINI]
HELLO = gemini({"text": "Hello"})
STOP = gemini({"text": ""}, finish="STOP")


def parts(chunks):
    return [candidate["content"]["parts"] for candidate in assemble(GEMINI, chunks)["candidates"]]


def test_candidates_thoughts_and_signatures_stay_apart():
    assert parts(gemini_stream()) == [
        [
            {"text": "Let me think.", "thought": True},
            {"text": TEXT},
            {"functionCall": {"name": "f", "args": {"a": 1}}},
            {"text": "", "thoughtSignature": "c2lnbmVk"},
        ],
        [{"text": "Other answer"}],
    ]
    assert CODEC.is_signed(assemble(GEMINI, gemini_stream())) and not CODEC.is_signed(HELLO)


def test_a_signature_may_follow_the_finish():
    signed = {"text": "", "thoughtSignature": "c2ln"}
    assert parts([HELLO, STOP, gemini(signed)]) == [[{"text": "Hello"}, signed]]


def test_a_model_that_goes_on_after_a_stop_must_stop_again():
    chunks = [HELLO, STOP, gemini({"text": " again"})]
    assert assemble(GEMINI, chunks) is Flaw.UNFINISHED
    assert parts([*chunks, STOP]) == [[{"text": "Hello again"}]]


def test_the_sdks_own_dumps_assemble_to_one_that_it_reads():
    usage = {"usageMetadata": {"totalTokenCount": 8}}
    chunks = [HELLO, gemini({"text": " there"}), {**STOP, **usage}]
    dumps = [GenerateContentResponse.model_validate(c).model_dump(mode="json") for c in chunks]
    read = GenerateContentResponse.model_validate(assemble(GEMINI, dumps))
    assert [part.text for part in read.parts] == ["Hello there"]
    assert read.usage_metadata.total_token_count == 8


@pytest.mark.parametrize(
    "odd",
    [
        [gemini({"functionCall": {"name": "f", "willContinue": True}})],
        [gemini(logprobsResult={"chosenCandidates": [{"token": "a"}]})],
        [gemini(notes=["a"]), gemini(notes=["b"])],
        [{"candidates": HELLO["candidates"] + gemini({"text": "Other"})["candidates"]}],
    ],
)
def test_an_ambiguous_merge_is_lossy_but_a_flaw_comes_first(odd):
    assert assemble(GEMINI, [*odd, STOP]) == LOSSY
    assert assemble(GEMINI, odd) is Flaw.UNFINISHED


@pytest.mark.parametrize(
    "bad, flaw",
    [
        ({"error": {"code": 503}}, Flaw.PROVIDER_ERROR),
        ({"promptFeedback": {"blockReason": "SAFETY"}}, Flaw.STOP_REASON),
        ({"prompt_feedback": {"block_reason": "SAFETY"}, "candidates": None}, Flaw.STOP_REASON),
        (gemini(finish="CONTINUATION"), Flaw.STOP_REASON),
        (gemini(finish="MALFORMED_FUNCTION_CALL"), Flaw.STOP_REASON),
        (gemini("text", finish="STOP"), Flaw.MALFORMED),
    ],
)
def test_a_bad_answer_or_chunk_is_refused(bad, flaw):
    assert CODEC.flaw(bad) is flaw
    assert assemble(GEMINI, [HELLO, bad, STOP]) is flaw
    assert CODEC.ending(bad) is (Ending.ERROR if "error" in bad else None)
