"""`@runtime.tool()`: signatures, spellings of a call, and typed arguments and results."""

import inspect
import typing
from dataclasses import dataclass
from datetime import UTC, datetime

import pytest
from pydantic import BaseModel, PrivateAttr, TypeAdapter

from tests.providers import decisions, watched

TOOLS = {
    "enabled": True,
    "classes": {"all": {"cacheable": True, "members": ["search*"], "arg_skip": ["trace_id"]}},
}


class Query(BaseModel):
    text: str
    limit: int = 5


class UrgentQuery(Query):
    deadline: int = 0


@dataclass
class Page:
    title: str
    seen: datetime
    span: tuple[int, int]


class Session(BaseModel):
    _token: str = PrivateAttr("")


@pytest.fixture
async def runtime():
    async with watched(tools=TOOLS) as runtime:
        yield runtime


async def test_a_framework_can_still_read_the_function(runtime):
    async def search(text: str, *, limit: int = 5) -> list[str]:
        """Finds pages."""

    managed = runtime.tool()(search)
    assert (managed.__name__, managed.__doc__) == ("search", "Finds pages.")
    assert inspect.signature(managed) == inspect.signature(search)
    assert typing.get_type_hints(managed) == typing.get_type_hints(search)
    assert inspect.iscoroutinefunction(managed)
    assert TypeAdapter(managed).json_schema() == TypeAdapter(search).json_schema()


async def test_every_spelling_of_a_call_shares_a_key(runtime):
    calls = []

    @runtime.tool()
    def search(text, limit=5, trace_id=None):
        calls.append((text, limit, trace_id))
        return len(calls)

    spellings = [search("a", trace_id=7), search("a", 5), search(limit=5, text="a"), search("a", 6)]
    assert [await call for call in spellings] == [1, 1, 1, 2]
    assert calls == [("a", 5, 7), ("a", 6, None)]
    assert await runtime.execute_tool("search", {"text": "a", "limit": 5}, None) == 1


async def test_every_kind_of_parameter_reaches_the_function(runtime):
    @runtime.tool("search_all")
    async def anything(first, /, *rest, flag=False, **extras):
        return [first, [*rest], flag, extras]

    for _ in range(2):
        assert await anything(1, 2, 3, flag=True, x=4) == [1, [2, 3], True, {"x": 4}]
        assert await anything(1, first=2) == [1, [], False, {"first": 2}]
        assert await anything(2, first=1) == [2, [], False, {"first": 1}]
        assert await anything(1, extras={"x": 4}) == [1, [], False, {"extras": {"x": 4}}]
        assert await anything(1, x=4) == [1, [], False, {"x": 4}]
    assert decisions(runtime) == ["miss"] * 5 + ["hit"] * 5
    with pytest.raises(TypeError, match="first"):
        await anything()


async def test_an_argument_added_for_the_key_is_not_passed_on(runtime):
    tenants = iter("aba")
    runtime.middleware.add_request_intercept(
        lambda name, arguments: arguments | {"tenant": next(tenants)}, on="tool"
    )

    @runtime.tool()
    def search(text):
        return text

    assert [await search("x") for _ in range(3)] == ["x"] * 3
    assert decisions(runtime) == ["miss", "miss", "hit"]


async def test_models_and_dataclasses_are_cached_and_come_back_as_themselves(runtime):
    @runtime.tool()
    async def search(query: Query) -> "list[Page] | None":
        return [Page(query.text, datetime(2026, 1, 1, tzinfo=UTC), (0, query.limit))]

    live, cached = [await search(Query(text="a")) for _ in range(2)]
    assert cached == live and type(cached[0]) is Page and cached[0] is not live[0]
    assert (await search(Query(text="a", limit=6)))[0].span == (0, 6)
    assert decisions(runtime) == ["miss", "hit", "miss"]


async def test_what_an_annotation_would_lose_runs_live(runtime):
    @runtime.tool()
    def search(query: Query) -> Query:
        return UrgentQuery(text=query.text, deadline=9)

    @runtime.tool()
    def search_as(session: Session):
        return session._token

    for _ in range(2):
        assert (await search(Query(text="a"))).deadline == 9
    await search(UrgentQuery(text="a"))
    for token in ("ada", "bob"):
        session = Session()
        session._token = token
        assert await search_as(session) == token
    assert [mark.status for mark in runtime.seen] == ["miss"] * 2 + ["bypass"] * 3


async def test_an_error_shaped_model_is_not_stored(runtime):
    class Outcome(BaseModel):
        error: str | None = None

    outcomes = iter([Outcome(error="down"), Outcome()])

    @runtime.tool()
    def search() -> Outcome:
        return next(outcomes)

    assert [(await search()).error for _ in range(3)] == ["down", None, None]


async def test_methods_of_two_objects_never_share_a_result(runtime):
    class Index:
        def __init__(self, name):
            self.name = name

        @runtime.tool()
        def search(self, text):
            return self.name

    assert [await Index(name).search("x") for name in "ab"] == ["a", "b"]


def test_two_functions_cannot_become_one_tool_unasked():
    class Docs:
        def search(text): ...

    class Web:
        def search(text): ...

    runtime = watched(tools=TOOLS)
    runtime.tool()(Docs.search)
    runtime.tool()(Docs.search)
    with pytest.raises(ValueError, match=r"Docs\.search is already the tool 'search'"):
        runtime.tool()(Web.search)
    runtime.tool("search_web")(Web.search)
