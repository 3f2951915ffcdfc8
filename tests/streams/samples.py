"""Builders of chunks, and one rich stream for each surface."""

import copy
import json

from relay_codecs.codec import Lossy, Unusable
from relay_codecs.surfaces import CODECS
from tests.streams.oracle import CHAT, GEMINI, MESSAGES, RESPONSES

TEXT = "Line\u2028one\u0085 \U0001f980\r\ndata: two"
USAGE = {"prompt_tokens": 3, "completion_tokens": 5, "total_tokens": 8}
LOSSY = "lossy"


def assemble(surface, chunks):
    """The aggregate, the stream's flaw, or `LOSSY`."""
    try:
        return CODECS[surface].assemble(json.loads(json.dumps(chunks)))
    except Unusable as refusal:
        return refusal.flaw
    except Lossy:
        return LOSSY


def wire(surface, chunks):
    return b"".join(map(CODECS[surface].frame, chunks))


def replay(surface, answer, piece=None):
    return CODECS[surface].replay(copy.deepcopy(answer), True, piece)


def chat(delta, finish=None, index=0, **fields):
    choice = {"index": index, "delta": delta, "finish_reason": finish, **fields}
    labels = {"id": "c1", "object": "chat.completion.chunk", "created": 1, "model": "m"}
    return {**labels, "choices": [choice]}


def call(arguments, name=None, **fields):
    function = {"arguments": arguments, **({"name": name} if name else {})}
    return {"tool_calls": [{**fields, "function": function}]}


def logprobs(*tokens):
    entries = [{"token": t, "logprob": -0.5, "bytes": None, "top_logprobs": []} for t in tokens]
    return {"content": entries, "refusal": None}


def chat_stream():
    """Two choices, interleaved, each with its own tool call 0."""
    return [
        chat({"role": "assistant", "reasoning_content": "Let me "}),
        chat({"role": "assistant", "content": None}, index=1),
        chat({"reasoning_content": "think."}),
        chat(call('{"b"', "second", index=0, id="b", type="function"), index=1),
        chat({"content": TEXT}, logprobs=logprobs("x")),
        chat(call('{"a"', "first", index=0, id="a", type="function")),
        chat(call(": 2", index=0), index=1),
        chat(call(": 1}", index=0)),
        chat({}, "length", index=1),
        chat({}, "tool_calls"),
    ]


def block(index, start, *deltas, **stop):
    return [
        {"type": "content_block_start", "index": index, "content_block": start},
        *({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas),
        {"type": "content_block_stop", "index": index, **stop},
    ]


def text_block(index, *texts):
    deltas = [{"type": "text_delta", "text": text} for text in texts]
    return block(index, {"type": "text", "text": ""}, *deltas)


def tool_block(index, *texts, **stop):
    deltas = [{"type": "input_json_delta", "partial_json": text} for text in texts]
    return block(index, {"type": "tool_use", "id": "t1", "name": "f", "input": {}}, *deltas, **stop)


def thinking_block(index, text, signature):
    return block(
        index,
        {"type": "thinking", "thinking": "", "signature": ""},
        {"type": "thinking_delta", "thinking": text},
        {"type": "signature_delta", "signature": signature},
    )


def message(*events, reason="end_turn"):
    start = {"id": "m1", "type": "message", "role": "assistant", "model": "m", "content": []}
    start |= {"stop_reason": None, "usage": {"input_tokens": 3, "output_tokens": 1}}
    return [
        {"type": "message_start", "message": start},
        {"type": "ping"},
        *events,
        {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": {"output_tokens": 9}},
        {"type": "message_stop"},
    ]


def messages_stream():
    citation = {"type": "char_location", "cited_text": "one", "document_index": 0}
    return message(
        *thinking_block(0, "Let me think.", "first"),
        *thinking_block(1, "", "second"),
        *block(2, {"type": "redacted_thinking", "data": "hidden"}),
        *block(
            3,
            {"type": "text", "text": ""},
            {"type": "citations_delta", "citation": citation},
            {"type": "text_delta", "text": TEXT},
        ),
        *tool_block(4, '{"a"', ": [1, 2]}"),
        reason="tool_use",
    )


def event(kind, **fields):
    return {"type": f"response.{kind}", **fields}


def response(*output, status="completed", **fields):
    return {"id": "r1", "object": "response", "status": status, "output": list(output), **fields}


def text_item(text, **fields):
    part = {"type": "output_text", "text": text, "annotations": [], **fields}
    labels = {"id": "i1", "type": "message", "role": "assistant", "status": "completed"}
    return {**labels, "content": [part]}


def responses_stream(final=None):
    item = text_item(TEXT)
    place = {"item_id": "i1", "output_index": 0, "content_index": 0}
    return [
        event("created", response=response(status="in_progress")),
        event("output_item.added", output_index=0, item={**item, "content": []}),
        event("content_part.added", **place, part=text_item("")["content"][0]),
        event("output_text.delta", **place, delta=TEXT[:4]),
        event("output_text.delta", **place, delta=TEXT[4:]),
        event("output_item.done", output_index=0, item=item),
        event("completed", response=final or response(text_item(TEXT))),
    ]


def gemini(*parts, finish=None, **fields):
    candidate = {"content": {"role": "model", "parts": list(parts)}, **fields}
    if finish:
        candidate["finishReason"] = finish
    return {"candidates": [candidate], "modelVersion": "m"}


def gemini_stream():
    """Two candidates, interleaved; the first has no index."""
    return [
        gemini({"text": "Let me ", "thought": True}),
        gemini({"text": "Other"}, index=1),
        gemini({"text": "think.", "thought": True}),
        gemini({"text": TEXT}),
        gemini({"text": " answer"}, index=1, finish="MAX_TOKENS"),
        gemini({"functionCall": {"name": "f", "args": {"a": 1}}}),
        gemini({"text": "", "thoughtSignature": "c2lnbmVk"}, finish="STOP"),
    ]


STREAMS = {
    CHAT: chat_stream,
    RESPONSES: responses_stream,
    MESSAGES: messages_stream,
    GEMINI: gemini_stream,
}
