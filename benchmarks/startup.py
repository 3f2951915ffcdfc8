"""What it costs to start: each sample is a new process."""

from time import time

from benchmarks.jobs import LITELLM, NEMO, OURS, Job, Samples
from benchmarks.lab import Lab

_PACKAGES = {OURS: "relay_async", NEMO: "nemo_relay", LITELLM: "litellm"}
_RUNTIMES = {OURS: "relay_async", NEMO: "nemo_relay.adaptive"}
_STOPWATCH = "from time import perf_counter as now; start = now(); {}; print(now() - start)"
_STARTS = 3


def import_package(lab: Lab, contender: str, job: Job) -> Samples:
    return _imports(lab, contender, f"import {_PACKAGES[contender]}")


def import_runtime(lab: Lab, contender: str, job: Job) -> Samples:
    """A package that loads its parts on first use has only put their cost off until here."""
    return _imports(lab, contender, f"from {_RUNTIMES[contender]} import AdaptiveRuntime")


def run_command(lab: Lab, contender: str, job: Job) -> Samples:
    """What `relay-async run` adds before a program's first line, and to its whole run."""
    python = lab.python(contender)
    program = python, "-c", "import time; print(time.time())"

    def clock(*command: object) -> tuple[float, float]:
        start = time()
        return float(lab.output(*command)) - start, time() - start

    samples: Samples = {"start-up": [], "whole": []}
    for _ in range(_STARTS):
        managed, alone = clock(python, "-m", "relay_async", "run", "--", *program), clock(*program)
        for values, longer, shorter in zip(samples.values(), managed, alone, strict=True):
            values.append((longer - shorter) * 1e6)
    return samples


def _imports(lab: Lab, contender: str, statement: str) -> Samples:
    command = lab.python(contender), "-c", _STOPWATCH.format(statement)
    starts = 1 if contender == LITELLM else _STARTS  # Its import takes seconds.
    return {"": [float(lab.output(*command)) * 1e6 for _ in range(starts)]}
