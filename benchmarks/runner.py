"""Runs the rows in rounds, each contender in turn, so that a drifting machine slows all alike."""

import json
import subprocess
import sys
import traceback
from collections import defaultdict
from dataclasses import asdict, replace
from itertools import count
from typing import Any

from benchmarks import gateways, scenarios, startup
from benchmarks.figures import Figure, Results
from benchmarks.jobs import LITELLM, NEMO, OURS, Job, Missing, Samples, Unverified, describe, verify
from benchmarks.lab import Lab
from benchmarks.rows import Row

_MODULES = {OURS: "ours", NEMO: "nemo", LITELLM: "litellm"}
_SERIALS_PER_JOB = 20_000
_OUTSIDE_WORKERS = {
    "import_package": startup.import_package,
    "import_runtime": startup.import_runtime,
    "run_command": startup.run_command,
    "gateway": gateways.hits,
    "outage": scenarios.outage,
    "replay": scenarios.replay,
}


class Runner:
    def __init__(self, lab: Lab, seconds: float) -> None:
        self._lab = lab
        self._seconds = seconds
        self._workers: dict[tuple[str, str], Any] = {}
        self._numbers = count()

    def run(self, rows: list[Row], rounds: int) -> Results:
        results = Results()
        samples: dict[tuple[str, str], list[list[float]]] = defaultdict(list)
        for number in range(rounds):
            print(f"Round {number + 1} of {rounds}", file=sys.stderr)
            for row in rows:
                shift = number % len(row.contenders)
                for contender in row.contenders[shift:] + row.contenders[:shift]:
                    for metric, values in self._attempt(row, contender, results).items():
                        samples[f"{row.name}/{metric}".rstrip("/"), contender].append(values)
        for (name, contender), by_round in samples.items():
            if not results.gap(name, contender):  # A failure in one round voids the others.
                results.figures.setdefault(name, {})[contender] = Figure.of(by_round)
        return results

    def _attempt(self, row: Row, contender: str, results: Results) -> Samples:
        if contender in results.gaps.get(row.name, ()):
            return {}
        try:
            return self._measure(row, contender)
        except Missing as error:
            gap = f"missing: {error}"
        except Exception as error:
            traceback.print_exc(limit=-3)
            gap = f"failed: {describe(error)}"
        results.gaps.setdefault(row.name, {})[contender] = gap
        return {}

    def _measure(self, row: Row, contender: str) -> Samples:
        lab, number = self._lab, next(self._numbers)
        lab.python(contender)
        config = lab.config(row, f"job-{number}")
        workload, serial = lab.workload(row), number * _SERIALS_PER_JOB
        job = Job(row.measure, row.interface, config, workload, self._seconds, serial, row.variant)
        if measure := _OUTSIDE_WORKERS.get(row.measure):
            return measure(lab, contender, job)
        if row.measure == "unseen":
            self._ask(contender, "writer", replace(job, measure="fill"))
        return self._ask(contender, "sdks" if row.interface.startswith("sdk-") else "timer", job)

    def _ask(self, contender: str, role: str, job: Job) -> Samples:
        worker = self._workers.get((contender, role))
        if worker is None:
            module = role if role == "sdks" else _MODULES[contender]
            command = [self._lab.python(contender), "-m", "benchmarks.worker", module]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            worker = self._workers[contender, role] = self._lab.spawn(command, self._lab, **pipes)
        print(json.dumps(asdict(job)), file=worker.stdin, flush=True)
        if not (line := worker.stdout.readline()):
            del self._workers[contender, role]
            raise Unverified(f"it exited with {worker.wait()}")
        reply = json.loads(line)
        verify("samples" in reply, reply.get("error", ""))
        samples: Samples = reply["samples"]
        return samples
