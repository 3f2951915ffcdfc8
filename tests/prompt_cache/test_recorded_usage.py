"""Our reading of every recording, against genai-prices' own extraction."""

import json
from collections import Counter

import pytest
from genai_prices.data_snapshot import get_snapshot

from relay_codecs.metering import Meter
from tests.prompt_cache.test_usage import metered
from tests.resources import recordings
from tests.streams.oracle import chunks_of

EXTRACTORS = {
    "openai_chat": ("openai", "chat"),
    "openai_responses": ("openai", "responses"),
    "anthropic_messages": ("anthropic", "default"),
    "gemini_generate_content": ("google", "default"),
}


def payloads(recording):
    """The answer, or the stream's chunks."""
    return chunks_of(recording) if recording["stream"] else [json.loads(recording["response"])]


def final_report(chunks):
    """What a buffered answer would have said of usage."""
    report = {}
    for chunk in chunks:
        holder = chunk.get("response") or chunk.get("message") or chunk
        if not isinstance(holder, dict):
            continue
        fields = holder.get("usage") or holder.get("usageMetadata")
        fields = fields or (holder.get("x_groq") or {}).get("usage")
        if chunk.get("type") == "message_delta":
            report |= {name: value for name, value in fields.items() if value is not None}
        elif fields:
            report = dict(fields)
    return report


def library_counts(surface, report):
    provider, flavor = EXTRACTORS[surface]
    extractor = get_snapshot().find_provider(None, provider, None)
    _, usage = extractor.extract_usage(
        {"usage": report, "usageMetadata": report}, api_flavor=flavor
    )
    names = ("input", "output", "cache_read", "cache_write", "cache_write_1h")
    return {name: usage.reported_value(f"{name}_tokens") for name in names}


def our_counts(usage):
    return {
        "input": usage.context_tokens,
        "output": usage.completion_tokens,
        "cache_read": usage.cache_read_tokens or 0,
        "cache_write": usage.cache_write_tokens or 0,
        "cache_write_1h": usage.cache_write_1h_tokens,
    }


def known_difference(report):
    """Why the library's counts fall short, and by how much."""
    for step in report.get("iterations") or []:
        if step["type"] == "compaction":
            return "the library leaves out compaction", {
                "output": step["output_tokens"],
                "cache_read": step["cache_read_input_tokens"],
                "cache_write": step["cache_creation_input_tokens"],
            }
    if "totalTokenCount" in report and "promptTokenCount" not in report:
        output = report.get("candidatesTokenCount", 0) + report.get("thoughtsTokenCount", 0)
        return "the prompt is only in the total", {"input": report["totalTokenCount"] - output}
    if report.get("num_cached_tokens"):
        return "Mistral's own name for reads", {"cache_read": report["num_cached_tokens"]}
    return "agrees", {}


@pytest.mark.parametrize("surface", EXTRACTORS)
def test_usage_agrees_with_the_library(surface):
    outcomes = Counter()
    for recording in recordings():
        if recording["surface"] != surface or recording["status"] != 200:
            continue
        chunks = payloads(recording)
        meter = metered(*chunks) if recording["stream"] else Meter.of(chunks[0])
        if not (report := final_report(chunks)):
            assert meter.usage is None, recording["id"]
            continue
        try:
            expected = Counter(library_counts(surface, report))
        except (ValueError, AttributeError):  # no counts, or modalities given as numbers
            outcomes["the library cannot read it"] += 1
            continue
        reason, shortfall = known_difference(report)
        expected.update(shortfall)
        assert our_counts(meter.usage) == dict(expected), recording["id"]
        outcomes[reason, "streamed" if recording["stream"] else "buffered"] += 1
    assert min(outcomes["agrees", "streamed"], outcomes["agrees", "buffered"]) > 150
    assert outcomes["the library cannot read it"] < 10


def test_the_events_that_mention_usage_are_enough():
    for recording in recordings():
        if recording["stream"]:
            chunks = payloads(recording)
            full = metered(*chunks)
            sparse = metered(*(chunk for chunk in chunks if "sage" in json.dumps(chunk)))
            assert sparse.usage == full.usage, recording["id"]
            if full.usage is not None:
                assert sparse.model == full.model, recording["id"]
                assert full.codec.surface == recording["surface"], recording["id"]
