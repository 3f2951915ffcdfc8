"""When `serve` cannot start, it says why in one line. `tests/gateway` has the rest."""

import socket
import subprocess
import sys

import pytest

from tests.commands import plugins_file, refusal, relay, upstream_options


@pytest.fixture
def serve(upstream):
    return lambda *options: refusal(relay("serve", *upstream_options(upstream.url), *options))


def test_a_port_in_use(serve):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "already in use; choose another" in serve("--port", taken.getsockname()[1])


def test_an_open_address_needs_a_token(serve):
    assert "--access-token" in serve("--host=0.0.0.0", "--config=absent.toml")


@pytest.mark.parametrize(
    ("section", "words"),
    [
        ('namespace = "a"\nttl_second = 1', "ttl_seconds"),
        ('namespace = "a', "line 5"),
        ("", "namespace"),
    ],
)
def test_a_bad_config(serve, tmp_path, section, words):
    assert words in serve("--port=0", "--config", plugins_file(tmp_path, section))


def test_an_absent_config(serve):
    assert "absent.toml" in serve("--port=0", "--config=absent.toml")


def test_workers_cannot_share_a_sequence(serve, tmp_path):
    config = plugins_file(tmp_path, 'namespace = "a"\ncache_nondeterministic = "sequence"')
    assert "--workers 1" in serve("--port=0", "--workers=2", "--config", config)


@pytest.mark.parametrize("arguments", [["serve"], ["run", "--", "true"]])
def test_a_missing_extra(arguments):
    source = "import sys; sys.modules['aiohttp'] = None; from relay_async.cli import main; main()"
    command = [sys.executable, "-c", source, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert "pip install 'relay-async[gateway]'" in refusal(done)
