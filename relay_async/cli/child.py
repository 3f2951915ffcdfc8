"""The command under `run`. It shares our terminal and process group, so job control just works.

That also means that Ctrl-C reaches it without our help. Passing that on would interrupt its
clean-up, so we wait for signals on a thread, where the system says who sent each.
"""

import os
import shutil
import signal
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import NoReturn, Self

from relay_async.cli import output

_PASSED_ON = {
    getattr(signal, name)
    for name in ("SIGHUP", "SIGINT", "SIGQUIT", "SIGTERM", "SIGUSR1", "SIGUSR2")
    if hasattr(signal, name)
}
_SI_KERNEL = 0x80
_NOT_FOUND, _NOT_EXECUTABLE, _SIGNALLED = 127, 126, 128


class Child:
    """Start it before any thread: a thread that does not block the signals would receive them."""

    def __init__(self, command: Sequence[str], environment: Mapping[str, str]) -> None:
        self._was_interrupted = False
        try:
            self._process = self._start(command, environment)
        except FileNotFoundError:
            output.complain(f"command not found: {command[0]}; check its name and your PATH")
            sys.exit(_NOT_FOUND)
        except OSError as error:
            output.complain(f"cannot run {command[0]}: {error.strerror}; is it a program?")
            sys.exit(_NOT_EXECUTABLE)
        if sys.platform != "win32":
            threading.Thread(target=self._pass_on_signals, daemon=True).start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        """Ends the command, if the gateway failed under it."""
        self._process.terminate()

    def wait(self) -> int:
        """The exit code, as a shell gives it."""
        code = self._process.wait()
        return code if code >= 0 else _SIGNALLED - code

    def exit(self, code: int) -> NoReturn:
        if self._was_interrupted and self._process.returncode == -signal.SIGINT:
            # A shell leaves a loop or a script only if Ctrl-C killed its own child.
            signal.signal(signal.SIGINT, signal.SIG_DFL)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
            signal.raise_signal(signal.SIGINT)
        sys.exit(code)

    def _start(
        self, command: Sequence[str], environment: Mapping[str, str]
    ) -> subprocess.Popen[bytes]:
        if sys.platform == "win32":
            signal.signal(signal.SIGINT, lambda *_: None)  # The console tells the command too.
            program = shutil.which(command[0]) or command[0]  # Finds npm.cmd for npm.
            return subprocess.Popen([program, *command[1:]], env=environment)
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, _PASSED_ON)
        restore_mask = partial(signal.pthread_sigmask, signal.SIG_SETMASK, mask)
        return subprocess.Popen(command, env=environment, close_fds=False, preexec_fn=restore_mask)

    def _pass_on_signals(self) -> None:
        while True:
            number, may_be_typed = _next_signal()
            if may_be_typed and number in (signal.SIGINT, signal.SIGQUIT):
                self._was_interrupted = True
            else:
                self._process.send_signal(number)


def _next_signal() -> tuple[int, bool]:
    """A signal, and whether the terminal may have sent it."""
    if sys.platform == "linux":
        info = signal.sigwaitinfo(_PASSED_ON)
        return info.si_signo, info.si_code == _SI_KERNEL
    number = signal.sigwait(_PASSED_ON)
    with suppress(OSError), open(os.ctermid(), "rb", buffering=0) as terminal:
        return number, os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return number, False
