"""The pytest plugin, on test suites of its own."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

# An in-process run forgets the modules that it was the first to import.
import relay_async.pytest_plugin.interception  # noqa: F401
from relay_async.pytest_plugin.folders import folder_name
from tests.http.support import replying
from tests.recording import agent  # noqa: F401
from tests.recording.support import KEY, files_in, state_of

pytest_plugins = ["pytester"]

HELPERS = """
import asyncio, os, threading
import httpx2, pytest
from relay_async import LLMRequest

URL = os.environ["OPENAI_BASE_URL"] + "/chat/completions"

def body(prompt="Hi"):
    return {"model": "gpt-4o", "messages": [{"role": "user", "content": prompt}]}

def text(answer):
    return answer["choices"][0]["message"]["content"]

def ask(prompt="Hi"):
    return httpx2.post(URL, json=body(prompt), verify=False).text

async def ask_async(prompt="Hi"):
    async with httpx2.AsyncClient(verify=False) as client:
        return (await client.post(URL, json=body(prompt))).text

def note(*texts):
    with open("notes.txt", "a") as notes:
        print(*texts, sep="\\n", file=notes)
"""


@pytest.fixture
def upstream(upstream, monkeypatch):
    upstream.export(monkeypatch)
    return upstream


class Suite:
    def __init__(self, pytester):
        self.pytester = pytester
        self.root = pytester.path / "recordings"
        pytester.makeini(
            "[pytest]\nasyncio_mode = auto\nasyncio_default_fixture_loop_scope = function"
        )
        pytester.makepyfile(helpers=HELPERS)

    def write(self, source, name="test_app"):
        file = self.pytester.makepyfile(**{name: source})
        file.write_text(f"from helpers import *\n{file.read_text('utf-8')}", "utf-8")
        return file

    def run(self, *arguments, **outcomes):
        start = (
            self.pytester.runpytest_subprocess if "-n2" in arguments else self.pytester.runpytest
        )
        result = start("--strict-markers", "-p", "no:hypothesispytest", *arguments)
        result.assert_outcomes(**outcomes)
        return result

    def unused(self, *arguments, **outcomes):
        """The folders that a run reports."""
        output = self.run(*arguments, **outcomes).stdout.str()
        return re.findall(r"^  recordings/(.*)/\w{32}\.json$", output, re.M)

    def notes(self):
        file = self.pytester.path / "notes.txt"
        text = file.read_text()
        file.unlink()
        return text


@pytest.fixture
def suite(pytester, upstream, monkeypatch):
    monkeypatch.setattr("sys.dont_write_bytecode", True)
    return Suite(pytester)


def test_it_is_free_when_unused(pytester, monkeypatch):
    pytester.makepyfile("""
        import sys

        def test_nothing_heavy():
            ours = {name for name in sys.modules if name.startswith("relay_")}
            assert {name for name in ours if ".pytest_plugin" not in name} == {"relay_async"}
            assert "relay_async.pytest_plugin" in ours
            assert not {"pydantic", "httpx2", "orjson", "redis"} & sys.modules.keys()
    """)
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    result = pytester.runpytest_subprocess("-p", "relay_async")
    result.assert_outcomes(passed=1)
    assert "= relay-async =" not in result.stdout.str()
    assert not (pytester.path / "recordings").exists()


def test_official_clients_record_and_replay_with_no_key(suite, upstream, monkeypatch):
    suite.write("""
        import anthropic, openai
        from google import genai

        pytestmark = pytest.mark.relay
        CLAUDE = {**body(), "max_tokens": 9}
        GEMINI = {"model": "gemini-2.5-flash", "contents": "Hi"}

        def test_sync():
            note(openai.OpenAI().chat.completions.create(**body()).choices[0].message.content)
            with anthropic.Anthropic().messages.stream(**CLAUDE) as stream:
                note(stream.get_final_text())
            with genai.Client() as client:
                note(client.models.generate_content(**GEMINI).text)

        async def test_async():
            async with openai.AsyncOpenAI() as client:
                stream = await client.chat.completions.create(**body(), stream=True)
                note("".join([chunk.choices[0].delta.content or "" async for chunk in stream]))
                note(await client.post("/other", cast_to=object, body={}))
            async with genai.Client().aio as client:
                note((await client.models.generate_content(**GEMINI)).text)

        async def test_wrapped(relay):
            for client in openai.OpenAI(), openai.AsyncOpenAI():
                answer = relay.wrap(client).chat.completions.create(**body())
                answer = await answer if asyncio.iscoroutine(answer) else answer
                note(answer.choices[0].message.content)
            client = relay.wrap(genai.Client())
            note(client.models.generate_content(**GEMINI).text)
            note((await client.aio.models.generate_content(**GEMINI)).text)
    """)
    suite.run("--relay-record", passed=3)
    live, recorded = suite.notes(), state_of(suite.root)
    assert upstream.calls == len(recorded) == len(set(live.splitlines())) == 10
    assert {file.parent.name for file in recorded} == {"test_sync", "test_async", "test_wrapped"}

    upstream.stop()
    suite.run("--relay-record", passed=3)
    assert suite.notes() == live
    for name in "OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GEMINI_API_KEY":
        monkeypatch.delenv(name)
    assert suite.unused(passed=3) == []
    assert (suite.notes(), state_of(suite.root)) == (live, recorded)


def test_runtimes_settings_fixtures_loops_and_threads(suite, upstream):
    suite.write("""
        import unittest
        from concurrent.futures import ThreadPoolExecutor

        TOOLS = {"enabled": True, "classes": {"c": {"cacheable": True, "members": ["dice"]}}}
        pytestmark = pytest.mark.relay(tools={"enabled": False})

        @pytest.mark.relay(tools=TOOLS)
        async def test_tools(relay):
            note(await relay.runtime.execute_tool("dice", {"n": 1}, lambda _: os.urandom(8).hex()))
            note(relay.blocking.execute_tool("dice", {"n": 2}, lambda _: os.urandom(8).hex()))

        @pytest.fixture
        def greeted():
            note(ask("Hello"))
            yield
            note(ask("Goodbye"))

        def test_fixtures(greeted):
            pass

        def test_loops():
            async def outer():
                first = await ask_async()
                with ThreadPoolExecutor() as pool:
                    return first, pool.submit(asyncio.run, ask_async()).result(), ask()
            note(*asyncio.run(outer()), asyncio.run(ask_async()))

        @pytest.mark.asyncio(loop_scope="module")
        @pytest.mark.parametrize("turn", range(2))
        async def test_shared_loop(turn):
            assert "relay-async" not in [task.get_name() for task in asyncio.all_tasks()]
            note(await ask_async())

        class TestOld(unittest.IsolatedAsyncioTestCase):
            async def test_it(self):
                note(await ask_async())
    """)
    suite.run("--relay-record", passed=6)
    live = suite.notes()
    assert suite.unused(passed=6) == []
    assert suite.notes() == live and len(set(live.splitlines())) == 11
    assert upstream.calls == 9


def test_other_requests_and_other_tests_are_left_alone(suite, upstream, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    suite.write(f"""
        @pytest.fixture
        def relay():
            return "the project's own"

        @pytest.mark.relay
        def test_marked(relay):
            assert relay == "the project's own"
            assert os.environ["OPENAI_API_KEY"] != {KEY!r}
            assert httpx2.get(os.environ["OPENAI_BASE_URL"] + "/health").is_success

        def test_unmarked():
            assert os.environ["OPENAI_API_KEY"] == {KEY!r}
            assert "answer 2" in ask()
    """)
    suite.run(passed=2)
    assert upstream.calls == 2 and not suite.root.exists()


def test_a_miss_fails_the_test_however_it_is_hidden(suite, upstream):
    source = """
        pytestmark = pytest.mark.relay

        def test_swallowed(capsys):
            ask("Name a {0} bird.")
            capsys.readouterr()

        async def test_caught(relay):
            try:
                await relay.runtime.execute("openai", LLMRequest({{}}, body("{0}")), None)
            except Exception:
                pass

        def test_skipped():
            ask("{0}")
            pytest.skip()

        @pytest.mark.xfail
        def test_expected_to_fail():
            assert not ask("{0}")

        def test_raised():
            assert "answer" in ask("{0}")
    """
    suite.write(source.format("red"))
    suite.run("--relay-record", passed=3, skipped=1, xfailed=1)
    calls = upstream.calls
    suite.write(source.format("blue"))
    result = suite.run("--show-capture=no", failed=5)
    result.stdout.fnmatch_lines(
        [
            "relay-async: miss: differs from the nearest stored request at messages[[]0].content",
            '*- recorded: "Name a red bird."',
            '*+ now:      "Name a blue bird."',
            "Run pytest --relay-record *test_swallowed*",
        ]
    )
    assert result.ret == pytest.ExitCode.TESTS_FAILED and upstream.calls == calls
    assert "unused" not in result.stdout.str()


def test_a_swallowed_store_error_fails_the_test(suite):
    suite.write("def test_ask(relay):\n    ask()")
    suite.root.symlink_to("unmounted/disk")
    suite.run("--relay-record", failed=1).stdout.fnmatch_lines(["*Cannot write*"])
    suite.root.unlink()
    suite.run("--relay-record", passed=1)
    [file] = files_in(suite.root)
    file.write_text("<<<<<<< HEAD\n")
    for flags in [], ["--relay-record"]:
        assert f"{file} has merge-conflict markers" in suite.run(*flags, failed=1).stdout.str()


def test_an_answer_that_was_not_recorded_is_reported_and_stops_pruning(suite, upstream):
    suite.write("def test_one(relay): ask()")
    suite.run("--relay-record", passed=1)
    suite.write("def test_one(relay): ask('Changed')")
    upstream.handler = replying({"choices": []})
    result = suite.run("--relay-record", "--relay-prune", passed=1)
    result.stdout.fnmatch_lines(["*will not replay:", "  test_app.py::test_one: *"])
    assert len(files_in(suite.root)) == 1


def test_a_fixture_of_a_wider_scope_does_not_go_live(suite, upstream):
    suite.write("""
        @pytest.fixture(scope="module")
        def summary():
            return ask()

        @pytest.mark.relay
        def test_summary(summary):
            assert "answer 1" in summary
    """)
    suite.run(errors=1)
    suite.run("--relay-record", passed=1)
    suite.run(passed=1)
    assert upstream.calls == 1


def test_a_client_on_aiohttp_does_not_go_live(suite, upstream):
    suite.write("""
        import aiohttp, contextlib

        async def test_swallows(relay):
            async with aiohttp.ClientSession(headers={"X-Stainless-Lang": "python"}) as session:
                with contextlib.suppress(Exception):
                    await session.post(URL, json=body())
    """)
    assert "cannot be replayed" in suite.run(failed=1).stdout.str()
    assert upstream.calls == 0


SUITE = """
    pytestmark = pytest.mark.relay
    CHANGED = "CHANGED" in os.environ

    def test_shorter():
        ask()
        CHANGED or ask("More")

    @pytest.mark.parametrize("case", ["a"] if CHANGED else ["a", "b"])
    def test_cases(case):
        ask()

    @pytest.mark.skipif(CHANGED, reason="changed")
    def test_skipped():
        ask()

    def test_skips_itself():
        CHANGED and pytest.skip()
        ask()

    def test_fails():
        assert not CHANGED
        ask()

    @pytest.mark.xfail(CHANGED, reason="changed")
    def test_xfails():
        assert not CHANGED
        ask()

    class TestGroup:
        def test_deselected(self):
            ask()
"""
OUTCOMES = {"passed": 2, "skipped": 2, "failed": 1, "xfailed": 1}
REMOVED_CASE = "test_app/" + folder_name("test_cases[b]")


def test_unused_recordings_are_reported_and_no_others(suite, monkeypatch):
    simple = "def test_ask(relay):\n    ask()"
    suite.write(SUITE)
    gone = suite.write(simple, "test_gone")
    suite.write(simple, "test_ignored")
    suite.write(f"if 'CHANGED' in os.environ: pytest.importorskip('absent')\n{simple}", "test_skip")
    empty = "@pytest.mark.parametrize('n', [] if 'CHANGED' in os.environ else [1])\n"
    suite.write(empty + simple.replace("relay", "relay, n"), "test_empty")
    assert suite.unused("--relay-record", passed=12) == []
    gone.unlink()
    (suite.root / "test_gone" / "test_ask" / "README").touch()
    monkeypatch.setenv("CHANGED", "1")

    everything = state_of(suite.root)
    flags, outcomes = (
        ("-k", "not deselected", "--ignore=test_ignored.py"),
        OUTCOMES | {"skipped": 4},
    )
    expected = [REMOVED_CASE, "test_app/test_shorter", "test_gone/test_ask"]
    assert suite.unused(*flags, **outcomes) == expected
    assert suite.unused("--lf", "test_app.py", failed=1) == []
    assert suite.unused("test_app.py::test_cases", passed=1) == []
    assert suite.unused("test_app.py", "--setup-only", skipped=1) == [expected[0], expected[2]]
    assert state_of(suite.root) == everything

    assert suite.unused("--relay-prune", *flags, **outcomes) == expected
    assert len(state_of(suite.root)) == len(everything) - 3
    assert not (suite.root / REMOVED_CASE).exists()
    assert suite.unused(*flags, **outcomes) == []


def test_under_xdist(suite, upstream, monkeypatch):
    suite.write(SUITE + "        test_deselected = pytest.mark.xdist_group('g')(test_deselected)")
    assert suite.unused("-n2", "--dist=loadgroup", "--relay-record", passed=8) == []
    assert suite.unused(passed=8) == []
    monkeypatch.setenv("CHANGED", "1")
    suite.write("def test_new(relay):\n    ask()", "test_new")
    unused = suite.unused("-n2", "--relay-prune", **OUTCOMES | {"passed": 3, "failed": 2})
    assert unused == [REMOVED_CASE, "test_app/test_shorter"]
    assert (upstream.calls, len(files_in(suite.root))) == (9, 7)


def test_every_test_has_its_own_folder_inside_the_root(suite):
    suite.write(r"""
        pytestmark = pytest.mark.relay
        IDS = ["a", "A", "a.", "a ", "../../../x", "/tmp/x", "..\\x", "é", "e\u0301"]
        IDS += ["x" * 300, "x" * 301]

        @pytest.mark.parametrize("name", IDS)
        def test_it(name): ask()
        def test_a(): ask()
        def test_A(): ask()

        class TestOne:
            def test_a(self): ask()

        class TestONE(TestOne): pass
    """)
    suite.write("def test_a(relay):\n    ask()", "test_APP")
    suite.run("--relay-record", passed=16)
    folders = [file.parent.relative_to(suite.root) for file in files_in(suite.root)]
    assert len({str(folder).casefold() for folder in folders}) == 16
    assert {len(folder.parts) for folder in folders} == {2}


def test_tests_that_share_an_id_do_not_share_recordings(suite):
    suite.write("""
        @pytest.mark.parametrize("right", ["c", "b-c"])
        @pytest.mark.parametrize("left", ["a", "a-b"])
        def test_it(relay, left, right):
            ask()
    """)
    result = suite.run("--relay-record", passed=2, errors=2)
    result.stdout.fnmatch_lines(["*would share recordings*"])


NAMES = st.lists(
    st.text() | st.text("aA_-. /\\", max_size=4) | st.sampled_from(["con", "NUL", "com1"]),
    min_size=1,
    max_size=2,
)


@given(NAMES, NAMES)
def test_folder_names_are_portable_and_distinct(one, other):
    name = folder_name(*one)
    assert re.fullmatch(r"\w[\w-]{0,63}", name, re.ASCII) and re.search("[_-]", name)
    assert (name.casefold() == folder_name(*other).casefold()) == (one == other)


def test_folder_names_never_change():
    assert folder_name("test_greeting") == "test_greeting"
    assert (
        folder_name("TestAgent", "test_city[São Paulo]")
        == "TestAgent-test_city-S-o-Paulo-53e76afcf4cf"
    )


@pytest.mark.parametrize("marker", ["'name'", "mode='cache'", "ttl=1"])
def test_a_bad_marker_is_an_error(suite, upstream, marker):
    suite.write(f"@pytest.mark.relay({marker})\ndef test_it():\n    ask()")
    suite.run(errors=1).stdout.re_match_lines([".*(relay marker takes|ttl_seconds)"])
    assert upstream.calls == 0
