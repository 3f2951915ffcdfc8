import pytest

from relay_codecs.surfaces import CODECS

BODIES = {
    "openai_chat": {"model": "gpt", "messages": [{"role": "user", "content": "hi"}]},
    "openai_responses": {"model": "gpt", "input": "hi"},
}


@pytest.fixture(params=BODIES)
def surface(request):
    return CODECS[request.param].mark, dict(BODIES[request.param])


def test_the_key_is_the_only_change(surface):
    mark, body = surface
    marked = mark(body, "session-1", True)
    assert marked == body | {"prompt_cache_key": "session-1"}
    assert "prompt_cache_key" not in body
    assert mark(marked, "session-1", True) is marked


@pytest.mark.parametrize("key", [None, ""])
def test_nothing_changes_without_a_key(surface, key):
    mark, body = surface
    assert mark(body, key, True) is body


def test_the_callers_key_wins(surface):
    mark, body = surface
    body["prompt_cache_key"] = "mine"
    assert mark(body, "session-1", False) is body


def test_long_keys_are_shortened_and_stay_distinct(surface):
    mark, body = surface
    first, again, second, surrogate, fits = (
        mark(body, key, False)["prompt_cache_key"]
        for key in ["k" * 99 + "1", "k" * 99 + "1", "k" * 99 + "2", "\ud800" * 65, "k" * 64]
    )
    assert first == again != second
    assert len(first) == len(second) == len(surrogate) == 64
    assert fits == "k" * 64
    own = mark(body | {"prompt_cache_key": "k" * 99 + "1"}, "session-1", False)
    assert own["prompt_cache_key"] == first


@pytest.mark.parametrize("body", [None, [], {}, {"messages": 1, "input": 1}])
def test_an_odd_body_comes_back_unmarked(surface, body):
    mark, _ = surface
    assert mark(body, "session-1", False) is body


def test_gemini_is_left_alone():
    body = {"contents": [{"parts": [{"text": "hi"}]}]}
    assert CODECS["gemini_generate_content"].mark(body, "session-1", True) is body
