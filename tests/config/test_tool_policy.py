import re
from itertools import product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from relay_async.cache.tool_policy import ToolPolicies, ToolPolicy
from relay_async.config import load_adaptive, wildcards
from tests.config.support import cache, codes, diagnose


def allow(*members, **policy):
    return {"cacheable": True, "members": list(members), **policy}


def deny(*members):
    return {"members": list(members)}


def policies(**tools):
    config = load_adaptive(cache(ttl_seconds=60, bypass_rate=0.5, tools={"enabled": True, **tools}))
    return ToolPolicies(config.response_cache)


@pytest.mark.parametrize("enabled", [True, False])
@pytest.mark.parametrize(
    ("code", "tools"),
    [
        ("default_members", {"default": deny("a")}),
        ("cacheable_default", {"default": {"cacheable": True}}),
        ("multiple_classes", {"classes": {"x": allow("a"), "y": deny("a")}}),
        ("multiple_classes", {"classes": {"x": allow("a*"), "y": allow("a*")}}),
        *(("invalid_pattern", {"classes": {"x": allow(p)}}) for p in ["a*b", "**", "a**", "*a*b*"]),
        ("invalid_pattern", {"overrides": {"a*b": {}}}),
        ("invalid_ttl", {"default": {"ttl_seconds": 0}}),
        ("invalid_ttl", {"classes": {"x": allow("a", ttl_seconds=0)}}),
        ("invalid_ttl", {"overrides": {"a": {"ttl_seconds": 0}}}),
        ("invalid_bypass_rate", {"default": {"bypass_rate": 2}}),
        ("invalid_bypass_rate", {"classes": {"x": allow("a", bypass_rate=-1)}}),
        ("invalid_bypass_rate", {"overrides": {"a": {"bypass_rate": float("nan")}}}),
        ("catch_all_member", {"classes": {"x": allow("*")}}),
        ("catch_all_override", {"overrides": {"*": {"cacheable": True}}}),
        ("conflicting_classes", {"classes": {"x": allow("docs_*"), "y": deny("*_delete")}}),
        ("conflicting_classes", {"classes": {"x": deny("*"), "y": allow("docs_*")}}),
        (
            "conflicting_overrides",
            {"overrides": {"a*": {"cacheable": True}, "ab*": {"cacheable": False}}},
        ),
        ("conflicting_overrides", {"overrides": {"a*": {"cacheable": False}, "*b": {}}}),
    ],
)
def test_diagnostics(code, tools, enabled):
    assert codes(diagnose(tools={"enabled": enabled, **tools})) == [f"response_cache.tool_{code}"]


@pytest.mark.parametrize(
    "tools",
    [
        {"classes": {"x": allow("a", "a")}},
        {"classes": {"x": deny("*"), "y": allow("a")}},
        {"classes": {"x": allow("read_*"), "y": deny("write_*")}},
        {"classes": {"x": allow("*_get"), "y": deny("*_put")}},
        {"classes": {"x": allow("a*"), "y": allow("*b")}},
        {"overrides": {"*": {"cacheable": False}, "a": {"cacheable": True}}},
        {"overrides": {"*": {"ttl_seconds": 1}, "a*": {"tool_version": "2"}}},
    ],
)
def test_policies_that_cannot_disagree_are_valid(tools):
    assert diagnose(tools=tools) == []


def test_tools_are_uncacheable_until_enabled_and_classified():
    classes = {"x": allow("a")}
    assert ToolPolicies(load_adaptive(cache()).response_cache).resolve("a") is None
    assert policies(enabled=False, classes=classes).resolve("a") is None
    assert policies(classes=classes).resolve("ab") is None


def test_a_class_inherits_from_the_cache_and_not_from_the_default_policy():
    found = policies(default={"ttl_seconds": 1}, classes={"x": allow("a")}).resolve("a")
    assert found == ToolPolicy(60, 0.5, None, (), cache_errors=False)


def test_a_class_sets_its_own_values():
    own = allow("a", ttl_seconds=5, bypass_rate=0, tool_version="1", arg_skip=["z", "b", "z"])
    found = policies(cache_errors=True, classes={"x": own}).resolve("a")
    assert found == ToolPolicy(5, 0, "1", ("b", "z"), cache_errors=True)


@pytest.mark.parametrize(
    ("override", "expected"),
    [
        ({}, ToolPolicy(5, 1, "1", ("id",), False)),
        ({"ttl_seconds": 9, "bypass_rate": 0}, ToolPolicy(9, 0, "1", ("id",), False)),
        ({"tool_version": "2", "arg_skip": ["x"]}, ToolPolicy(5, 1, "2", ("x",), False)),
        ({"arg_skip": []}, ToolPolicy(5, 1, "1", (), False)),
        ({"cacheable": False}, None),
    ],
)
def test_an_override_changes_what_it_supplies(override, expected):
    own = allow("a", "b", ttl_seconds=5, bypass_rate=1, tool_version="1", arg_skip=["id"])
    table = policies(classes={"x": own}, overrides={"a": override})
    assert table.resolve("a") == expected
    assert table.resolve("b") == ToolPolicy(5, 1, "1", ("id",), False)


def test_an_override_classifies_a_tool_only_if_it_says_cacheable():
    overrides = {"a": {"cacheable": True}, "b": {"ttl_seconds": 1}}
    table = policies(default={"ttl_seconds": 7}, overrides=overrides)
    assert (table.resolve("a").ttl_seconds, table.resolve("b")) == (7, None)


def test_an_exact_member_beats_a_wildcard():
    table = policies(classes={"x": allow("docs_*"), "y": deny("docs_delete")})
    assert table.resolve("docs_search") is not None
    assert table.resolve("docs_delete") is None


def test_only_the_best_override_applies():
    overrides = {"a*": {"ttl_seconds": 1}, "ab": {"tool_version": "2"}}
    found = policies(classes={"x": allow("ab")}, overrides=overrides).resolve("ab")
    assert (found.ttl_seconds, found.tool_version) == (60, "2")


@pytest.mark.parametrize(
    ("winner", "loser"),
    [("abcd", "abcd*"), ("*bcd*", "ab*"), ("ab*", "*bc*"), ("*cd", "ab*"), ("*ab*", "*bc*")],
)
@pytest.mark.parametrize("order", [list, reversed])
def test_the_most_specific_pattern_wins(winner, loser, order):
    patterns = list(order([winner, loser]))
    classes = {pattern: allow(pattern, tool_version=pattern) for pattern in patterns}
    overrides = {pattern: {"cacheable": True, "tool_version": pattern} for pattern in patterns}
    assert policies(classes=classes).resolve("abcd").tool_version == winner
    assert policies(overrides=overrides).resolve("abcd").tool_version == winner


def test_invented_names_do_not_pile_up():
    table = policies()
    for number in range(10_000):
        table.resolve(f"tool_{number}")
    assert table.resolve.cache_info().currsize < 10_000


NAMES = ["".join(name) for length in range(8) for name in product("a?", repeat=length)]
WILDCARDS = st.just("*") | st.builds(
    str.format, st.sampled_from(["{}*", "*{}", "*{}*"]), st.text("a?", min_size=1, max_size=3)
)


def matching(pattern):
    expression = re.compile(".*".join(map(re.escape, pattern.split("*"))))
    return set(filter(expression.fullmatch, NAMES))


@settings(max_examples=500)
@given(WILDCARDS, WILDCARDS)
def test_matching_and_overlap_agree_with_brute_force(first, second):
    assert {name for name in NAMES if wildcards.matches(first, name)} == matching(first)
    assert wildcards.overlap(first, second) == bool(matching(first) & matching(second))
