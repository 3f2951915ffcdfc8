"""The files: what they look like, what people do to them, and which ones may be deleted."""

import json
import os
from pathlib import Path

import httpx2
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel

from relay_async import CacheMiss, StoreError, options
from relay_async.backends.directory import DirectoryBackend
from relay_async.backends.recording import HEAD_BYTES, fingerprint_in, from_recording, to_recording
from relay_async.cache.entry import Entry
from tests.providers import CHAT, Provider, Script, answer_with, ask, request
from tests.recording.support import cacheable, client_on, files_in, in_turn, runtime_on

TEXT = "Olá \U0001f980\r\n\u2028<<<<<<< HEAD\n======="


async def record(folder, prompt=TEXT, **fields):
    before = files_in(folder)
    async with runtime_on(folder, "record", **fields) as runtime:
        await runtime.execute("openai", request(prompt=prompt), Script(answer_with(CHAT, TEXT)))
    [file] = set(files_in(folder)).difference(before)
    return file


async def replay(folder, mode="replay"):
    async with runtime_on(folder, mode) as runtime:
        return await runtime.execute("openai", request(prompt=TEXT), Script(AssertionError()))


def edited(**fields):
    return lambda text: json.dumps(json.loads(text) | fields).encode()


async def test_the_same_exchange_gives_the_same_readable_file(tmp_path):
    first, second = await record(tmp_path / "a"), await record(tmp_path / "b")
    assert (first.name, first.read_bytes()) == (second.name, second.read_bytes())
    text = first.read_bytes().decode()
    document = json.loads(text)
    assert document["request"] == request(prompt=TEXT).content
    assert document["response"] == answer_with(CHAT, TEXT)
    assert first.name == document["key"][:32] + ".json"
    assert '\n        "content": "Olá \U0001f980' in text and text.endswith("}\n")


RESAVED = {
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "BOM": lambda text: text.encode("utf-8-sig"),
    "UTF-16": lambda text: text.encode("utf-16"),
    "tabs": lambda text: json.dumps(json.loads(text), indent="\t", ensure_ascii=False).encode(),
    "sorted and escaped": lambda t: json.dumps(json.loads(t), indent=4, sort_keys=True).encode(),
    "one line": edited(),
    "with a note": edited(note="Checked against the manual."),
}


@pytest.mark.parametrize("resave", RESAVED)
async def test_a_resaved_recording_replays_and_is_not_rewritten(tmp_path, resave):
    file = await record(tmp_path)
    file.write_bytes(data := RESAVED[resave](file.read_bytes().decode()))
    assert await replay(tmp_path) == await replay(tmp_path, "record") == answer_with(CHAT, TEXT)
    assert file.read_bytes() == data
    assert resave == "UTF-16" or fingerprint_in(data[:HEAD_BYTES])
    async with runtime_on(tmp_path, "replay") as runtime:
        explanation = await runtime.explain("openai", request(prompt=TEXT + "!"))
    assert explanation.nearest_file == str(file)


async def test_an_answer_edited_by_hand_replays_as_edited(tmp_path):
    file = await record(tmp_path)
    file.write_bytes(edited(response=answer_with(CHAT, "Edited"))(file.read_text("utf-8")))
    async with runtime_on(tmp_path, "replay") as runtime:
        assert await ask(runtime, Provider(), request(prompt=TEXT), stream=True) == "Edited"


CONFLICT = "<<<<<<< HEAD\n{0}=======\n{0}>>>>>>> theirs\n"
DAMAGE = {
    "conflict": (lambda text: CONFLICT.format(text).encode(), "has merge-conflict markers"),
    "half resolved": (lambda text: f"{text}=======\r\n".encode(), "has merge-conflict markers"),
    "empty": (lambda text: b"", "is damaged"),
    "cut short": (lambda text: text.encode()[:200], "is damaged"),
    "Latin-1": (lambda text: text.encode("latin-1", "replace"), "is damaged"),
    "a list": (lambda text: b"[]", "is damaged"),
    "foreign": (lambda text: b"{}", "has no 'relay_async_recording' field"),
    "newer": (edited(relay_async_recording=2), "is not in format 1"),
    "copied": (edited(key="0" * 64), "holds another request's key"),
    "key": (edited(key=1), "key is not valid"),
    "no answer": (lambda text: text.replace('"response"', '"x"').encode(), "no 'response' field"),
    "null answer": (edited(response=None), "response is not an answer"),
    "surface": (edited(facts={"surface": "x"}), "facts.surface is not valid"),
    "tokens": (edited(facts={"tokens": "1"}), "facts.tokens is not valid"),
    "unknown fact": (edited(facts={"\x1b[2J": 1}), "facts.\\x1b[2J is not valid"),
}


@pytest.mark.parametrize("kind", DAMAGE)
async def test_a_damaged_recording_is_named_and_kept(tmp_path, kind, capsys):
    file, (damage, problem) = await record(tmp_path), DAMAGE[kind]
    file.write_bytes(data := damage(file.read_bytes().decode()))
    for mode, error in ("replay", CacheMiss), ("record", StoreError):
        with pytest.raises(error) as raised:
            await replay(tmp_path, mode)
        assert str(file) in str(raised.value) and problem in str(raised.value)
    assert str(file) in capsys.readouterr().err
    backend = DirectoryBackend(tmp_path)
    assert (backend.prune("test"), await backend.clear("test"), file.read_bytes()) == (0, 0, data)


async def test_a_damaged_recording_spoils_no_other(tmp_path):
    (await record(tmp_path, "other")).write_text("<<<<<<< HEAD")
    file = await record(tmp_path)
    assert await replay(tmp_path) == answer_with(CHAT, TEXT)
    async with runtime_on(tmp_path, "replay") as runtime:
        assert (await runtime.explain("openai", request())).nearest_file == str(file)


async def test_prune_and_clear_delete_only_our_own_files(tmp_path):
    used, unused = await record(tmp_path), await record(tmp_path, "unused")
    await record(tmp_path, namespace="another")
    await record(tmp_path / "below", "unused")
    for name in "README.md", "kept.json", "0" * 32 + ".json", unused.name + ".orig":
        (tmp_path / name).write_bytes(unused.read_bytes())
    (tmp_path / ("1" * 32 + ".json")).write_text('{"someone": "else"}')
    (tmp_path / ("2" * 32 + ".json")).mkdir()
    everything = set(tmp_path.rglob("*"))

    backend = DirectoryBackend(tmp_path)
    assert backend.get("test", json.loads(used.read_bytes())["key"])
    assert backend.unused("test") == [unused]
    assert backend.prune("test") == 1
    assert set(tmp_path.rglob("*")) == everything - {unused}
    assert await backend.clear("test") == 1
    assert set(tmp_path.rglob("*")) == everything - {unused, used}


async def test_no_name_in_a_call_reaches_the_path(tmp_path):
    name, folder = "../../x", tmp_path / "a" / "b"
    async with runtime_on(folder, "record", namespace=name, tools=cacheable(name)) as runtime:
        with options(partition=name):
            sent = request(model=name, url=f"http://127.0.0.1/{name}")
            await runtime.execute(name, sent, Provider())
            await runtime.execute_tool(name, {name: name}, Script(1))
    assert [file.parent for file in files_in(tmp_path)] == [folder, folder]
    with pytest.raises(StoreError):
        DirectoryBackend(folder).get("test", name)


async def test_a_write_that_fails_midway_leaves_the_old_file_and_no_other(tmp_path, monkeypatch):
    file = await record(tmp_path)
    data, write = file.read_bytes(), Path.write_bytes

    def disk_full(path, data):
        write(path, data[:100])
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", disk_full)
    async with runtime_on(tmp_path, "record") as runtime:
        with options(refresh=True), pytest.raises(StoreError, match="No space"):
            await runtime.execute("openai", request(prompt=TEXT), Provider())
    assert (os.listdir(tmp_path), file.read_bytes()) == ([file.name], data)


async def test_a_replayed_call_touches_only_its_own_file(tmp_path, monkeypatch):
    await record(tmp_path)
    with monkeypatch.context() as patch:
        patch.delattr(DirectoryBackend, "_names")
        assert await replay(tmp_path) == answer_with(CHAT, TEXT)


@pytest.mark.parametrize(
    "text",
    [
        '{"é":[1]}',
        '{"é": [1]}\n',
        *(json.dumps({"é": [1]}, indent=n, ensure_ascii=False) for n in (2, 4)),
    ],
)
def test_the_json_of_any_endpoint_is_shown_as_json(tmp_path, text):
    with client_on(tmp_path, "record", in_turn(httpx2.Response(200, text=text))) as client:
        client.get("/v1/models")
    assert json.loads(files_in(tmp_path)[0].read_bytes())["response"] == {"é": [1]}
    with client_on(tmp_path, "replay") as client:
        assert client.get("/v1/models").text == text


VALUES = st.recursive(
    st.none() | st.integers() | st.floats() | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=5,
)
JSON_TEXTS = st.builds(
    json.dumps, VALUES, indent=st.sampled_from([None, 2, 3]), ensure_ascii=st.booleans()
)


@given(st.binary() | (st.text() | JSON_TEXTS).map(str.encode))
def test_any_http_body_comes_back_byte_for_byte(body):
    entry = Entry(body, b'{"scope":{},"body":{}}', "0" * 64, form="http", status=404)
    assert from_recording(to_recording("test", entry)) == ("test", entry)


class Count(BaseModel):
    value: int


async def test_a_tool_result_keeps_integers_past_64_bits(tmp_path):
    for mode in "record", "replay":
        async with runtime_on(tmp_path, mode, tools=cacheable("count")) as runtime:

            @runtime.tool()
            def count() -> Count:
                return Count(value=2**70 + 1)

            assert (await count()).value == 2**70 + 1
    assert runtime.stats.hits == 1
