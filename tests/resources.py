"""Things from outside the repository: skipped on a user's machine, required in CI."""

import gc
import gzip
import json
import os
import shutil
from functools import cache
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
SHARED = ROOT.parent / "shared"


def unavailable(reason):
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


def shared_file(name):
    path = SHARED / name
    if not path.exists():
        unavailable(f"needs ../shared/{name}")
    return path


def program(name):
    return shutil.which(name) or unavailable(f"needs {name} on PATH")


@cache
def recordings():
    """Every recorded exchange. The list is shared between tests: copy before changing one."""
    with gzip.open(shared_file("recordings/recordings.jsonl.gz"), "rt") as lines:
        loaded = [json.loads(line) for line in lines]
    gc.freeze()  # Or each later `gc.collect()` would walk them all.
    return loaded
