"""What validation reports, and how a report is worded."""

from collections.abc import Iterable, Sequence
from typing import Literal, TypedDict

from relay_async.config.redaction import redact
from relay_async.errors import RelayError
from relay_async.log import logger

Location = tuple[str | int, ...]
"""A component's name, then the path to a field inside it."""


class Diagnostic(TypedDict):
    """One problem. `field` is a dotted path inside `component`."""

    level: Literal["error", "warning"]
    code: str
    component: str
    field: str
    message: str


class ConfigError(RelayError, ValueError):
    """The configuration is invalid. The message has one line for each error."""

    def __init__(self, diagnostics: Iterable[Diagnostic]) -> None:
        self.diagnostics = list(diagnostics)
        super().__init__(self.diagnostics)

    def __str__(self) -> str:
        return "\n".join(describe(problem) for problem in errors_in(self.diagnostics))


def error(code: str, location: Location, message: str) -> Diagnostic:
    component, *path = location
    field = "".join(_step(part) for part in path).removeprefix(".")
    return Diagnostic(
        level="error", code=code, component=str(component), field=field, message=message
    )


def warning(code: str, location: Location, message: str) -> Diagnostic:
    return {**error(code, location, message), "level": "warning"}


def _step(part: str | int) -> str:
    if isinstance(part, int):
        return f"[{part}]"
    return f".{part if part.replace('-', '_').isidentifier() else quote(part)}"


def quote(value: object) -> str:
    """A user's value as one line of a message."""
    return repr(redact(value))


def describe(problem: Diagnostic) -> str:
    """The diagnostic as one line."""
    place = f"{problem['component']}.{problem['field']}".removesuffix(".")
    return f"{place}: {problem['message']} [{problem['code']}]"


def errors_in(diagnostics: Iterable[Diagnostic]) -> list[Diagnostic]:
    return [problem for problem in diagnostics if problem["level"] == "error"]


def enforce(diagnostics: Sequence[Diagnostic]) -> None:
    """Raises `ConfigError` if there is an error, and otherwise logs the warnings."""
    if errors_in(diagnostics):
        raise ConfigError(diagnostics)
    for problem in diagnostics:
        logger.warning("%s", describe(problem))


def closest(word: str, known: Sequence[str]) -> str | None:
    """The known word that `word` may be a misspelling or abbreviation of."""
    from difflib import get_close_matches

    word = word.lower()
    longer = [name for name in known if word in name.split("_")]
    return next(iter(longer or get_close_matches(word, known, n=1, cutoff=0.7)), None)


def suggest(word: str, known: Sequence[str]) -> str:
    match = closest(word, known)
    return f"did you mean {match!r}?" if match else f"expected one of: {', '.join(known)}"
