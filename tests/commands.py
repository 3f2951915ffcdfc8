"""Runs `relay-async` as a user does. Every built-in upstream is replaced by one on loopback."""

import re
import subprocess
import sys
import textwrap
from contextlib import contextmanager

COMMAND = [sys.executable, "-m", "relay_async"]


def relay(*arguments, **options):
    command = [*COMMAND, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, **options)


def upstream_options(url):
    return [f"--upstream={name}={url}" for name in ("openai", "anthropic", "gemini")]


@contextmanager
def served(upstream, *arguments):
    """A `serve` process, with its `url`. Its stderr is left to be read."""
    command = [*COMMAND, "serve", "--port=0", *upstream_options(upstream.url), *map(str, arguments)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            line = process.stderr.readline()
            found = re.search(r"listening on (\S+)", line)
            assert found, line
            process.url = found[1]
            yield process
        finally:
            process.kill()


def plugins_file(folder, section):
    """A file whose `response_cache` table has these lines."""
    path = folder / "plugins.toml"
    head = 'version = 1\n[[components]]\nkind = "adaptive"\n[components.config.response_cache]\n'
    path.write_text(f"{head}{section}\n")
    return path


def python(source, *arguments):
    """The end of a `run` command line."""
    return "--", sys.executable, "-c", textwrap.dedent(source), *arguments


def asking(*prompts):
    """A program that asks Chat each prompt, prints the answers, and swallows errors."""
    source = """
        import json, os, sys, urllib.request
        for prompt in sys.argv[1:]:
            messages = [{"role": "system", "content": prompt}, {"role": "user", "content": "Hello"}]
            body = json.dumps({"model": "gpt-4o", "temperature": 0, "messages": messages}).encode()
            url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
            try:
                answer = json.load(urllib.request.urlopen(url, body))
                print(answer["choices"][0]["message"]["content"])
            except OSError:
                pass
    """
    return python(source, *prompts)


def refusal(done):
    """The one line with which a command gave up."""
    [line] = done.stderr.splitlines()
    assert done.returncode != 0 and line.startswith("relay-async: error: ")
    return line
