"""Measures relay-async beside NeMo Relay and LiteLLM, and writes a table, JSON and a chart."""

import argparse
import json
import re
import sys
from dataclasses import asdict
from importlib.util import find_spec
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
    add("--output", type=Path, metavar="FOLDER", help="benchmarks/results, or trial if partial")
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
    is_partial = arguments.quick or arguments.only.pattern
    folder = arguments.output or Path(__file__).with_name("trial" if is_partial else "results")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "results.md").write_text(text, "utf-8")
    (folder / "results.json").write_text(json.dumps(data, indent=1) + "\n")
    if find_spec("matplotlib"):
        from benchmarks import chart

        chart.draw(results, facts["Machine"], folder / "chart.png")
    else:
        print("The chart needs matplotlib: pip install matplotlib", file=sys.stderr)
    print(f"Written to {folder}", file=sys.stderr)
    return any(gaps.get(OURS, "").startswith("failed") for gaps in results.gaps.values())


if __name__ == "__main__":
    sys.exit(main())
