"""Runs Python source as a program of its own."""

import subprocess
import sys
import textwrap

from tests.resources import ROOT


def run_script(source, *args, python_options=("-W", "error")):
    """The program's output. It must succeed, with nothing on stderr."""
    done = subprocess.run(
        [sys.executable, *python_options, "-c", textwrap.dedent(source), *map(str, args)],
        cwd=ROOT,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.strip()
