import asyncio
import os
import sqlite3
import stat
import subprocess
import tempfile
import threading
from contextlib import AsyncExitStack, ExitStack, closing

import pytest

from relay_async.backends.sqlite import SQLiteBackend
from relay_async.errors import StoreError
from tests.backends.support import MIB, eventually, get, key, put, python, run_script, scan
from tests.resources import ROOT

SCRIPT = """
    from relay_async.backends.sqlite import SQLiteBackend
    def new_backend():
        return SQLiteBackend(path=sys.argv[1], max_bytes=1024 * MIB)
    backend = new_backend()
"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "odd ?#%41 name.db"


@pytest.fixture
async def connect(path):
    async with AsyncExitStack() as stack:

        def connect(path=path, max_bytes=256 * MIB):
            backend = SQLiteBackend(path=path, max_bytes=max_bytes)
            stack.push_async_callback(backend.aclose)
            return backend

        yield connect


def files(folder):
    return {file.name: (file.read_bytes(), file.stat().st_mode) for file in folder.iterdir()}


def disk_bytes(path):
    return sum(file.stat().st_size for file in path.parent.iterdir())


async def test_the_default_file_is_private(connect):
    backend = connect(None)
    folder = backend.path.parent
    assert folder.name == "relay-async" and not folder.exists()
    await put(backend, {"a": b"v"})
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    assert [stat.S_IMODE(file.stat().st_mode) for file in folder.iterdir()] == [0o600] * 3


async def test_an_empty_file_is_adopted_and_made_private(connect, path):
    path.touch(0o644)
    await put(connect(), {"a": b"v"})
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


async def test_a_held_lock_delays_writes_but_not_reads_or_closing(connect, path):
    backend = connect()
    await put(backend, {"a": b"v"})
    with closing(sqlite3.connect(path, isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(put(backend, {"abandoned": b"x"}), 0.05)
        assert backend.get("ns", key("a")) == b"v"
        await backend.aclose()
        assert await get(backend, "a") == b"v"
        waiting = asyncio.create_task(put(backend, {"b": b"w"}))
        assert not (await asyncio.wait([waiting], timeout=0.05))[0]
    await waiting
    assert await scan(backend) == [(key("b"), b"w"), (key("a"), b"v")]


@pytest.mark.parametrize("size", [20, 2100, 300_000])
async def test_the_file_keeps_to_its_budget_oldest_first(connect, path, size):
    backend, batch = connect(max_bytes=MIB), 1 + 100_000 // (size + 200)
    for start in range(0, 40 * batch, batch):
        await put(backend, dict.fromkeys(range(start, start + batch), bytes(size)))
    await put(backend, {"oversized": bytes(2 * MIB)})
    kept = [name for name, _ in await scan(backend)]
    assert kept == [key(40 * batch - 1 - age) for age in range(len(kept))]
    await backend.aclose()
    assert 0.7 * MIB < disk_bytes(path) < 1.05 * MIB


async def test_expiry_gives_the_space_back(connect, path):
    backend = connect()
    await put(backend, dict.fromkeys(range(2000), bytes(10_000)), ttl_seconds=1e-6)
    assert disk_bytes(path) > 19 * MIB
    await put(backend, {"a": b"v"})

    async def shrunk():
        return disk_bytes(path) < MIB

    await eventually(shrunk)
    assert await get(backend, "a") == b"v"


def crashed_wal_database(path):
    source = """
    import sqlite3
    connection = sqlite3.connect(sys.argv[1])
    connection.executescript("PRAGMA journal_mode = WAL; CREATE TABLE entries (mine)")
    os._exit(0)
    """
    run_script(source, path)


def plain_database(path):
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("CREATE TABLE entries (mine)")


@pytest.mark.parametrize(
    "create",
    [
        plain_database,
        crashed_wal_database,
        lambda path: path.write_text("my notes\n" * 1000),
        lambda path: path.write_text("\n"),
    ],
)
async def test_a_file_that_is_not_ours_is_left_alone(connect, path, create):
    create(path)
    before, backend = files(path.parent), connect()
    for operation in (get(backend, "a"), put(backend, {"a": b"v"}), backend.clear("ns")):
        with pytest.raises(StoreError, match=r"name\.db.*not a relay-async cache"):
            await operation
    await backend.aclose()
    assert files(path.parent) == before


async def test_a_folder_is_not_a_database(connect, tmp_path):
    with pytest.raises(StoreError, match="not a regular file"):
        await get(connect(tmp_path), "a")


async def test_a_newer_schema_is_left_alone(connect, path):
    backend = connect()
    await put(backend, {"a": b"v"})
    await backend.aclose()
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("PRAGMA user_version = 2")
    before = files(path.parent)
    with pytest.raises(StoreError, match=r"version 2.*upgrade"):
        await put(backend, {"a": b"w"})
    assert files(path.parent) == before


@pytest.mark.parametrize("padding", [b"", b"\xff" * 50_000], ids=["truncated", "overwritten"])
async def test_a_damaged_file_says_how_to_fix_it(connect, path, padding):
    backend = connect()
    await put(backend, dict.fromkeys(range(10), bytes(3000)))
    await backend.aclose()
    path.write_bytes(path.read_bytes()[:4096] + padding)
    with pytest.raises(StoreError, match=r"damaged.*delete it"):
        await get(backend, 0)
    path.unlink()
    await put(backend, {0: b"v"})
    assert await get(backend, 0) == b"v"


async def test_writes_move_to_a_new_file_when_the_folder_is_emptied(connect, path):
    backend = connect()
    await put(backend, {"a": b"v"})
    for file in path.parent.iterdir():
        file.unlink()
    await put(backend, {"b": b"w"})
    assert await scan(connect()) == [(key("b"), b"w")]


def test_a_read_only_folder():
    source = """
    if os.getuid() == 0:
        os.setuid(65534)
    try:
        asyncio.run(put(backend, {0: b"v"}))
    except StoreError as error:
        print(error)
    """
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o555)
        message = run_script(SCRIPT + source, f"{folder}/cache.db")
    assert "Permission denied" in message and folder in message


def test_a_full_disk_fails_the_write_and_harms_nothing(path):
    source = """
    import resource
    async def main():
        await put(backend, {"before": b"v"})
        resource.setrlimit(resource.RLIMIT_FSIZE, (MIB, MIB))
        try:
            await put(backend, {"large": bytes(5 * MIB)})
        except StoreError as error:
            print(error)
        await put(backend, {"after": b"w"})
        print([value for _, value in await scan(backend)])
        await backend.aclose()
    asyncio.run(main())
    """
    message, values = run_script(SCRIPT + source, path).splitlines()
    assert "full" in message and values == "[b'w', b'v']"


@pytest.mark.parametrize("used_before", [True, False])
async def test_writes_work_while_the_interpreter_exits(connect, path, used_before):
    source = f"""
    import atexit
    async def flush():
        await put(backend, {{"late": b"v"}})
        await backend.aclose()
    atexit.register(lambda: asyncio.run(flush()))
    if {used_before}:
        asyncio.run(get(backend, "late"))
    """
    run_script(SCRIPT + source, path)
    assert await get(connect(), "late") == b"v"


async def test_a_backend_that_is_dropped_ends_its_thread(path):
    before = set(threading.enumerate())
    await put(SQLiteBackend(path=path, max_bytes=MIB), {"a": b"v"})

    async def ended():
        return set(threading.enumerate()) <= before

    await eventually(ended)


async def test_a_forked_child_keeps_writing_after_its_parent_closes(connect, path):
    source = """
    import warnings
    warnings.simplefilter("ignore", DeprecationWarning)  # Forking beside a thread.
    asyncio.run(put(backend, {"parent": b"1"}))
    to_parent, to_child = os.pipe(), os.pipe()
    if (pid := os.fork()) == 0:
        child = new_backend()
        asyncio.run(put(child, {"child": b"2"}))
        os.write(to_parent[1], b".")
        os.read(to_child[0], 1)
        asyncio.run(put(child, {"orphan": b"4"}))
        os._exit(0)
    os.read(to_parent[0], 1)
    asyncio.run(put(backend, {"parent again": b"3"}))
    asyncio.run(backend.aclose())
    os.write(to_child[1], b".")
    assert os.waitpid(pid, 0)[1] == 0
    """
    run_script(SCRIPT + source, path)
    assert [value for _, value in await scan(connect())] == [b"4", b"3", b"2", b"1"]


WRITER = """
    async def main(me):
        print("ready", flush=True)
        sys.stdin.read()
        for n in range(60 if me % 2 else 10**6):
            name = f"{me}-{n}"
            await put(backend, {name: key(name).encode() * 300, "shared": bytes([me]) * 20_000})
            assert len(set(await get(backend, "shared"))) == 1
            print(name, flush=True)
        await backend.aclose()
    asyncio.run(main(int(sys.argv[2])))
"""


async def test_eight_processes_create_and_share_a_file_while_half_are_killed(connect, path):
    with ExitStack() as stack:
        writers = []
        for number in range(8):
            command = python(SCRIPT + WRITER, path, str(number))
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            writers.append(stack.enter_context(subprocess.Popen(command, cwd=ROOT, **pipes)))
            stack.callback(writers[-1].kill)
        assert [writer.stdout.readline() for writer in writers] == [b"ready\n"] * 8
        for writer in writers:
            writer.stdin.close()
        completed = []
        for victim in writers[::2]:
            completed += [victim.stdout.readline() for _ in range(15)]
            victim.kill()
        for writer in writers:
            completed += [line for line in writer.stdout if line.endswith(b"\n")]
        assert [writer.wait() for writer in writers] == [-9, 0] * 4

    stored = dict(await scan(connect()))
    assert len(set(stored.pop(key("shared")))) == 1
    assert {key(line.decode().strip()) for line in completed} <= stored.keys()
    assert all(value == name.encode() * 300 for name, value in stored.items())
