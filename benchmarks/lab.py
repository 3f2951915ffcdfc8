"""What a run stands on: a scratch folder, the contenders' processes, a provider and Redis."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import Any

from benchmarks import workloads
from benchmarks.jobs import OURS, ROOT, Json, Missing, Unverified
from benchmarks.rows import Row
from tests.redis_servers import RedisServer
from tests.upstream import Upstream


def program(name: str, folder: Path | None = None) -> str:
    if found := shutil.which(name, path=folder):
        return found
    raise Missing(name)


class Lab(ExitStack):
    """Leaving it ends every process that it started."""

    def __init__(self, peers: dict[str, Path | None]) -> None:
        super().__init__()
        self._pythons = {OURS: Path(sys.executable), **peers}
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        self.upstream: Any = self.enter_context(Upstream())
        # None of the user's keys, proxies or settings reaches a contender. So LiteLLM's telemetry,
        # which takes a variable to turn on, is off, and every base URL is on loopback.
        self._environment = {
            **self.upstream.environment(),
            "PATH": os.environ["PATH"],
            "HOME": str(self.folder),
            "LITELLM_LOCAL_MODEL_COST_MAP": "True",
            "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
        }

    def python(self, contender: str) -> Path:
        python = self._pythons[contender]
        if python is None or not python.exists():
            raise Missing(contender)
        return python.absolute()

    def spawn(self, command: Sequence[object], owner: ExitStack, **streams: Any) -> Any:
        """Starts a process, which ends when `owner` does."""
        arguments = list(map(str, command))
        process = subprocess.Popen(arguments, cwd=ROOT, env=self._environment, text=True, **streams)
        owner.enter_context(process)
        owner.callback(process.kill)
        return process

    def output(self, *command: object) -> str:
        with ExitStack() as owner:
            process = self.spawn(command, owner, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
            output, errors = process.communicate(timeout=120)
        if process.returncode:
            print(errors, file=sys.stderr)
            raise Unverified(f"it exited with {process.returncode}")
        return str(output)

    @cached_property
    def redis(self) -> RedisServer:
        program("redis-server")
        return self.enter_context(RedisServer())

    def workload(self, row: Row) -> str:
        """The path of the row's cases."""
        sampled = row.measure == "bypass"
        path = self.folder / f"{row.size}-{row.surface}-{row.streamed}-{sampled}.json"
        if not path.exists():
            cases = workloads.cases(row.size, row.surface, streamed=row.streamed, sampled=sampled)
            path.write_text(json.dumps([asdict(case) for case in cases]))
        return str(path)

    def config(self, row: Row, namespace: str) -> Json:
        if row.interface == "marking":
            return {"prompt_cache": {"key": namespace}}
        options = {}
        if row.backend == "redis":
            options["url"] = self.redis.url
        elif row.backend != "in_memory":
            options["path"] = str(self.folder / row.backend)
        section = {"namespace": namespace, "backend": {"kind": row.backend, "config": options}}
        if row.size == "tool":
            reads = {"members": ["search"], "cacheable": True}
            section["tools"] = {"enabled": True, "classes": {"reads": reads}}
        return {"response_cache": section | {"cache_nondeterministic": row.size == "recordings"}}
