"""`BlockingRuntime` at exit, under Ctrl-C and across a fork."""

import os
import subprocess
import sys
import textwrap

import pytest

from tests.resources import ROOT

needs_posix = pytest.mark.skipif(os.name != "posix", reason="needs fork and signals")

PRELUDE = """
import atexit, multiprocessing, os, signal, sys, threading
import httpx2
from relay_async import BlockingRuntime

runtime = BlockingRuntime({{"response_cache": {{"namespace": "test", "backend": {backend!r}}}}})

def post(prompt, **fields):
    client = runtime.wrap(httpx2.Client(verify=False))
    body = {{"model": "m", "messages": [{{"role": "user", "content": prompt}}], "temperature": 0}}
    request = client.build_request("POST", "{url}/v1/chat/completions", json=body | fields)
    return client.send(request, stream=True)

def ask(prompt):
    response = post(prompt)
    response.read()
    return response.json()["choices"][0]["message"]["content"]
"""


@pytest.fixture
def run(upstream, tmp_path):
    """Runs a script, and returns its lines. It must say nothing on stderr."""

    def run(code, backend=None):
        backend = backend or {"kind": "sqlite", "config": {"path": str(tmp_path / "cache.db")}}
        script = tmp_path / "script.py"
        script.write_text(PRELUDE.format(backend=backend, url=upstream.url) + textwrap.dedent(code))
        # From Python 3.12, any fork of a process with threads draws a warning.
        command = [sys.executable, "-W", "ignore:This process:DeprecationWarning", script]
        done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=60)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout.splitlines()

    return run


def test_writes_are_flushed_at_exit_even_with_streams_left_open(run, upstream):
    code = """
        print(ask("buffered"))
        to_the_end = post("streamed", stream=True).iter_lines()
        while next(to_the_end) != "data: [DONE]":
            pass
        to_the_end.close()
        unread = post("unread", stream=True)
        print(runtime.stats.hits)
    """
    assert run(code) == ["answer 1", "0"]
    assert run(code) == ["answer 1", "2"]


def test_calls_from_late_threads_and_exit_handlers(run):
    code = """
        atexit.register(lambda: print(ask("handler")))
        def late():
            threading.main_thread().join()
            print(ask("thread"))
        threading.Thread(target=late).start()
    """
    assert run(code) == run(code) == ["answer 1", "answer 2"]


@needs_posix
def test_ctrl_c_while_waiting_for_another_threads_call(run):
    code = """
        from relay_async import LLMRequest
        request = LLMRequest({}, {"model": "m", "prompt": "Hi", "temperature": 0})
        started, release = threading.Event(), threading.Event()
        def slow(request):
            started.set()
            release.wait()
            return {"text": "slow"}
        leader = threading.Thread(target=runtime.execute, args=("p", request, slow))
        leader.start()
        started.wait()
        main = threading.get_ident()
        interrupt = lambda *_: signal.pthread_kill(main, signal.SIGINT)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        remove = runtime.middleware.add_guardrail(interrupt, on="llm")
        try:
            runtime.execute("p", request, print)
        except KeyboardInterrupt:
            print("interrupted")
        remove()
        release.set()
        leader.join()
        print(runtime.execute("p", request, print)["text"])
    """
    assert run(code) == ["interrupted", "slow"]


FORK = """
    print(ask("parent"), flush=True)
    runtime.flush()
    left_open = post("open", stream=True)
    if (child := os.fork()) == 0:
        print(ask("parent"), ask("child"), runtime.stats.store_errors, sep=",")
        sys.exit()
    assert os.waitpid(child, 0)[1] == 0
    assert b"[DONE]" in left_open.read()
    print(ask("child"), runtime.stats.store_errors, sep=",")
"""


@needs_posix
def test_parent_and_forked_child_share_a_store(run):
    assert run(FORK) == ["answer 1", "answer 1,answer 3,0", "answer 3,0"]


@needs_posix
def test_a_forked_child_has_a_copy_of_the_memory(run):
    assert run(FORK, {"kind": "in_memory"}) == ["answer 1", "answer 1,answer 3,0", "answer 4,0"]


@needs_posix
@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_multiprocessing_workers_flush_their_writes(run, method):
    code = f"""
        ask("on import")
        if __name__ == "__main__":
            pool = multiprocessing.get_context("{method}").Pool(2)
            answers = pool.map(ask, "abcd")
            pool.close()
            pool.join()
            print(answers == [ask(prompt) for prompt in "abcd"], runtime.stats.hits)
    """
    assert run(code) == ["True 4"]
