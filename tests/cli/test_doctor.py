"""`doctor` and `init`."""

import json
import re

import pytest

from tests.commands import plugins_file, refusal, relay
from tests.redis_servers import RedisServer

NAMESPACE = 'namespace = "a"\n'
TOOLS = """
[components.config.response_cache.tools]
enabled = {}
classes.reads = {{ cacheable = true, members = ["get_*"] }}
classes.writes = {{ cacheable = false, members = ["set_*"] }}
overrides.clock = {{ cacheable = true }}
"""


def doctor(*options):
    """The exit code, and each check's details by its name."""
    done = relay("doctor", "--json", *options)
    report = json.loads(done.stdout)
    assert report["ok"] == (done.returncode == 0) and not done.stderr
    return done.returncode, {check["name"]: check["details"] for check in report["checks"]}


@pytest.mark.parametrize(
    ("section", "code", "name", "details"),
    [
        (NAMESPACE, 0, "Response cache", "on; backend 'in_memory' reachable"),
        (NAMESPACE + "ttl_seconds = 0", 1, "Response cache", "invalid configuration"),
        (NAMESPACE + TOOLS.format("false"), 0, "Response cache (tools)", "configured but disabled"),
        (
            NAMESPACE + TOOLS.format("true"),
            0,
            "Response cache (tools)",
            "on; 1 cacheable class; 1 cacheable override; default uncacheable",
        ),
    ],
    ids=["healthy", "invalid", "tools off", "tools on"],
)
def test_states(tmp_path, section, code, name, details):
    found_code, checks = doctor("--config", plugins_file(tmp_path, section))
    assert (found_code, checks[name]) == (code, details)


def test_a_disabled_component(tmp_path):
    path = plugins_file(tmp_path, NAMESPACE)
    path.write_text(path.read_text().replace('"adaptive"', '"adaptive"\nenabled = false'))
    state = doctor("--config", path)[1]["Response cache"]
    assert state == "configured but disabled (adaptive plugin disabled)"


def test_a_file_in_the_working_folder_is_pointed_out_but_not_read(tmp_path):
    plugins_file(tmp_path, NAMESPACE)
    code, checks = doctor()
    assert (code, checks["Response cache"]) == (0, "not configured")
    assert "--config plugins.toml" in checks["Config file"]


def test_redis_reachable_and_not(tmp_path):
    with RedisServer(password="hunter2") as redis:
        backend = f'backend = {{ kind = "redis", config = {{ url = "{redis.url}" }} }}'
        path = plugins_file(tmp_path, NAMESPACE + backend)
        assert doctor("-c", path)[1]["Response cache"] == "on; backend 'redis' reachable"
        redis.kill()
        done = relay("doctor", "-c", path)
    assert done.returncode == 1 and re.search("fail .* 'redis' unreachable", done.stdout)
    assert "hunter2" not in done.stdout + done.stderr


def test_init_writes_a_file_that_is_valid_with_every_setting_on(tmp_path):
    assert relay("init").returncode == 0
    assert doctor("-c", "plugins.toml")[1]["Response cache"] == "on; backend 'sqlite' reachable"
    path = tmp_path / "plugins.toml"
    path.write_text(edited := re.sub(r"(?m)^#(?=\S)", "", path.read_text()))
    code, checks = doctor("-c", path)
    assert code == 0 and "Config" not in checks and checks["Prompt cache"].startswith("on")

    assert "--force" in refusal(relay("init"))
    assert path.read_text() == edited


def test_init_for_the_user_is_read_without_an_option():
    relay("init", "--user")
    assert doctor()[1]["Response cache"] == "on; backend 'sqlite' reachable"
