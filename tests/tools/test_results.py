"""Tool calls through the runtime: what is keyed, what is stored, and what is reported."""

import asyncio
import enum
import itertools
import uuid
from collections import OrderedDict

import pytest

from relay_async import LLMRequest, options
from relay_async.backends.memory import MemoryBackend
from tests.providers import Script, decisions, watched


def tools(**fields):
    return {
        "enabled": True,
        "classes": {"docs": {"cacheable": True, "members": ["docs_*"], **fields}},
    }


def counter():
    numbers = itertools.count(1)
    return lambda arguments: next(numbers)


async def results(runtime, *all_arguments, name="docs_search", tool=None):
    tool = tool or counter()
    return [await runtime.execute_tool(name, arguments, tool) for arguments in all_arguments]


@pytest.fixture
async def runtime():
    async with watched(tools=tools(arg_skip=["trace_id"])) as runtime:
        yield runtime


async def test_a_repeat_is_served_and_marked_as_a_saved_invocation(runtime):
    assert await results(runtime, {"a": 1, "b": 2}, {"b": 2, "a": 1}, {"a": 2}) == [1, 1, 2]
    assert decisions(runtime) == ["miss", "hit", "miss"]
    hit = {name.rpartition(".")[2]: value for name, value in runtime.seen[1].attributes.items()}
    assert (hit["surface"], hit["saved_invocations"]) == ("tool", 1)
    assert "saved_tokens" not in hit
    assert (runtime.stats.saved_invocations, runtime.stats.saved_tokens) == (1, 0)


@pytest.mark.parametrize("settings", [{}, {"tools": tools() | {"enabled": False}}])
async def test_the_tool_cache_is_off_until_enabled(settings):
    async with watched(**settings) as runtime:
        assert await results(runtime, {}, {}) == [1, 2]
    assert runtime.seen == []


@pytest.mark.parametrize("name", ["send_email", "docs_delete"])
async def test_an_uncacheable_tool_runs_every_time_even_at_once(name):
    numbers = itertools.count()

    async def tool(arguments):
        assert decisions(runtime), "the mark comes first"
        await asyncio.sleep(0)
        return next(numbers)

    settings = tools() | {"overrides": {"docs_delete": {"cacheable": False}}}
    async with watched(tools=settings) as runtime:
        got = await asyncio.gather(*(runtime.execute_tool(name, {}, tool) for _ in range(50)))
    assert sorted(got) == list(range(50))
    assert decisions(runtime) == ["bypass:uncacheable"] * 50


async def test_concurrent_calls_of_a_cacheable_tool_run_it_once(runtime):
    tool = Script({"n": 1}, {"n": 2})
    got = await asyncio.gather(*(runtime.execute_tool("docs_x", {}, tool) for _ in range(50)))
    assert got == [{"n": 1}] * 50 and len(set(map(id, got))) == 50
    assert tool.calls == 1


async def test_arg_skip_removes_top_level_arguments_from_the_key_only(runtime):
    given = []
    sent = [{"trace_id": 1}, {"trace_id": 2}, {}, {"x": {"trace_id": 1}}, {"x": {"trace_id": 2}}]
    await results(runtime, *sent, tool=given.append)
    assert given == [{"trace_id": 1}, *sent[3:]]


async def test_what_else_is_in_a_key():
    backend, tool = MemoryBackend(max_bytes=2**20), counter()

    async def result(name="docs_search", **settings):
        async with watched(**{"backend": backend, "tools": tools()} | settings) as runtime:
            return await runtime.execute_tool(name, {"q": 1}, tool)

    assert await result() == 1
    assert await result("docs_lookup") == 2
    assert await result(namespace="other") == 3
    assert await result(tools=tools(tool_version="2")) == 4
    assert await result(tools=tools(arg_skip=["a", "b"])) == 5
    assert await result(tools=tools() | {"cache_errors": True}) == 6
    with options(partition="tenant"):
        assert await result() == 7
    assert await result(tools=tools(arg_skip=["b", "a", "b"])) == 5
    assert await result(header_allowlist=["x-tenant"]) == 1


async def test_a_tool_and_a_provider_of_one_name_do_not_collide(runtime):
    content, function = {"temperature": 0}, counter()
    for _ in range(2):
        assert await runtime.execute("docs_search", LLMRequest({}, content), function) == 1
        assert await runtime.execute_tool("docs_search", content, function) == 2


async def test_an_execution_intercept_inside_the_cache_is_no_partition(runtime):
    tenants = iter("ab")
    runtime.middleware.add_execution_intercept(
        lambda name, sent, call_next: call_next({"tenant": next(tenants)}), on="tool", priority=101
    )
    assert await results(runtime, {}, {}, tool=dict) == [{"tenant": "a"}] * 2


async def test_a_class_has_its_own_ttl_and_bypass_rate():
    async with watched(tools=tools(ttl_seconds=0.01)) as runtime:
        tool = counter()
        await results(runtime, {}, tool=tool)
        await asyncio.sleep(0.02)
        assert await results(runtime, {}, tool=tool) == [2]
    async with watched(tools=tools(bypass_rate=1.0)) as runtime:
        assert await results(runtime, {}, {}) == [1, 2]
    assert decisions(runtime) == ["bypass:sampled"] * 2


async def test_values_that_python_tells_apart_have_their_own_keys(runtime):
    values = [2, 2.0, "2", True, 1, None, 0.0, -0.0, [2], {"": 2}, {}, []]
    for wrapped in ([{"x": value} for value in values], values):
        assert await results(runtime, *wrapped, *wrapped) == [*range(1, len(values) + 1)] * 2


class Colour(enum.StrEnum):
    RED = "red"


NOT_JSON = [
    (1, 2),
    {1},
    float("nan"),
    uuid.UUID(int=1),
    Colour.RED,
    {1: "a"},
    OrderedDict(a=1),
    b"bytes",
    2**70,
    "\ud800",
]


@pytest.mark.parametrize("value", NOT_JSON, ids=ascii)
async def test_what_json_would_change_runs_live_with_a_reason(runtime, value):
    assert await results(runtime, {"x": [value]}, {"x": [value]}) == [1, 2]
    assert all(mark.status == "bypass" and mark.reason for mark in runtime.seen)

    tool = Script({"x": value})
    got = await results(runtime, {}, {}, tool=tool)
    assert tool.calls == 2 and got[1]["x"] is value
    assert runtime.stats.not_stored_by_reason.total() == 2


@pytest.mark.parametrize("value", [None, False, 0, "", [], 2.0, {"error": None, "isError": False}])
async def test_any_json_result_comes_back_as_it_was(runtime, value):
    tool = Script(value)
    assert list(map(repr, await results(runtime, {}, {}, tool=tool))) == [repr(value)] * 2
    assert tool.calls == 1


@pytest.mark.parametrize("cache_errors", [False, True])
async def test_an_exception_is_never_stored(cache_errors):
    tool = Script(KeyError("gone"), "found")
    async with watched(tools=tools() | {"cache_errors": cache_errors}) as runtime:
        with pytest.raises(KeyError):
            await results(runtime, {}, tool=tool)
        assert await results(runtime, {}, {}, tool=tool) == ["found"] * 2
    assert tool.calls == 2


@pytest.mark.parametrize("error", [{"error": ""}, {"isError": True}, {"is_error": True}])
@pytest.mark.parametrize("cache_errors", [False, True])
async def test_an_error_shaped_result_is_stored_only_if_asked(error, cache_errors):
    async with watched(tools=tools() | {"cache_errors": cache_errors}) as runtime:
        got = await results(runtime, {}, {}, tool=Script(error, "found"))
    assert got == [error, error if cache_errors else "found"]


async def test_a_sampled_refresh_that_fails_leaves_the_good_entry():
    backend, tool = MemoryBackend(max_bytes=2**20), Script("good", {"error": "down"})
    got = []
    for bypass_rate in (0.0, 1.0, 0.0):
        async with watched(backend=backend, tools=tools(bypass_rate=bypass_rate)) as runtime:
            got += await results(runtime, {}, tool=tool)
    assert got == ["good", {"error": "down"}, "good"]
    assert tool.calls == 2
