"""Anthropic Messages."""

import re

from relay_codecs.anthropic_messages import answer, assemble, marking, replay, request, usage
from relay_codecs.codec import Codec, Provider

CODEC = Codec(
    surface="anthropic_messages",
    provider=Provider(
        name="anthropic",
        url="https://api.anthropic.com",
        base_url_variable="ANTHROPIC_BASE_URL",
        key_variable="ANTHROPIC_API_KEY",
    ),
    path=re.compile(r"/v1/messages/?$|/anthropic/models/[^/]+:(?:streamR|r)awPredict$"),
    marker_field="messages",
    required_fields=frozenset({"max_tokens"}),
    inspect=request.inspect,
    version_headers=("anthropic-version", "anthropic-beta"),
    streaming_path=(":streamRawPredict", ":rawPredict"),
    owns_answer=answer.owns_answer,
    owns_chunk=answer.owns_chunk,
    flaw=answer.flaw,
    is_signed=answer.is_signed,
    ending=assemble.ending,
    assemble=assemble.assemble,
    replay=replay.replay,
    replays_exactly=replay.replays_exactly,
    frame=replay.frame,
    usage_fields=usage.usage_fields,
    read_usage=usage.read_usage,
    model_of=usage.model_of,
    mark=marking.mark,
    prefix=marking.prefix,
)
