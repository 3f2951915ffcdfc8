"""Gemini generateContent."""

import re

from relay_codecs.codec import Codec, Provider
from relay_codecs.gemini import answer, assemble, marking, replay, request, usage

CODEC = Codec(
    surface="gemini_generate_content",
    provider=Provider(
        name="gemini",
        url="https://generativelanguage.googleapis.com",
        base_url_variable="GOOGLE_GEMINI_BASE_URL",
        key_variable="GEMINI_API_KEY",
    ),
    path=re.compile(r":(?:streamG|g)enerateContent$"),
    marker_field="contents",
    inspect=request.inspect,
    streaming_path=(":streamGenerateContent", ":generateContent"),
    streams_array=True,
    owns_answer=answer.owns_answer,
    owns_chunk=answer.owns_chunk,
    flaw=answer.flaw,
    choices_field="candidates",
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
