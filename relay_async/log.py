"""The package's logger. Nothing logged may hold a prompt, an answer or a credential."""

import logging
import traceback

logger = logging.getLogger("relay_async")


def log_fault(what: str, error: BaseException, level: int = logging.DEBUG) -> None:
    """Logs where an exception came from, but not its message, which may quote a payload."""
    if logger.isEnabledFor(level):
        frames = traceback.extract_tb(error.__traceback__)
        place = f" at {frames[-1].filename}:{frames[-1].lineno}" if frames else ""
        logger.log(level, "%s failed with %s%s", what, type(error).__name__, place)


def printable(text: str) -> str:
    """Escapes all that a terminal could take for a command, keeping line ends."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)
