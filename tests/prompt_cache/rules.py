"""Anthropic's rules for markers, checked without any of the product's code."""

from copy import deepcopy

from relay_codecs.surfaces import CODECS

mark = CODECS["anthropic_messages"].mark

CALLER_DATA = {"input", "input_schema", "input_examples"}
NEVER_MARKED = {"thinking", "redacted_thinking", "fallback", "mcp_tool_listing"}


def markers(body):
    """Maps the path of each marked object to its TTL, in prompt order; the top level is last."""
    found = {}

    def visit(value, path):
        if isinstance(value, list):
            for index, item in enumerate(value):
                visit(item, (*path, index))
        elif isinstance(value, dict):
            for name in value.keys() - CALLER_DATA - {"cache_control"}:
                visit(value[name], (*path, name))
            if value.get("cache_control"):
                found[path] = value["cache_control"].get("ttl", "5m")

    for name in ("tools", "system", "messages"):
        visit(body.get(name), (name,))
    if body.get("cache_control"):
        found[()] = body["cache_control"].get("ttl", "5m")
    return found


def at(body, path):
    for step in path:
        body = body[step]
    return body


def can_be_marked(block):
    if block.get("type") == "text":
        return block["text"].strip() != ""
    return block.get("type") not in NEVER_MARKED and not block.get("defer_loading")


def last_markable(items, *path):
    blocks = [{"type": "text", "text": items}] if isinstance(items, str) else items or []
    return [(*path, index) for index, block in enumerate(blocks) if can_be_marked(block)][-1:]


def due_places(body):
    """The last tool, the end of the system prompt and the end of the conversation."""
    ends = [
        place
        for index, message in enumerate(body["messages"])
        if message.get("clear_at") != "next_user_message"
        for place in last_markable(message.get("content"), "messages", index, "content")
    ]
    if body.get("cache_control") and not ends:
        return []
    return [
        *last_markable(body.get("tools"), "tools"),
        *last_markable(body.get("system"), "system"),
        *([] if body.get("cache_control") else ends[-1:]),
    ]


def is_accepted(body):
    ttls = list(markers(body).values())
    return len(ttls) <= 4 and ttls == sorted(ttls, key=["1h", "5m"].index)


def mark_and_check(body, long_ttl):
    """Marks a request that the provider would accept, and asserts every rule."""
    snapshot = deepcopy(body)
    marked = mark(body, "conversation", long_ttl)
    assert body == snapshot
    assert mark(marked, "conversation", long_ttl) is marked
    assert is_accepted(marked)

    before, after = markers(body), markers(marked)
    assert before.items() <= after.items()
    added = after.keys() - before.keys()
    assert added or marked is body
    if len(after) < 4:
        for place in due_places(body):
            assert any(path[: len(place)] == place for path in after), place
    if set(before.values()) <= {wanted := "1h" if long_ttl else "5m"}:
        assert set(after.values()) <= {wanted}

    restored = deepcopy(marked)
    for path in added:
        block = at(restored, path)
        assert can_be_marked(block)
        assert block.pop("cache_control")["type"] == "ephemeral"
        original = at(body, path[:-1])
        if isinstance(original, str):
            assert at(restored, path[:-1]) == [{"type": "text", "text": original}]
            at(restored, path[:-2])[path[-2]] = original
        elif "cache_control" in original[path[-1]]:
            block["cache_control"] = None
    assert restored == body
    return marked
