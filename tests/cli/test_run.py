"""`relay-async run`. Its record and replay options are tested in `tests/recording`."""

import os
import re
import signal
import subprocess
import sys
from functools import partial

import pytest

from tests.commands import COMMAND, asking, plugins_file, python, refusal, relay
from tests.runtime.test_real_model import URL, needs_model
from tests.upstream import Upstream

run = partial(relay, "run")
needs_posix = pytest.mark.skipif(os.name != "posix", reason="needs signals and a terminal")

SAMPLE_FIVE_TIMES = """
    from openai import OpenAI
    for _ in range(5):
        messages = [{"role": "user", "content": "A name, please"}]
        answer = OpenAI().chat.completions.create(model="gpt-4o", messages=messages)
        print(answer.choices[0].message.content)
"""
STREAM_FROM_EACH = """
    import sys
    from anthropic import Anthropic
    from openai import OpenAI
    ask = {"model": sys.argv[1]}
    messages = [{"role": "user", "content": "What is the capital of France?"}]
    with OpenAI().chat.completions.stream(**ask, messages=messages, max_tokens=30) as stream:
        print(repr("".join(event.delta for event in stream if event.type == "content.delta")))
    events = OpenAI().responses.create(**ask, input=messages, store=False, stream=True)
    print(repr("".join(e.delta for e in events if e.type == "response.output_text.delta")))
    with Anthropic().messages.stream(**ask, messages=messages, max_tokens=30) as stream:
        print(repr(stream.get_final_text()))
"""
ASK_GEMINI = """
    from google import genai
    with genai.Client() as client:
        print(client.models.generate_content(model="gemini-2.5-flash", contents="Hi").text)
"""
AWAIT_SIGNAL = """
    import signal, sys, time
    seen = []
    signal.signal(int(sys.argv[1]), lambda *_: seen.append(1))
    print("ready", sys.stdin.isatty(), flush=True)
    while not seen:
        time.sleep(0.01)
    time.sleep(0.3)
    sys.exit(40 + len(seen))
"""


def test_five_samples_differ_and_come_again_for_free(upstream, tmp_path):
    first, second = (run(*python(SAMPLE_FIVE_TIMES)) for _ in range(2))
    assert first.stdout.splitlines() == [f"answer {n}" for n in range(1, 6)]
    assert (second.stdout, upstream.calls) == (first.stdout, 5)
    assert "0 hits, 5 misses, 0 bypasses" in first.stderr
    assert re.search(
        r"5 hits, 0 misses, 0 bypasses; saved 6,000 tokens and \$0\.0\d+", second.stderr
    )
    assert os.listdir(tmp_path) == []


def test_all_three_sdks_are_pointed_at_it(upstream):
    for program in python(STREAM_FROM_EACH, "any"), python(ASK_GEMINI):
        first, second = run(*program), run(*program)
        assert "answer" in first.stdout and second.stdout == first.stdout
    assert upstream.calls == 4
    assert upstream.seen[0].path == "/v1/chat/completions"


@needs_model
def test_on_a_real_model(monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", f"{URL}/v1")
    monkeypatch.setenv("ANTHROPIC_BASE_URL", URL)
    first, second = (run(*python(STREAM_FROM_EACH, "smollm2")) for _ in range(2))
    assert (first.returncode, second.stdout) == (0, first.stdout), first.stderr
    assert "''" not in first.stdout and "3 hits, 0 misses" in second.stderr


def test_each_folder_has_its_own_answers(tmp_path):
    (tmp_path / "other").mkdir()
    answers = [run(*asking("Hi"), cwd=folder).stdout for folder in (".", "other", ".")]
    assert answers == ["answer 1\n", "answer 2\n", "answer 1\n"]


def test_an_upstream_option_wins_over_the_variable(upstream):
    with Upstream() as other:
        run(f"--upstream=openai={other.url}", *asking("Hi"))
    assert (upstream.calls, other.calls) == (0, 1)


def test_the_summary_says_what_to_change(tmp_path):
    config = plugins_file(tmp_path, "cache_nondeterministic = false")
    done = run("--config", config, *python(SAMPLE_FIVE_TIMES))
    assert re.search(
        "5 bypassed +nondeterministic_temperature .*cache_nondeterministic", done.stderr
    )
    assert "no LLM call came through" in run(*python("")).stderr
    assert run("--quiet", *asking("Hi")).stderr == ""


def test_input_output_arguments_and_the_exit_code_pass():
    source = "import sys; print(sys.argv[1:], input()); sys.exit(7)"
    done = run(*python(source, "--help", "$HOME"), input="typed\n")
    assert (done.returncode, done.stdout) == (7, "['--help', '$HOME'] typed\n")


@needs_posix
def test_death_by_a_signal_has_the_shells_code():
    assert run(*python("import os; os.kill(os.getpid(), 9)")).returncode == 128 + 9


@needs_posix
@pytest.mark.parametrize("name", ["SIGTERM", "SIGINT", "SIGHUP"])
def test_a_signal_is_passed_on_once(name):
    number = getattr(signal, name)
    command = [*COMMAND, "run", "--quiet", *python(AWAIT_SIGNAL, str(number.value))]
    with subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True) as process:
        process.stdout.readline()
        process.send_signal(number)
        assert process.wait(30) == 41


@needs_posix
def test_the_command_has_the_terminal_and_gets_one_ctrl_c():
    ours, theirs = os.openpty()
    take_terminal = "import os, sys; os.login_tty(0); os.execv(sys.argv[1], sys.argv[1:])"
    command = [sys.executable, "-c", take_terminal, *COMMAND, "run", *python(AWAIT_SIGNAL, "2")]
    with subprocess.Popen(command, stdin=theirs) as process, open(ours, "r+b", 0) as terminal:
        os.close(theirs)
        assert terminal.readline().split() == [b"ready", b"True"]
        terminal.write(b"\x03")
        assert process.wait(30) == 41


def test_a_missing_command_is_named():
    done = run("--", "no-such-program")
    assert done.returncode == 127 and "no-such-program" in refusal(done)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--prune"], "--record DIR"),
        (["--record=a", "--replay=a"], "not both"),
        (["--upstream=local"], "NAME=URL"),
        (["--upstream=local=localhost:1"], "http://"),
        (["--upstream=local=http://user:secret@localhost:1"], "no credential"),
    ],
)
def test_bad_options_name_the_fix(options, words):
    line = refusal(run(*options, *python("print('ran')")))
    assert words in line and "secret" not in line


def test_a_base_url_in_dotenv_is_not_silently_overridden(tmp_path, monkeypatch, upstream):
    monkeypatch.delenv("OPENAI_BASE_URL")
    (tmp_path / ".env").write_text(f'export OPENAI_BASE_URL="{upstream.url}"\r\n')
    assert ".env sets OPENAI_BASE_URL" in refusal(run(*python("")))
