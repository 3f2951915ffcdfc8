import pytest
from anthropic.types import TextBlock
from hypothesis import given, settings
from hypothesis import strategies as st

from relay_codecs.surfaces import CODECS
from tests.prompt_cache.rules import at, is_accepted, mark, mark_and_check, markers
from tests.resources import recordings

SHORT = {"type": "ephemeral"}
LONG = {"type": "ephemeral", "ttl": "1h"}
THINKING = {"type": "thinking", "thinking": "hm", "signature": "c2ln"}
prefix = CODECS["anthropic_messages"].prefix


def text(value="words", **more):
    return {"type": "text", "text": value, **more}


def tool(name="echo", **more):
    return {"name": name, "input_schema": {"type": "object"}, **more}


def call(number=0, **arguments):
    return {"type": "tool_use", "id": f"toolu_{number}", "name": "echo", "input": arguments}


def result(number=0, content="done"):
    return {"type": "tool_result", "tool_use_id": f"toolu_{number}", "content": content}


def request(*contents, **more):
    messages = [
        {"role": ("user", "assistant")[index % 2], "content": content}
        for index, content in enumerate(contents or ["hi"])
    ]
    return {
        "model": "claude",
        "tools": [tool()],
        "system": "Be terse.",
        "messages": messages,
    } | more


def block(message, index=0):
    return ("messages", message, "content", index)


TOOL, SYSTEM = ("tools", 0), ("system", 0)


@pytest.mark.parametrize(("long_ttl", "marker"), [(True, LONG), (False, SHORT)])
def test_the_last_tool_the_system_prompt_and_the_latest_block_are_marked(long_ttl, marker):
    marked = mark_and_check(request(tools=[tool("a"), tool("b")]), long_ttl)
    assert marked == request(
        [text("hi", cache_control=marker)],
        tools=[tool("a"), tool("b", cache_control=marker)],
        system=[text("Be terse.", cache_control=marker)],
    )


def test_only_the_changed_paths_are_copied():
    body = request("one", [text()], [text("a"), text("b")], tools=[tool("a"), tool("b")])
    marked = mark(body, None, False)
    for path in [TOOL, ("tools", 1, "input_schema"), ("messages", 1), block(2, 0)]:
        assert at(marked, path) is at(body, path)


@pytest.mark.parametrize(
    ("taken", "added"),
    [(1, [block(2), SYSTEM, TOOL]), (2, [block(2), SYSTEM]), (3, [block(2)]), (4, [])],
)
def test_the_callers_markers_are_counted_and_the_rest_go_where_they_save_most(taken, added):
    body = request([text(cache_control=SHORT)] * taken, "reply", "more")
    assert markers(mark_and_check(body, False)).keys() - markers(body).keys() == set(added)


@pytest.mark.parametrize(
    "holder",
    [
        result(content=[text(cache_control=SHORT)]),
        result(content=[{"type": "search_result", "content": [text(cache_control=SHORT)]}]),
        {"type": "document", "source": {"type": "content", "content": [text(cache_control=SHORT)]}},
        {"type": "web_fetch_tool_result", "content": {"content": {"cache_control": SHORT}}},
        {
            "type": "tool_search_tool_result",
            "content": {"tool_references": [{"cache_control": SHORT}]},
        },
        {"type": "tool_addition", "tool": {"definition": tool(cache_control=SHORT)}},
        {"type": "compaction", "content": "so far", "tool_changes": [{"cache_control": SHORT}]},
    ],
)
def test_nested_markers_are_counted(holder):
    assert len(markers(mark_and_check(request([holder] * 3, "reply", "more"), False))) == 4


def test_an_argument_named_like_a_marker_is_not_one():
    body = request("hi", [call(cache_control=SHORT)] * 4, [result()])
    assert markers(mark_and_check(body, True)) == {TOOL: "1h", SYSTEM: "1h", block(2): "1h"}


def test_a_top_level_marker_takes_a_slot_and_the_last_block():
    marked = mark_and_check(request(cache_control=LONG), False)
    assert markers(marked) == {TOOL: "1h", SYSTEM: "1h", (): "1h"}


def test_no_long_marker_follows_the_callers_short_one():
    marked = mark_and_check(request(tools=[tool(cache_control=SHORT)]), True)
    assert markers(marked) == {TOOL: "5m", SYSTEM: "5m", block(0): "5m"}


def test_no_short_marker_precedes_the_callers_long_one():
    marked = mark_and_check(request([text(cache_control=LONG)]), False)
    assert markers(marked) == {TOOL: "1h", SYSTEM: "1h", block(0): "1h"}


@pytest.mark.parametrize(
    "ending",
    [
        "",
        [],
        [text("")],
        [text(" \n")],
        [THINKING],
        [{"type": "redacted_thinking", "data": "eA=="}],
        [{"type": "fallback"}, {"type": "mcp_tool_listing"}],
        [{"type": "compaction", "content": None}],
        [{"type": "invented"}],
    ],
)
def test_the_marker_steps_back_from_what_cannot_take_it(ending):
    marked = mark(request("hi", ending, system=""), None, False)
    assert list(markers(marked)) == [TOOL, block(0)]
    assert (marked["system"], marked["messages"][1]["content"]) == ("", ending)


def test_the_marker_steps_back_from_a_message_that_the_next_turn_clears():
    body = request()
    body["messages"].append({"role": "system", "content": "Now.", "clear_at": "next_user_message"})
    assert list(markers(mark_and_check(body, False)))[-1] == block(0)


@pytest.mark.parametrize(
    "deferred",
    [
        tool(defer_loading=True),
        {"type": "mcp_toolset", "default_config": {"defer_loading": True}},
        {"type": "mcp_toolset", "configs": {"search": {"defer_loading": True}}},
    ],
)
def test_the_last_loaded_tool_is_marked(deferred):
    marked = mark(request(tools=[tool(), deferred]), None, False)
    assert list(markers(marked)) == [TOOL, SYSTEM, block(0)]


@pytest.mark.parametrize(("width", "spare"), [(9, False), (10, True), (15, True)])
def test_a_wide_turn_gets_a_spare_marker_where_the_previous_request_ended(width, spare):
    history = ["one", "two", [text(), text()]]
    turn = [[call(n) for n in range(width)], [result(n) for n in range(width)]]
    previous_end = list(markers(mark(request(*history), None, False)))[-1]
    marked = mark_and_check(request(*history, *turn), False)
    assert list(markers(marked))[2:] == [previous_end] * spare + [block(4, width - 1)]


def test_markers_do_not_pile_up_in_a_shared_history():
    body = request()
    for turn in range(10):
        assert len(markers(mark_and_check(body, True))) == 3
        body["messages"] += request("", [call(turn)], [result(turn)])["messages"][1:]
    assert "cache_control" not in str(CODECS["openai_chat"].mark(body, "conversation", True))


@pytest.mark.parametrize(
    "body",
    [
        None,
        [],
        {},
        request(messages="hi"),
        request(messages=["hi"]),
        request(messages=[{"role": "tool", "content": "42"}]),
        request(tools=[{"type": "function", "function": {"name": "echo"}}]),
        request(tools={"name": "echo"}),
        request(system=7),
        request(None),
        request(["hi"]),
        request([text(None)]),
        request("hi", [TextBlock(type="text", text="an SDK object")], "more"),
        request([result(content=(text(cache_control=SHORT),))]),
        request([text(cache_control="yes")]),
        request([text(cache_control={"type": "ephemeral", "ttl": "1d"})]),
        request([text(cache_control=LONG)], tools=[tool(cache_control=SHORT)]),
    ],
)
def test_an_odd_body_comes_back_unmarked(body):
    assert mark(body, None, True) is body


def test_a_generator_is_not_consumed():
    blocks = (each for each in [text()])
    body = request(blocks)
    assert mark(body, None, False) is body
    list(prefix(body))
    assert list(blocks) == [text()]


def test_every_recorded_request():
    bodies = [each["request"] for each in recordings() if each["surface"] == "anthropic_messages"]
    changed = 0
    for body in bodies:
        for long_ttl in (False, True):
            marked = mark_and_check(body, long_ttl)
            assert list(prefix(marked)) == list(prefix(body))
        changed += marked is not body
    assert changed > 500  # the others had all their markers already


STRINGS = st.sampled_from(["words", "", " "])
BLOCKS = st.sampled_from(
    [text(), text(""), text(cache_control=None), THINKING, call(cache_control=LONG), result()]
) | st.just(result(content=[text(), text()]))
CONTENTS = STRINGS | st.lists(BLOCKS, max_size=3) | st.just([call()] * 12)


@st.composite
def requests(draw):
    """Requests that the provider would accept, with up to four markers of the caller's."""
    body = request(
        *draw(st.lists(CONTENTS, min_size=1, max_size=5)),
        tools=draw(st.lists(st.sampled_from([tool(), tool(defer_loading=True)]), max_size=3)),
        system=draw(STRINGS | st.lists(STRINGS.map(text), max_size=2)),
    )
    body = unshared(body)
    spots = [*markable([body["tools"], body["system"], body["messages"]]), body]
    chosen = sorted(draw(st.sets(st.integers(0, len(spots) - 1), max_size=4)))
    long_ones = draw(st.integers(0, 4))
    for rank, spot in enumerate(chosen):
        spots[spot]["cache_control"] = LONG if rank < long_ones else SHORT
    return body


def unshared(value):
    if isinstance(value, dict):
        return {name: unshared(item) for name, item in value.items()}
    return [unshared(item) for item in value] if isinstance(value, list) else value


def markable(value):
    if isinstance(value, list):
        for item in value:
            yield from markable(item)
    elif isinstance(value, dict):
        yield from markable(value.get("content"))
        if value.keys().isdisjoint({"role", "thinking", "defer_loading"}):
            yield value


@settings(max_examples=500)
@given(requests(), st.booleans())
def test_any_acceptable_request(body, long_ttl):
    assert is_accepted(body)
    marked = mark_and_check(body, long_ttl)
    assert list(prefix(marked)) == list(prefix(body))
