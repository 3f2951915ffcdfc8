"""What it costs to start: each sample is a new process."""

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


def _imports(lab: Lab, contender: str, statement: str) -> Samples:
    command = lab.python(contender), "-c", _STOPWATCH.format(statement)
    starts = 1 if contender == LITELLM else _STARTS  # Its import takes seconds.
    return {"": [float(lab.output(*command)) * 1e6 for _ in range(starts)]}
