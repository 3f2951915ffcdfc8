"""All that the commands print. Text from a user, a model or a store stays text."""

import io
import json
import logging
import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from relay_async.log import logger, printable

if TYPE_CHECKING:
    from rich.console import RenderableType
    from rich.text import Text

Cell = str | tuple[str, str]
"""Text, or text and its style."""

_WIDTH_IN_A_PIPE = 10_000


def prepare() -> None:
    """Sets up a process's streams and log."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("relay-async: %(message)s"))
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)


def say(*parts: Cell, stderr: bool = False) -> None:
    """One line, which the terminal wraps, so that a path or a command can be copied from it."""
    _print(_text(*parts), stderr=stderr, soft_wrap=True)


def note(*parts: Cell) -> None:
    say(("relay-async: ", "dim"), *parts, stderr=True)


def complain(message: str) -> None:
    for line in message.splitlines():
        note(("error: ", "bold red"), line)


def table(
    rows: Iterable[Sequence[Cell]],
    *,
    headings: Sequence[str] = (),
    numbers: Sequence[str] = (),
    stderr: bool = False,
) -> None:
    """`numbers` are the headings of the columns to align right."""
    from rich.table import Table

    grid = Table(box=None, show_header=bool(headings), pad_edge=False, header_style="bold")
    cells = [[_text(cell) for cell in row] for row in rows]
    for heading in headings or [""] * len(cells[0]):
        grid.add_column(heading, justify="right" if heading in numbers else "left", overflow="fold")
    for row in cells:
        grid.add_row(*row)
    _print(grid, stderr=stderr, soft_wrap=False)


def verbatim(text: str) -> None:
    print(printable(text))


def as_json(value: object) -> None:
    print(json.dumps(value, indent=2))


def count(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def dollars(amount: float) -> str:
    if 0 < amount < 0.0001:
        return "<$0.0001"
    return f"${amount:.4f}" if 0 < amount < 1 else f"${amount:,.2f}"


def size(number: float) -> str:
    from rich.filesize import decimal

    return decimal(int(number))


def duration(seconds: float) -> str:
    for unit, length in (("d", 86_400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:,.0f} {unit}"
    return f"{max(0, seconds):.0f} s"


def _text(*parts: Cell) -> "Text":
    from rich.text import Text

    pairs = ((part, "") if isinstance(part, str) else part for part in parts)
    return Text.assemble(*((printable(text), style) for text, style in pairs))


def _print(content: "RenderableType", *, stderr: bool, soft_wrap: bool) -> None:
    from rich.console import Console

    console = Console(stderr=stderr)
    if not console.is_terminal:
        console.width = _WIDTH_IN_A_PIPE
    console.print(content, soft_wrap=soft_wrap)
