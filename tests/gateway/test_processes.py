"""`relay-async serve` as a process: workers, signals, load, and a client in another language."""

import asyncio
import json
import os
import re
import subprocess
from pathlib import Path
from shutil import copy

import aiohttp
import httpx2
import psutil
import pytest
from aiohttp import web

from tests.commands import plugins_file, served
from tests.http.support import KEY, NO_CERTIFICATES, SSE, Held, status, text_in
from tests.providers import CHAT, PATHS, body, chunks_with
from tests.redis_servers import RedisServer, wait_until
from tests.resources import program, unavailable
from tests.upstream import events

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs signals")

STREAMS = 1000
BURSTS = 4
# With the real home folder, which has the user's npm settings.
NPM_ENVIRONMENT = dict(os.environ)


def client_of(gateway):
    """Each request has a connection of its own, and so may reach any worker."""
    headers = {"connection": "close", "authorization": f"Bearer {KEY}"}
    return httpx2.Client(base_url=gateway.url, headers=headers, verify=NO_CERTIFICATES, timeout=60)


def post(gateway, **fields):
    with client_of(gateway) as client:
        return client.post(f"/openai{PATHS[CHAT]}", json=body(**fields))


def metric(gateway, name):
    with client_of(gateway) as client:
        page = client.get("/metrics").text
    return sum(map(float, re.findall(rf"^relay_async_{name}\S* (\S+)$", page, re.M)))


def workers_of(gateway):
    children = psutil.Process(gateway.pid).children()
    return [each for each in children if "spawn_main" in str(each.as_dict(["cmdline"]))]


@pytest.fixture
def on_sqlite(tmp_path):
    backend = f'backend = {{ kind = "sqlite", config = {{ path = "{tmp_path}/cache.db" }} }}'
    return "--config", plugins_file(tmp_path, f'namespace = "test"\n{backend}')


@pytest.mark.parametrize("workers", [1, 2])
def test_sigterm_finishes_streams_and_writes(upstream, on_sqlite, workers):
    upstream.handler = held = Held()
    with (
        served(upstream, *on_sqlite, "--workers", workers) as gateway,
        client_of(gateway) as client,
    ):
        assert client.get("/healthz").json() == {"status": "ok"}
        with client.stream("POST", f"/openai{PATHS[CHAT]}", json=body(stream=True)) as response:
            gateway.terminate()
            wait_until(lambda: not accepts(client), "the gateway to stop accepting")
            held.release.set()
            assert response.read() == b"".join(held.pieces)
        assert gateway.wait(30) == 0
        log = gateway.stderr.read()
    assert KEY not in log and "Traceback" not in log
    with served(upstream, *on_sqlite) as gateway:
        assert text_in(post(gateway, stream=True)) == "a held answer"
    assert upstream.calls == 1


def accepts(client):
    try:
        return client.get("/healthz", timeout=1).is_success
    except httpx2.TransportError:
        return False


def test_metrics_add_up_across_workers_and_outlive_one(upstream):
    with served(upstream, "--workers", 2) as gateway:
        first, second = workers_of(gateway)
        for idle in (first, second):
            idle.suspend()
            try:
                assert [status(post(gateway)) for _ in range(3)] == ["fwd=miss", "hit", "hit"]
            finally:
                idle.resume()
        assert (metric(gateway, "hits"), metric(gateway, "misses")) == (4, 2)
        assert metric(gateway, "saved_tokens") == 4 * 1200

        first.kill()
        wait_until(lambda: len({*workers_of(gateway)} - {first}) == 2, "a new worker")
        assert metric(gateway, "hits") == 4
        survivors = workers_of(gateway)
    assert psutil.wait_procs(survivors, 30)[1] == [], "no worker outlives its supervisor"


def test_gateways_share_one_redis(upstream, tmp_path):
    with RedisServer() as redis:
        backend = f'backend = {{ kind = "redis", config = {{ url = "{redis.url}" }} }}'
        config = "--config", plugins_file(tmp_path, f'namespace = "team"\n{backend}')
        with served(upstream, *config) as one, served(upstream, *config) as other:
            live = post(one)
            [key] = wait_until(redis.client.keys, "the write")
            wait_until(lambda: status(post(other)) == "hit", "the other to connect")
            assert text_in(live) == "answer 1"
        assert KEY.encode() not in key + redis.client.get(key)


async def test_bursts_of_live_streams_stay_whole_and_memory_returns(upstream, tmp_path):
    import resource

    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    if 0 <= hard < 3 * STREAMS:
        unavailable(f"needs {3 * STREAMS} open files")
    resource.setrlimit(resource.RLIMIT_NOFILE, (3 * STREAMS, hard))

    def pieces_for(prompt):
        return events(CHAT, chunks_with(CHAT, f"{prompt} " * 10))

    async def answer_once_all_are_open(request):
        first, *rest = pieces_for((await request.json())["messages"][0]["content"])
        response = web.StreamResponse(headers=SSE)
        await response.prepare(request)
        await response.write(first)
        while upstream.calls % STREAMS:
            await asyncio.sleep(0.1)
        for piece in rest:
            await response.write(piece)
        return response

    async def is_whole(session, prompt):
        content = body(prompt=prompt, stream=True)
        async with session.post(f"/openai{PATHS[CHAT]}", json=content) as response:
            return await response.read() == b"".join(pieces_for(prompt))

    upstream.handler, sizes = answer_once_all_are_open, []
    small = 'namespace = "test"\nbackend = { kind = "in_memory", config = { max_bytes = 1000000 } }'
    with served(upstream, "--config", plugins_file(tmp_path, small)) as gateway:
        for burst in range(BURSTS):
            connector = aiohttp.TCPConnector(limit=0)
            async with aiohttp.ClientSession(gateway.url, connector=connector) as session:
                calls = (is_whole(session, f"stream {burst}-{n}") for n in range(STREAMS))
                assert sum(await asyncio.gather(*calls)) == STREAMS
            wait_until(lambda: not metric(gateway, "active_requests"), "the streams to end")
            sizes.append(psutil.Process(gateway.pid).memory_info().rss)
    assert sizes[-1] < 1.15 * sizes[1], "a burst reuses the memory of the one before"


def test_the_node_sdk(upstream, tmp_path):
    install = [program("npm"), "install", "--no-audit", "--no-fund", "--prefix", tmp_path, "openai"]
    done = subprocess.run(install, capture_output=True, text=True, env=NPM_ENVIRONMENT, timeout=300)
    if done.returncode:
        unavailable(f"needs the openai package from npm: {done.stderr}")
    script = copy(Path(__file__).with_name("client.mjs"), tmp_path)
    with served(upstream) as gateway:
        command = [program("node"), script, f"{gateway.url}/openai/v1"]
        pairs = json.loads(subprocess.check_output(command, timeout=120))
        assert metric(gateway, "hits") == upstream.calls == len(pairs) == 6
    for name, (live, cached) in pairs.items():
        assert live == cached and "answer" in json.dumps(live), name
