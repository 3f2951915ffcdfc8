"""What the run says at its end: recordings that were not used, and answers that were not kept."""

from contextlib import suppress
from os.path import relpath
from pathlib import Path
from typing import Any

import pytest

from relay_async.pytest_plugin.folders import NAMESPACE, Folders

_FROM_WORKER = "relay_async"
_RAN_TO_THE_END = (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED)


class Summary:
    """Under xdist, each worker hands its findings to the controller."""

    def __init__(self, config: pytest.Config, folders: Folders) -> None:
        self._config = config
        self._folders = folders
        self._unused: set[str] = set()
        self._unrecorded: list[str] = []

    def add(self, item: pytest.Item, unused: list[Path], unrecorded: list[str]) -> None:
        self._unused.update(map(str, unused))
        if unrecorded:
            self._unrecorded.append(f"{item.nodeid}: {', '.join(unrecorded)}")

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        unused, unrecorded = getattr(node, "workeroutput", {}).get(_FROM_WORKER, ([], []))
        self._unused.update(unused)
        self._unrecorded += unrecorded

    def pytest_sessionfinish(self, exitstatus: int) -> None:
        if exitstatus in _RAN_TO_THE_END and not self._config.option.collectonly:
            for folder in self._folders.orphans(self._config):
                from relay_async.backends.directory import DirectoryBackend

                self._unused.update(map(str, DirectoryBackend(folder).unused(NAMESPACE)))
        if (output := getattr(self._config, "workeroutput", None)) is not None:
            output[_FROM_WORKER] = [*self._unused], self._unrecorded
        elif self._unused and self._config.option.relay_prune:
            _prune([Path(file) for file in self._unused])

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        lines = []
        if self._unrecorded:
            lines += ["Answers that were not recorded, and so will not replay:"]
            lines += [f"  {line}" for line in sorted(self._unrecorded)]
        if self._unused:
            count = f"{len(self._unused)} unused recording" + "s" * (len(self._unused) > 1)
            pruned = self._config.option.relay_prune
            lines += [f"Deleted {count}:" if pruned else f"{count} (--relay-prune deletes them):"]
            lines += [f"  {self._short(file)}" for file in sorted(self._unused)]
        if lines:
            from relay_async.log import printable

            terminalreporter.section("relay-async", yellow=True)
            terminalreporter.line(printable("\n".join(lines)))

    def _short(self, file: str) -> str:
        start = self._config.invocation_params.dir
        return relpath(file, start) if Path(file).is_relative_to(start) else file


def _prune(files: list[Path]) -> None:
    from relay_async.backends.directory import remove

    remove(files)
    for folder in {file.parent for file in files}:
        with suppress(OSError):  # Unless it is empty.
            folder.rmdir()
            folder.parent.rmdir()
