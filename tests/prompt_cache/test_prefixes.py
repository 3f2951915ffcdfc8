import tracemalloc
from copy import deepcopy

import pytest
from anthropic.types import TextBlock

from relay_async.prefixes import PrefixWatcher
from relay_codecs.surfaces import CODECS
from tests.resources import recordings

TOOLS = [{"name": name} for name in "abcd"]
TURNS = [{"role": "user", "content": word} for word in ("one", "two", "three")]
FIELDS = {
    "anthropic_messages": ("system", "messages"),
    "openai_responses": ("instructions", "input"),
    "gemini_generate_content": ("systemInstruction", "contents"),
    "openai_chat": (None, "messages"),
}


def change(surface, *bodies):
    """What the watcher says of the last of these requests."""
    watcher = PrefixWatcher()
    verdicts = [watcher.observe("chat", CODECS[surface].prefix(body)) for body in bodies]
    assert verdicts[0] is None
    return verdicts[-1]


@pytest.mark.parametrize("surface", FIELDS)
def test_the_first_changed_part_is_named(surface):
    system, turns = FIELDS[surface]
    body = {"model": "m", "tools": TOOLS, turns: TURNS} | ({system: "Be terse."} if system else {})
    cases = [
        ({}, None),
        ({turns: TURNS * 2, "max_tokens": 5}, None),
        ({"model": "other", "tools": []}, "model"),
        ({"tools": [*TOOLS, {"name": "e"}]}, "tools[4]"),
        ({"tools": TOOLS[:3]}, "tools[3]"),
        ({"tools": None}, "tools[0]"),
        ({"tools": [TOOLS[0], {"name": "edited"}, *TOOLS[2:]], turns: []}, "tools[1]"),
        ({turns: [TURNS[0], TURNS[2], TURNS[2]]}, f"{turns}[1]"),
        ({turns: TURNS[:2]}, f"{turns}[2]"),
    ]
    if system:
        cases += [({system: "It is 12:01."}, system), ({system: None}, system)]
    for edit, name in cases:
        assert change(surface, body, body | edit) == name
        assert change(surface, body, body | edit, body | edit) is None
    if system:
        assert change(surface, body | {system: None}, body) == system


@pytest.mark.parametrize(
    ("surface", "kind", "marker"),
    [
        ("anthropic_messages", "text", "cache_control"),
        ("openai_chat", "text", "cache_control"),
        ("openai_chat", "text", "prompt_cache_breakpoint"),
        ("openai_responses", "input_text", "prompt_cache_breakpoint"),
    ],
)
def test_markers_and_a_lone_text_block_are_not_changes(surface, kind, marker):
    turns = FIELDS[surface][1]
    marked = [{"type": kind, "text": "hi", marker: {"ttl": "1h"}}]
    first = {
        "tools": [{"name": "a", marker: {}}],
        turns: [{"role": "user", "content": marked}, {"content": [{"content": marked}]}],
    }
    second = {
        "tools": [{"name": "a"}],
        turns: [{"content": "hi", "role": "user"}, {"content": [{"content": "hi"}]}],
    }
    snapshot = deepcopy(first)
    assert change(surface, first, second) is None
    assert first == snapshot


def test_an_argument_named_like_a_marker_is_content():
    first, second = (
        {"messages": [{"content": [{"type": "tool_use", "input": {"cache_control": value}}]}]}
        for value in ("no-store", "public")
    )
    assert change("anthropic_messages", first, second) == "messages[0]"


def test_a_setting_that_loses_cached_messages_is_named():
    body = {"messages": TURNS}
    forced = body | {"tool_choice": {"type": "any"}}
    assert change("anthropic_messages", body, forced) == "tool_choice"


def test_history_held_by_the_server_is_not_a_change():
    first = {"tools": TOOLS, "input": "one"}
    second = {"tools": TOOLS, "input": "two", "previous_response_id": "resp_1"}
    third = {"tools": TOOLS, "input": "three", "previous_response_id": "resp_2"}
    assert change("openai_responses", first, first | {"input": TURNS}) is None
    assert change("openai_responses", first, second) is None
    assert change("openai_responses", second, third) is None
    assert change("openai_responses", second, third | {"tools": TOOLS[:3]}) == "tools[3]"
    assert change("openai_responses", second, third | {"tools": TOOLS * 2}) == "tools[4]"


def test_every_recorded_request_extends_its_own_beginning():
    for each in recordings():
        body, turns = each["request"], FIELDS[each["surface"]][1]
        earlier = body | {turns: body[turns][:1]} if isinstance(body.get(turns), list) else body
        assert change(each["surface"], earlier, body) is None, each["id"]


class Unprintable:
    def __repr__(self):
        raise ValueError


def test_values_that_are_not_json():
    watcher = PrefixWatcher()

    def observe(words):
        values = [{1: 2}, 2**70, "\ud800", b"x", Unprintable(), TextBlock(type="text", text=words)]
        return watcher.observe("\ud800", [(f"part[{n}]", value) for n, value in enumerate(values)])

    assert [observe("a"), observe("a"), observe("b")] == [None, None, "part[5]"]


def test_a_request_that_contains_itself():
    message = {"role": "user"}
    message["content"] = [message]
    body = {"messages": [message]}
    assert change("anthropic_messages", body, body) is None
    assert CODECS["anthropic_messages"].mark(body, None, False) is body


@pytest.mark.parametrize("limit", [{"max_conversations": 2}, {"max_parts": 2}])
def test_the_quietest_conversation_is_forgotten(limit):
    watcher = PrefixWatcher(**limit)
    for conversation in "abac":
        assert watcher.observe(conversation, [("system", conversation)]) is None
    verdicts = [watcher.observe(conversation, [("system", "new")]) for conversation in "acb"]
    assert verdicts == ["system", "system", None]


def test_neither_keys_nor_prompts_are_kept():
    watcher = PrefixWatcher(max_parts=1000)
    tracemalloc.start()
    try:
        for number in range(100):
            parts = [(f"messages[{n}]", f"{number}" * 1000) for n in range(100)]
            watcher.observe(f"{number}" * 50_000, parts)
        watcher.observe("endless", (("part", n) for n in range(10**12)))
        del parts
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert held < 50_000
