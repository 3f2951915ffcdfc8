"""What the runner and its workers share.

Workers run in the peers' own environments, so this module, `measures` and `worker` use only the
standard library.
"""

import json
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parent.parent
OURS, NEMO, LITELLM = "relay-async", "NeMo Relay", "LiteLLM"

SERIAL = "@serial@"
"""Stands in a workload's texts for the number that makes each request and answer its own."""

Json = dict[str, Any]
Samples = dict[str, list[float]]
"""By metric. The unit is µs, unless the metric's name is that of another."""


class Missing(Exception):
    """A peer, a program or a file that a row needs is not here."""


class Unverified(Exception):
    """A call was not the hit or the miss that it was timed as, or its answer was wrong."""


def verify(condition: object, failure: str) -> None:
    if not condition:
        raise Unverified(failure)


def describe(error: Exception) -> str:
    """For the report. Others' messages may hold this machine's paths, so they are left out."""
    return str(error) if isinstance(error, Missing | Unverified) else type(error).__name__


@dataclass(frozen=True)
class Job:
    """One contender's turn at one row."""

    measure: str
    interface: str
    config: Json
    """An adaptive config, which NeMo Relay reads as we do."""
    workload: str
    """The path of a JSON list of cases."""
    seconds: float
    first_serial: int
    variant: str


@dataclass(frozen=True)
class Case:
    """A request, and what the provider says to it."""

    surface: str
    provider: str
    body: Json
    answer: Json
    chunks: list[Json]
    text: str
    url: str | None = None


@cache
def templates(workload: str) -> list[str]:
    return [json.dumps(case) for case in json.loads(Path(workload).read_bytes())]


def fresh(template: str, serial: int) -> Case:
    """A case that shares no object with any other, so no hash or encoding is already cached."""
    return Case(**json.loads(template.replace(SERIAL, f"{serial:08}")))
