"""A whole program, recorded once and replayed: in process, and under `relay-async run`."""

import os
import socket
import sys
from contextlib import contextmanager
from functools import partial
from urllib.parse import urlsplit

import openai
import pytest

from relay_async import BlockingRuntime
from tests.commands import asking, python, relay
from tests.http.support import replying
from tests.recording import agent
from tests.recording.support import KEY, ToolUsingModel, files_in, settings, state_of, text_in

QUESTION = "What is the weather like in Lisbon at this time of year?"
CALLS = 11
KEY_VARIABLES = ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GEMINI_API_KEY")

run = partial(relay, "run")


@pytest.fixture
def upstream(upstream, monkeypatch):
    upstream.handler = ToolUsingModel()
    upstream.export(monkeypatch)
    for name in KEY_VARIABLES:
        monkeypatch.setenv(name, KEY)
    return upstream


@contextmanager
def no_connections(upstream):
    """Stops the upstream, and listens in its place."""
    upstream.stop()
    with socket.create_server(("127.0.0.1", urlsplit(upstream.url).port)) as listener:
        yield
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


def converse(folder, mode, question=QUESTION):
    with BlockingRuntime(settings(folder, mode)) as runtime:
        return list(agent.converse(question, runtime.wrap))


def test_wrapped_clients(upstream, tmp_path, monkeypatch, capsys):
    live = converse(tmp_path, "record")
    recorded = state_of(tmp_path)
    assert len(set(live)) == len(recorded) == upstream.calls == CALLS
    assert KEY not in text_in(tmp_path)

    assert converse(tmp_path, "record") == live
    assert upstream.calls == CALLS

    for name in KEY_VARIABLES:
        monkeypatch.setenv(name, "dummy")
    with no_connections(upstream):
        assert converse(tmp_path, "replay") == live
        with pytest.raises(openai.APIStatusError) as miss:
            converse(tmp_path, "replay", QUESTION.replace("Lisbon", "Porto"))
    told = capsys.readouterr().err
    assert told.count("relay-async: miss") == 1, "the SDK must not retry"
    for message in told, miss.value.message:
        assert "at messages[1].content" in message
        assert "Lisbon" in message and "Porto" in message
    assert state_of(tmp_path) == recorded


def test_an_unchanged_program_under_run(upstream, tmp_path, monkeypatch):
    program = "--", sys.executable, agent.__file__
    live = run("--record", tmp_path, *program, QUESTION)
    assert live.returncode == 0, live.stderr
    recorded = state_of(tmp_path)
    assert len(recorded) == upstream.calls == CALLS
    assert KEY not in text_in(tmp_path)

    assert run("--record", tmp_path, *program, QUESTION).stdout == live.stdout
    assert upstream.calls == CALLS

    with no_connections(upstream):
        assert converse_as_run_does(tmp_path) == live.stdout.splitlines()
        for name in KEY_VARIABLES:
            monkeypatch.delenv(name)
        replayed = run("--replay", tmp_path, "--prune", *program, QUESTION)
    assert (replayed.returncode, replayed.stdout) == (0, live.stdout), replayed.stderr
    assert state_of(tmp_path) == recorded


def converse_as_run_does(folder):
    with BlockingRuntime(settings(folder, "replay", namespace="recordings")) as runtime:
        return list(agent.converse(QUESTION, runtime.wrap))


def test_run_fails_after_a_swallowed_miss_and_prunes_only_after_a_success(upstream, tmp_path):
    assert run("--record", tmp_path, *asking("Answer in French.", "Be rude.")).returncode == 0
    (tmp_path / "notes.json").write_text("{}")

    missed = run("--replay", tmp_path, "--prune", *asking("Answer in Welsh."))
    assert missed.returncode != 0
    assert "at messages[0].content" in missed.stderr
    assert '- recorded: "Answer in French."' in missed.stderr
    assert '+ now:      "Answer in Welsh."' in missed.stderr
    assert len(files_in(tmp_path)) == 3

    assert run("--replay", tmp_path, "--prune", *asking("Answer in French.")).returncode == 0
    assert len(files_in(tmp_path)) == 2
    assert "French" in text_in(tmp_path) and "notes.json" in text_in(tmp_path)
    assert upstream.calls == 2


@pytest.mark.parametrize("flag", ["--replay", "--record"])
def test_run_names_a_recording_with_a_merge_conflict(upstream, tmp_path, flag):
    run("--record", tmp_path, *asking("Hi"))
    [file] = files_in(tmp_path)
    file.write_text(f"<<<<<<< HEAD\n{file.read_text()}=======\n>>>>>>> theirs\n")
    done = run(flag, tmp_path, *asking("Hi"))
    assert done.returncode != 0
    assert f"{file} has merge-conflict markers" in done.stderr
    assert upstream.calls == 1


def test_run_explains_a_timestamp_in_the_system_prompt(upstream, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    done = run("--explain", *asking("It is 09:00:01.", "It is 09:00:02."))
    assert done.returncode == 0
    assert "differs from the nearest stored request at messages[0].content" in done.stderr
    assert "09:00" not in done.stderr
    assert os.listdir(tmp_path) == []


def test_run_prunes_nothing_after_a_call_that_left_no_recording(upstream, tmp_path):
    run("--record", tmp_path, *asking("One"))
    upstream.handler = replying({"error": {}}, 429)
    for program in asking("Changed"), asking():
        assert "nothing was pruned" in run("--record", tmp_path, "--prune", *program).stderr
    assert len(files_in(tmp_path)) == 1


def test_a_replayed_program_never_has_the_real_key(upstream, tmp_path):
    done = run("--replay", tmp_path, *python("import os; print(os.environ)"))
    assert "OPENAI_API_KEY" in done.stdout and KEY not in done.stdout
