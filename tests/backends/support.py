"""What the backend tests share."""

import asyncio
import hashlib
import inspect
import subprocess
import sys
import textwrap
from contextlib import suppress

from relay_async.backends.directory import DirectoryBackend
from relay_async.backends.protocol import Write
from relay_async.cache.entry import Entry, decode_entry
from relay_async.errors import StoreError
from tests.resources import ROOT

MIB = 1024 * 1024


def key(name):
    return hashlib.sha256(str(name).encode()).hexdigest()


async def get(backend, name, namespace="ns"):
    value = backend.get(namespace, key(name))
    return await value if inspect.isawaitable(value) else value


async def put(backend, values, namespace="ns", ttl_seconds=600):
    await backend.put(namespace, [Write(key(n), value, ttl_seconds) for n, value in values.items()])


async def scan(backend, namespace="ns"):
    return [entry async for entry in backend.scan(namespace)]


class Recordings(DirectoryBackend):
    """The directory backend takes only real entries, whose keys depend on their namespace."""

    def get(self, namespace, key):
        data = super().get(namespace, salted := self._salt(namespace, key))
        return data and decode_entry(data, salted).body

    async def put(self, namespace, writes):
        for name, value, ttl_seconds in writes:
            salted = self._salt(namespace, name)
            entry = Entry(value, b'{"scope":{},"body":{}}', salted, form="http")
            await super().put(namespace, [Write(salted, entry.encode(), ttl_seconds)])

    async def delete(self, namespace, key):
        return await DirectoryBackend(self.path).delete(namespace, self._salt(namespace, key))

    async def scan(self, namespace):
        async for salted, data in super().scan(namespace):
            yield self._salt(namespace, salted), decode_entry(data, salted).body

    def _salt(self, namespace, name):
        return f"{int(name, 16) ^ int(key(namespace), 16):064x}"


async def eventually(attempt, deadline_seconds=1):
    """Polls as the engine's probe does: an attempt that fails or is slow is dropped."""
    async with asyncio.timeout(20):
        while True:
            with suppress(StoreError, TimeoutError):
                async with asyncio.timeout(deadline_seconds):
                    if await attempt():
                        return
            await asyncio.sleep(0.02)


def python(source, *arguments):
    prelude = "import asyncio, os, sys\nfrom tests.backends.support import *\n"
    return [sys.executable, "-W", "default", "-c", prelude + textwrap.dedent(source), *arguments]


def run_script(source, *arguments):
    """Runs a script with warnings on, insists on a clean exit, and returns its output."""
    command = python(source, *arguments)
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=60)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout.strip()
