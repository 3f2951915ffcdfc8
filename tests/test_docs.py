"""The examples in the README and the docs run as printed."""

import json
import re
import subprocess
import sys
import textwrap
from importlib.util import find_spec

import pytest
from aiohttp import web

from relay_async.config import read_plugins
from tests.providers import CHAT, answer_with
from tests.resources import ROOT, unavailable
from tests.scripts import run_script
from tests.upstream import Upstream

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    found = re.findall(rf"^ *```{language}\n(.*?)^ *```", page.read_text("utf-8"), re.M | re.S)
    return list(map(textwrap.dedent, found))


def pages_with(language):
    return [pytest.param(page, id=page.name) for page in PAGES if blocks(page, language)]


@pytest.mark.parametrize("page", pages_with("python"))
def test_python_examples_run(page, tmp_path, sdk_environment):
    if page.stem == "frameworks" and not all(map(find_spec, ["langchain_openai", "pydantic_ai"])):
        unavailable("needs the recipes extra")
    script = tmp_path / "example.py"
    script.write_text("\n\n".join(blocks(page, "python")), "utf-8")
    done = subprocess.run(
        [sys.executable, script], cwd=tmp_path, capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0, done.stderr
    assert "Traceback" not in done.stderr


def test_the_recording_page_leads_to_an_offline_job(tmp_path, sdk_environment, monkeypatch):
    [source] = blocks(ROOT / "docs/recording.md", "py")
    (tmp_path / "test_app.py").write_text(source)

    def passes(*options):
        command = [sys.executable, "-m", "pytest", *options]
        return not subprocess.run(command, cwd=tmp_path, timeout=120).returncode

    assert passes("--relay-record") and sdk_environment.calls == 1
    sdk_environment.stop()
    monkeypatch.delenv("OPENAI_API_KEY")
    assert passes()


def test_the_quickstart_shows_a_miss_and_its_hit():
    output = run_script((ROOT / "examples/quickstart.py").read_text("utf-8"))
    [live, replayed] = re.findall(r"(?:miss| hit): (.+) \(.* ms\)", output)
    assert live == replayed and "stand-in" in output and "saved 27 tokens" in output


@pytest.mark.parametrize("page", pages_with("toml"))
def test_toml_examples_are_valid(page, tmp_path, monkeypatch):
    monkeypatch.setenv("REDIS_PASSWORD", "secret")
    for block in blocks(page, "toml"):
        (tmp_path / "plugins.toml").write_text(block, "utf-8")
        assert not read_plugins(path=tmp_path / "plugins.toml").diagnostics


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.fixture
def sdk_environment(monkeypatch):
    """Points the official SDKs at a loopback stand-in."""

    async def call_a_tool_first(request):
        body = await request.json() if request.path.endswith("/chat/completions") else {}
        if not body.get("tools") or body.get("stream") or body["messages"][-1]["role"] != "user":
            return await upstream.answer(request)
        tool = body["tools"][0]["function"]
        arguments = json.dumps(dict.fromkeys(tool["parameters"].get("required", ()), "text"))
        function = {"name": tool["name"], "arguments": arguments}
        answer = answer_with(CHAT, None)
        [choice] = answer["choices"]
        choice["message"]["tool_calls"] = [{"id": "c", "type": "function", "function": function}]
        choice["finish_reason"] = "tool_calls"
        return web.json_response(answer)

    with Upstream(call_a_tool_first) as upstream:
        upstream.export(monkeypatch)
        yield upstream
