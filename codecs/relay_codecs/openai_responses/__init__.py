"""OpenAI Responses."""

import re

from relay_codecs import openai_chat
from relay_codecs.codec import Codec
from relay_codecs.openai_responses import answer, assemble, marking, replay, request, usage

CODEC = Codec(
    surface="openai_responses",
    provider=openai_chat.CODEC.provider,
    path=re.compile(r"/responses/?$"),
    marker_field="input",
    inspect=request.inspect,
    version_headers=("openai-beta",),
    echoed_fields=("user", "metadata"),
    echo=request.echo,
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
