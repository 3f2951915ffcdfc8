"""Each gateway under wrk: one request over and over, and every answer compared."""

import json
import socket
import subprocess
import time
from contextlib import ExitStack
from math import ceil
from pathlib import Path
from typing import Any

import httpx2
from aiohttp import web

from benchmarks.jobs import OURS, Job, Samples, fresh, templates, verify
from benchmarks.lab import Lab, program
from tests.redis_servers import HOST, free_port, wait_until

_CONNECTIONS = 32
_WARM_UPS = 50
_HEADERS = {"content-type": "application/json", "authorization": "Bearer stand-in"}
_PLUGINS = """\
version = 1

[[components]]
kind = "adaptive"
enabled = true

[components.config]
version = 1

[components.config.response_cache]
namespace = "gateway"
"""


def hits(lab: Lab, contender: str, job: Job) -> Samples:
    wrk = program("wrk")
    case = fresh(templates(job.workload)[0], job.first_serial)
    folder = lab.folder / f"gateway-{job.first_serial}"
    folder.mkdir()

    async def answer(request: web.Request) -> web.Response:
        return web.json_response(case.answer)

    lab.upstream.handler = answer
    calls = lab.upstream.calls
    with ExitStack() as owner, httpx2.Client(headers=_HEADERS, trust_env=False) as client:
        url = _start(lab, contender, folder, owner)
        request = json.dumps(case.body).encode()
        client.post(url, content=request)
        time.sleep(0.05)  # A peer may still be writing.
        for _ in range(_WARM_UPS):
            hit = client.post(url, content=request)
        verify(hit.is_success and hit.json() == case.answer, "a wrong answer")
        (folder / "request").write_bytes(request)
        (folder / "answer").write_bytes(hit.content)
        load = ["-t1", f"-c{_CONNECTIONS}", f"-d{ceil(10 * job.seconds)}s"]
        load += [f"-H{name}: {value}" for name, value in _HEADERS.items()]
        output = lab.output(wrk, *load, "-s", Path(__file__).with_name("wrk.lua"), url, folder)
    found = json.loads(output.splitlines()[-1])
    verify(found["right"] == found["answers"] > 0 and not found["errors"], "wrong or lost answers")
    verify(lab.upstream.calls == calls + 1, f"{lab.upstream.calls - calls} provider calls, not 1")
    return {"per-second": [found["answers"] / found["seconds"]], "latency": found["percentiles"]}


def _start(lab: Lab, contender: str, folder: Path, owner: ExitStack) -> str:
    """Returns its URL for Chat. Every upstream that it knows is replaced by the lab's."""
    python, port, upstream = lab.python(contender), free_port(), lab.upstream.url
    (folder / "plugins.toml").write_text(_PLUGINS)
    command: list[Any]
    if contender == OURS:
        prefix = "/openai"
        command = [python, "-m", "relay_async", "serve", "--config", folder / "plugins.toml"]
        command += ["--port", port]
        for name in ("openai", "anthropic", "gemini"):
            command += ["--upstream", f"{name}={upstream}"]
    else:
        prefix = ""
        (folder / "config.toml").touch()
        command = [program("nemo-relay", python.parent), "--config", folder / "config.toml"]
        command += ["--bind", f"{HOST}:{port}", "--log-level", "error"]
        for name in ("openai", "anthropic", "chatgpt-codex"):
            command += [f"--{name}-base-url", upstream]
    process = lab.spawn(command, owner, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)

    def is_listening() -> bool:
        verify(process.poll() is None, "the gateway did not start")
        with socket.socket() as probe:
            return probe.connect_ex((HOST, port)) == 0

    wait_until(is_listening, "the gateway")
    return f"http://{HOST}:{port}{prefix}/v1/chat/completions"
