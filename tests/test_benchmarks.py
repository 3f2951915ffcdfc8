"""The benchmark and the soak still run. Their times are not looked at."""

import json
import subprocess
import sys

from benchmarks.soak import soak
from tests.redis_servers import RedisServer
from tests.resources import ROOT


def test_a_missing_peer_is_reported_as_missing(tmp_path):
    rows = "^(hit/memory|stream/gemini|miss/memory|wrapped/sync/chat)/small|tool/execute"
    command = [sys.executable, "-m", "benchmarks", "--quick", "--only", rows, "--output", tmp_path]
    subprocess.run(command, cwd=ROOT, check=True, capture_output=True, timeout=300)
    results = json.loads((tmp_path / "results.json").read_text())
    assert list(results["figures"]["hit/memory/small"]) == ["relay-async"]
    assert results["gaps"]["tool/execute"] == {"NeMo Relay": "missing: NeMo Relay"}


async def test_a_short_soak():
    with RedisServer() as redis:
        findings = await soak(redis, calls=5000, seed=1)
    counts = findings.counts
    assert not (counts["wrong answers"] or counts["failed calls"])
    assert not (counts["leaked tasks"] or counts["leaked flights"])
    assert counts["hits"] and counts["cancelled"] and counts["abandoned"]
