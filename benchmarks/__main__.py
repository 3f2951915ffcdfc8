"""Measures relay-async beside NeMo Relay and LiteLLM, and writes a table, JSON and a chart."""

import argparse
import json
import re
import sys
from dataclasses import asdict
from pathlib import Path

from benchmarks import report
from benchmarks.goals import goals
from benchmarks.jobs import LITELLM, NEMO, OURS
from benchmarks.lab import Lab
from benchmarks.rows import rows
from benchmarks.runner import Runner


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("--nemo", type=Path, metavar="PYTHON", help="has nemo-relay and nemo-relay-cli-bin")
    add("--litellm", type=Path, metavar="PYTHON", help="has litellm and redis")
    add("--only", type=re.compile, default="", metavar="PATTERN", help="a regex for rows' names")
    add("--quick", action="store_true", help="one short round in place of five")
    add("--output", type=Path, default=Path(__file__).with_name("results"), metavar="FOLDER")
    arguments = parser.parse_args()

    chosen = [row for row in rows() if arguments.only.search(row.name)]
    if not chosen:
        parser.error(f"no row matches. The rows are: {' '.join(row.name for row in rows())}")
    rounds, seconds = (1, 0.1) if arguments.quick else (5, 0.15)
    with Lab({NEMO: arguments.nemo, LITELLM: arguments.litellm}) as lab:
        facts = report.environment(lab) | {"Rounds": str(rounds)}
        results = Runner(lab, seconds).run(chosen, rounds)
    verdicts = [goal.judge(results) for goal in goals()]
    if arguments.only.pattern:
        verdicts = [verdict for verdict in verdicts if verdict.met is not None]

    text = report.markdown(facts, results, verdicts)
    data = {"environment": facts, **asdict(results), "goals": list(map(asdict, verdicts))}
    print(text)
    arguments.output.mkdir(parents=True, exist_ok=True)
    (arguments.output / "results.md").write_text(text, "utf-8")
    (arguments.output / "results.json").write_text(json.dumps(data, indent=1) + "\n")
    return any(gaps.get(OURS, "").startswith("failed") for gaps in results.gaps.values())


if __name__ == "__main__":
    sys.exit(main())
