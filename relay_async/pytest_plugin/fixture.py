"""The value of the `relay` fixture."""

import asyncio
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, TypeVar

import httpx2

from relay_async.backends.directory import DirectoryBackend
from relay_async.blocking import BlockingRuntime
from relay_async.cache.samples import Samples
from relay_async.config import BackendSpec
from relay_async.pytest_plugin.folders import NAMESPACE
from relay_async.reasons import Reason
from relay_async.runtime import AdaptiveRuntime

T = TypeVar("T")
Runtime = TypeVar("Runtime", AdaptiveRuntime, BlockingRuntime)

_SHUTDOWN_SECONDS = 10.0
# The caller saw these fail, and has either tried again or expected it.
_PASSING_FAILURES = (Reason.CALL_FAILED, Reason.HTTP_STATUS)


class Relay:
    """One test's recordings, with a runtime for its async code and one for its sync code."""

    def __init__(
        self, path: Path, mode: Literal["record", "replay"], settings: Mapping[str, Any]
    ) -> None:
        self.path = path
        self.mode = mode
        own = {"namespace": NAMESPACE, "mode": mode, "backend": BackendSpec.directory(path)}
        self._config = {"response_cache": {**settings, **own}}
        # All the runtimes count repeats together, and note the same used recordings.
        self._samples = Samples()
        self._folder = DirectoryBackend(path)
        self._failures: list[str] = []
        self._lock = threading.Lock()
        self.runtime = self._make(AdaptiveRuntime)
        self.blocking = self._make(BlockingRuntime)
        self._async_runtimes = [self.runtime]

    def wrap(self, client: T) -> T:
        """A copy of a sync or async client that uses the recordings, whatever its transport."""
        if hasattr(client, "aio"):  # A google-genai client has both sides.
            return self.runtime.wrap(self.blocking.wrap(client))
        is_sync = isinstance(getattr(client, "_client", client), httpx2.Client)
        return self.blocking.wrap(client) if is_sync else self.runtime.wrap(client)

    def runtime_here(self) -> AdaptiveRuntime:
        """A runtime belongs to one event loop, and a test may have several at once."""
        loop = asyncio.get_running_loop()
        with self._lock:
            for runtime in self._async_runtimes:
                if runtime._core.lifecycle.loop is loop:
                    return runtime
            if not self.runtime._core.lifecycle.is_running and _is_main_thread():
                return self.runtime
            self._async_runtimes.append(runtime := self._make(AdaptiveRuntime))
            return runtime

    def take_failures(self) -> str:
        """Why calls could not be replayed or recorded, since this was last asked."""
        failures, self._failures = self._failures, []
        if failures and self.mode == "replay":
            failures.append(f"Run pytest --relay-record to record what {self.path} lacks.")
        return "\n".join(dict.fromkeys(failures))

    def unused(self) -> list[Path]:
        """None after a call that left no recording: the test may have skipped its later ones."""
        return [] if self._reasons_not_stored() else self._folder.unused(NAMESPACE)

    def unrecorded(self) -> list[str]:
        """The reasons why live answers were not recorded."""
        return sorted(self._reasons_not_stored().difference(_PASSING_FAILURES))

    def fail(self, failure: object) -> None:
        """Fails the test, even if it swallows the exception."""
        self._failures.append(f"relay-async: {failure}")

    def close(self) -> None:
        """An event loop can outlive the test, and would keep the runtime's task for as long."""
        self.blocking.shutdown()
        for runtime in self._async_runtimes:
            if (loop := runtime._core.lifecycle.loop) is None or loop.is_closed():
                continue
            if loop.is_running():
                asyncio.run_coroutine_threadsafe(runtime.shutdown(), loop).result(_SHUTDOWN_SECONDS)
            else:
                loop.run_until_complete(runtime.shutdown())

    def _reasons_not_stored(self) -> set[str]:
        runtimes = [self.blocking, *self._async_runtimes]
        return {reason for each in runtimes for reason in each.stats.not_stored_by_reason}

    def _make(self, kind: type[Runtime]) -> Runtime:
        runtime = kind(self._config)
        engine = runtime._core.engine
        assert engine is not None and isinstance(engine.backend, DirectoryBackend)
        tell = engine.on_failure

        def on_failure(failure: object) -> None:
            self.fail(failure)
            tell(failure)

        engine.on_failure, engine.samples = on_failure, self._samples
        engine.backend.used = self._folder.used
        return runtime


def _is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()
