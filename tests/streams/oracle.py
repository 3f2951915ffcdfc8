"""What a response says, worked out without our codecs.

    chunks_of(recording), chunks_in(body)    the chunks of a streamed body
    is_complete(recording)                   whether it is an answer worth storing
    view_of(recording)                       what its caller learnt
    view_of_chunks(surface, chunks)          the same, from any stream
    view_of_answer(surface, answer)          the same, from a buffered body

Two responses say the same if their views are equal. A view comes from the small folds below. The
official SDKs' accumulators are a second opinion, in `sdks.py`.
"""

import copy
import json
import re

CHAT = "openai_chat"
RESPONSES = "openai_responses"
MESSAGES = "anthropic_messages"
GEMINI = "gemini_generate_content"
SURFACES = (CHAT, RESPONSES, MESSAGES, GEMINI)

GOOD_ENDINGS = {
    CHAT: {"stop", "length", "tool_calls", "function_call", "eos"},
    RESPONSES: {"completed"},
    MESSAGES: {"end_turn", "stop_sequence", "tool_use", "max_tokens"},
    GEMINI: {"STOP", "MAX_TOKENS", 1, 2},
}


def chunks_in(body):
    """Reads SSE or a JSON array, as text or bytes."""
    text = body.decode() if isinstance(body, bytes) else body
    if text.lstrip().startswith("["):
        return json.loads(text)
    lines = re.split(r"\r\n|\r|\n", text)
    data = [line[5:].strip(" ") for line in lines if line.startswith("data:")]
    return [json.loads(entry) for entry in data if entry != "[DONE]"]


def chunks_of(recording):
    return chunks_in(recording["response"])


def is_complete(recording):
    if recording["status"] != 200:
        return False
    surface = recording["surface"]
    try:
        if recording["stream"]:
            return is_complete_stream(surface, chunks_of(recording))
        return is_complete_answer(surface, json.loads(recording["response"]))
    except json.JSONDecodeError:
        return False


def is_complete_stream(surface, chunks):
    if not chunks or any(chunk.get("error") or chunk.get("type") == "error" for chunk in chunks):
        return False
    terminal = {RESPONSES: "response.completed", MESSAGES: "message_stop"}.get(surface)
    if terminal and chunks[-1].get("type") != terminal:
        return False
    return is_complete_answer(surface, fold(surface, chunks))


def is_complete_answer(surface, answer):
    if surface == CHAT:
        endings = [
            "message" in choice and not choice.get("error") and choice.get("finish_reason")
            for choice in answer.get("choices") or []
        ]
    elif surface == GEMINI:
        endings = [candidate.get("finishReason") for candidate in answer.get("candidates") or []]
    else:
        endings = [answer.get("status" if surface == RESPONSES else "stop_reason")]
    return bool(endings) and not answer.get("error") and set(endings) <= GOOD_ENDINGS[surface]


def view_of(recording, *, usage=True):
    if recording["stream"]:
        return view_of_chunks(recording["surface"], chunks_of(recording), usage=usage)
    return view_of_answer(recording["surface"], json.loads(recording["response"]), usage=usage)


def view_of_chunks(surface, chunks, *, usage=True):
    return view_of_answer(surface, fold(surface, chunks), usage=usage)


def view_of_answer(surface, answer, *, usage=True):
    """Blank values and the bounds between plain texts say nothing, and are left out."""
    answer = copy.deepcopy(answer)
    if not usage:
        answer.pop("usage", None)
    if surface == CHAT:
        _tidy_chat(answer)
    elif surface == GEMINI:
        for candidate in answer["candidates"]:
            content = candidate.get("content") or {}
            content["parts"] = _joined(content.get("parts") or [], _same_gemini_text, "text")
    return pruned(answer)


def pruned(value):
    if isinstance(value, list):
        return [pruned(entry) for entry in value]
    if not isinstance(value, dict):
        return value
    fields = {field: pruned(entry) for field, entry in value.items()}
    return {field: entry for field, entry in fields.items() if entry not in (None, "", [], {})}


def fold(surface, chunks):
    """A stream as one answer."""
    folds = {
        CHAT: _fold_chat,
        RESPONSES: _fold_responses,
        MESSAGES: _fold_messages,
        GEMINI: _fold_gemini,
    }
    return folds[surface](copy.deepcopy(chunks))


def _latest(target, source):
    for field, value in source.items():
        if isinstance(value, dict) and isinstance(target.get(field), dict):
            _latest(target[field], value)
        elif value not in (None, "", [], {}) or field not in target:
            target[field] = value


def _add(target, source):
    """Strings and lists grow, except for the names of things."""
    for field, value in source.items():
        old = target.get(field)
        if value is None:
            continue
        if field == "content" and list in (type(old), type(value)):
            target[field] = _content_parts(old) + _content_parts(value)
        elif isinstance(value, dict):
            target[field] = _add(old or {}, value)
        elif field in ("role", "id", "type", "name", "format", "provider"):
            target[field] = old or value
        elif isinstance(value, str | list) and old:
            target[field] = old + value
        else:
            target[field] = value
    return target


def _content_parts(content):
    if isinstance(content, list):
        return content
    return [{"type": "text", "text": content}] if content else []


def _joined(parts, same, field):
    joined = []
    for part in parts:
        if joined and same(joined[-1], part):
            joined[-1][field] += part[field]
        elif pruned(part):
            joined.append(part)
    return joined


def _fold_chat(chunks):
    answer, choices, calls = {}, {}, {}
    for chunk in chunks:
        for update in chunk.pop("choices", None) or []:
            index = update.get("index") or 0
            choice = choices.setdefault(index, {"message": {}})
            delta = update.pop("delta", None) or {}
            for fragment in delta.pop("tool_calls", None) or []:
                _add(calls.setdefault(index, {}).setdefault(fragment["index"], {}), fragment)
            _add(choice, {"message": delta, "logprobs": update.pop("logprobs", None)})
            _latest(choice, {f: v for f, v in update.items() if f not in ("text", "message")})
        if chunk.get("usage"):
            answer["usage"] = {}
        for field in ("id", "created", "model"):
            if answer.get(field):
                chunk.pop(field, None)
        _latest(answer, chunk)
    for index, by_index in calls.items():
        choices[index]["message"]["tool_calls"] = list(by_index.values())
    return {**answer, "choices": [choices[index] for index in sorted(choices)]}


def _tidy_chat(answer):
    for padding in ("object", "obfuscation", "p"):
        answer.pop(padding, None)
    for choice in answer["choices"]:
        message = choice["message"]
        for field in ("index", "delta"):
            choice.pop(field, None)
        for field in ("token_id", "channel"):
            message.pop(field, None)
        message["role"] = message.get("role") or "assistant"
        for call in message.get("tool_calls") or []:
            call.pop("index", None)
            call["type"] = call.get("type") or "function"
        if isinstance(message.get("content"), list):
            parts = _joined(message["content"], _both("thinking"), "thinking")
            message["content"] = _joined(parts, _both("text"), "text")
            for part in message["content"]:
                part["thinking"] = _joined(part.get("thinking", []), _both("text"), "text")
        details = {}
        for detail in message.pop("reasoning_details", None) or []:
            place = detail.get("index"), detail["type"], detail.get("data")
            _add(details.setdefault(place, {}), detail)
        message["reasoning_details"] = list(details.values())
        tools = {tool["index"]: tool for tool in message.get("executed_tools") or []}
        message["executed_tools"] = list(tools.values())


def _both(kind):
    return lambda first, second: first["type"] == second["type"] == kind


def _fold_responses(chunks):
    *events, terminal = chunks
    extras = {f: v for f, v in terminal.items() if f not in ("type", "sequence_number", "response")}
    answer = {**extras, **terminal["response"]}
    if not answer.get("output"):
        done = [event for event in events if event["type"] == "response.output_item.done"]
        answer["output"] = [e["item"] for e in sorted(done, key=lambda e: e["output_index"])]
    return answer


def streamed_texts(chunks):
    """What a Responses stream's deltas spell, which its final response could contradict."""
    texts = {}
    for chunk in chunks:
        if chunk["type"].endswith(".delta"):
            texts[chunk["type"]] = texts.get(chunk["type"], "") + chunk["delta"]
    return pruned(texts)


def _fold_messages(chunks):
    answer, blocks = {}, {}
    for event in chunks:
        kind = event.pop("type")
        if kind == "message_start":
            answer = event["message"]
        elif kind == "content_block_start":
            blocks[event["index"]] = event["content_block"]
        elif kind == "content_block_delta":
            delta = {f: v for f, v in event["delta"].items() if f != "type"}
            if "citation" in delta:
                delta = {"citations": [delta["citation"]]}
            _add(blocks[event["index"]], delta)
        elif kind == "message_delta":
            _latest(answer, {**event.pop("delta"), **event})
    for block in blocks.values():
        if text := block.pop("partial_json", None):
            try:
                block["input"] = json.loads(text)
            except json.JSONDecodeError:
                block["input"] = text
    return {**answer, "content": [*answer.get("content", []), *blocks.values()]}


def _fold_gemini(chunks):
    answer, candidates = {}, {}
    for chunk in chunks:
        for update in chunk.pop("candidates", None) or []:
            candidate = candidates.setdefault(update.get("index") or 0, {})
            if parts := (update.get("content") or {}).pop("parts", None):
                _add(candidate, {"parts": parts})
                if any(part.get("text") != "" for part in parts):
                    candidate.pop("finishReason", None)
            _latest(candidate, update)
        if chunk.get("usageMetadata"):
            answer["usageMetadata"] = {}
        _latest(answer, chunk)
    for candidate in candidates.values():
        candidate.setdefault("content", {})["parts"] = candidate.pop("parts", [])
    return {**answer, "candidates": [candidates[index] for index in sorted(candidates)]}


def _same_gemini_text(first, second):
    plain = "text" in first and first.keys() == second.keys() <= {"text", "thought"}
    return plain and first.get("thought") == second.get("thought")
