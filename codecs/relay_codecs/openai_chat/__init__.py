"""OpenAI Chat Completions and its compatibles."""

import re

from relay_codecs.codec import Codec, Provider
from relay_codecs.openai_chat import answer, assemble, marking, replay, request, usage
from relay_codecs.sse import DONE

CODEC = Codec(
    surface="openai_chat",
    provider=Provider(
        name="openai",
        url="https://api.openai.com/v1",
        base_url_variable="OPENAI_BASE_URL",
        key_variable="OPENAI_API_KEY",
    ),
    path=re.compile(r"/chat/completions/?$"),
    marker_field="messages",
    inspect=request.inspect,
    version_headers=("openai-beta",),
    asks_usage=request.asks_usage,
    owns_answer=answer.owns_answer,
    owns_chunk=answer.owns_chunk,
    flaw=answer.flaw,
    choices_field="choices",
    is_signed=answer.is_signed,
    ending=assemble.ending,
    assemble=assemble.assemble,
    replay=replay.replay,
    replays_exactly=replay.replays_exactly,
    frame=replay.frame,
    end_marker=DONE,
    usage_fields=usage.usage_fields,
    read_usage=usage.read_usage,
    model_of=usage.model_of,
    mark=marking.mark,
    prefix=marking.prefix,
)
