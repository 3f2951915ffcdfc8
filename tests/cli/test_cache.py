"""`relay-async cache`."""

import json
import re

import pytest

from tests.commands import asking, plugins_file, refusal, relay
from tests.http.support import replying
from tests.providers import CHAT, answer_with
from tests.redis_servers import RedisServer


@pytest.fixture(params=["sqlite", "redis", "recordings"])
def options(request, tmp_path):
    """Those for `run`, and those for `cache`."""
    if request.param == "sqlite":
        yield [], []
    elif request.param == "recordings":
        yield ["--record=tape"], ["--recordings=tape"]
    else:
        with RedisServer() as redis:
            backend = f'backend = {{ kind = "redis", config = {{ url = "{redis.url}" }} }}'
            yield [["--config", plugins_file(tmp_path, backend)]] * 2


def test_list_show_remove_and_clear(options):
    def cache(*arguments):
        return json.loads(relay("cache", *arguments, "--json", *options[1]).stdout)

    def ask():
        return relay("run", *options[0], *asking("a", "b", "c")).stdout.splitlines()

    ask()
    stats = cache("stats")
    assert (stats["entries"], stats["tokens"], list(stats["by_model"])) == (3, 3600, ["gpt-4o"])
    assert cache("ls", "--namespace=other") == []

    key = cache("ls")[0]["key"]
    answer = cache("show", key[:12])["answer"]["choices"][0]["message"]["content"]
    assert cache("rm", f"sha256:{key}") == {"removed": 1}
    assert set(ask()) == {f"answer {n}" for n in range(1, 5)} - {answer}

    assert cache("clear", "--namespace=other") == {"removed": 0}
    assert cache("clear") == {"removed": 3}
    assert cache("ls") == []


def test_tables_show_a_providers_text_as_text(upstream):
    answer = answer_with(CHAT, "\x9b2J\x1b[2J") | {"model": "[red]m\x1b[2J"}
    upstream.handler = replying(answer)
    relay("run", *asking("a"))
    listed = relay("cache", "ls").stdout
    assert re.match(r"Key +Model +Tokens +Cost +Size +Age +Expires", listed)
    assert "in 24 h" in listed and "1 entry in namespace" in listed
    key = listed.splitlines()[1].split()[0]
    for output in listed, relay("cache", "stats").stdout, relay("cache", "show", key).stdout:
        assert "[red]m" in output and "1,200" in output and not {"\x1b", "\x9b"} & set(output)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["show", "zz"], "hex digits"),
        (["show", "abcd"], "no entry abcd"),
        (["rm", "a" * 64], "no entry"),
        (["ls", "--recordings=absent"], "not a folder"),
    ],
)
def test_bad_input_names_the_fix(arguments, words):
    assert words in refusal(relay("cache", *arguments))
