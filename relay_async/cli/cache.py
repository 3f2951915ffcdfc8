"""`relay-async cache`."""

import json as json_module
import sys
from collections import Counter, defaultdict
from heapq import nlargest
from operator import itemgetter
from pathlib import Path
from time import time
from typing import TYPE_CHECKING, Annotated, Any

import typer

from relay_async.cli import output
from relay_async.cli.configs import ConfigOption, JsonOption

if TYPE_CHECKING:
    from relay_async.cache.entry import Entry
    from relay_async.cli.shelf import Shelf

app = typer.Typer(
    help="Inspect or delete entries.\n\nBy default, those that run stored from this folder.",
    no_args_is_help=True,
)

NamespaceOption = Annotated[
    str | None, typer.Option("--namespace", metavar="NAME", help="Another namespace.")
]
RecordingsOption = Annotated[
    Path | None, typer.Option("--recordings", metavar="DIR", help="A folder from run --record.")
]

_KEY_HELP = "A key, or enough of its first digits."
_SHORT_KEY = 12


@app.command()
def ls(
    limit: Annotated[
        int | None,
        typer.Option(min=0, metavar="N", help="0 lists all. Default: 50, or all with --json."),
    ] = None,
    config: ConfigOption = None,
    namespace: NamespaceOption = None,
    recordings: RecordingsOption = None,
    json: JsonOption = False,
) -> None:
    """List entries, newest first."""
    shelf = _open(config, namespace, recordings)
    found = _all_facts(shelf)
    limit = (0 if json else 50) if limit is None else limit
    shown = nlargest(limit or len(found), found, key=itemgetter("created"))
    if json:
        output.as_json(shown)
        return
    if shown:
        rows = [
            (
                (facts["key"][:_SHORT_KEY], "cyan"),
                _label(facts),
                *_amounts(facts),
                output.duration(time() - facts["created"]),
                _remaining(facts),
            )
            for facts in shown
        ]
        numbers = ("Tokens", "Cost", "Size", "Age", "Expires")
        output.table(rows, headings=("Key", "Model", *numbers), numbers=numbers)
    part = f"{len(shown):,} of " if len(shown) < len(found) else ""
    output.say((f"{part}{_entries(len(found))} in {shelf}", "dim"))


@app.command()
def show(
    key: Annotated[str, typer.Argument(metavar="KEY", help=_KEY_HELP)],
    config: ConfigOption = None,
    namespace: NamespaceOption = None,
    recordings: RecordingsOption = None,
    json: JsonOption = False,
) -> None:
    """Show one entry and its answer."""
    shelf = _open(config, namespace, recordings)

    async def read() -> "Entry":
        return await shelf.entry(await shelf.key_from(key))

    entry = shelf.run(read)
    facts = _facts(entry)
    try:
        answer = json_module.loads(entry.body)
    except ValueError:
        answer = entry.body.decode(errors="backslashreplace")
    if json:
        output.as_json({**facts, "answer": answer})
        return
    lines = {
        "Key": entry.key,
        "Name": f"{entry.name} ({entry.surface})" if entry.surface else entry.name,
        "Model": entry.model or "-",
        **dict(zip(("Tokens", "Cost", "Size"), _amounts(facts), strict=True)),
        "Age": output.duration(time() - entry.created),
        "Expires": _remaining(facts),
    }
    for name, value in lines.items():
        output.say((f"{name:<9}", "bold"), value)
    if not isinstance(answer, str):
        answer = json_module.dumps(answer, indent=2, ensure_ascii=False)
    output.verbatim(f"\n{answer}")


@app.command()
def rm(
    keys: Annotated[list[str], typer.Argument(metavar="KEY", help=_KEY_HELP)],
    config: ConfigOption = None,
    namespace: NamespaceOption = None,
    recordings: RecordingsOption = None,
    json: JsonOption = False,
) -> None:
    """Delete entries, so that their next calls run live."""
    shelf = _open(config, namespace, recordings)

    async def remove() -> int:
        whole_keys = dict.fromkeys([await shelf.key_from(key) for key in keys])
        absent = [key for key in whole_keys if not await shelf.backend.delete(shelf.namespace, key)]
        if absent:
            raise shelf.absent(absent[0])
        return len(whole_keys)

    _report_removed(shelf, shelf.run(remove), json=json)


@app.command()
def clear(
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask at a terminal.")] = False,
    config: ConfigOption = None,
    namespace: NamespaceOption = None,
    recordings: RecordingsOption = None,
    json: JsonOption = False,
) -> None:
    """Delete all of the namespace's entries."""
    shelf = _open(config, namespace, recordings)
    if not yes and sys.stdin and sys.stdin.isatty():
        output.say(f"This deletes every entry in {shelf}.", stderr=True)
        typer.confirm("Go on?", abort=True, err=True)
    _report_removed(shelf, shelf.run(lambda: shelf.backend.clear(shelf.namespace)), json=json)


@app.command()
def stats(
    config: ConfigOption = None,
    namespace: NamespaceOption = None,
    recordings: RecordingsOption = None,
    json: JsonOption = False,
) -> None:
    """Add up what is stored, and what it cost to get."""
    shelf = _open(config, namespace, recordings)
    total = Counter(entries=0, tokens=0, cost_usd=0, bytes=0)
    by_model = defaultdict[str, Counter[str]](total.copy)
    found = _all_facts(shelf)
    for facts in found:
        by_model[_label(facts)].update({name: facts.get(name) or 0 for name in total}, entries=1)
    for amounts in by_model.values():
        total.update(amounts)
    if json:
        place = {"namespace": shelf.namespace, "backend": shelf.kind}
        output.as_json({**place, **total, "by_model": by_model})
        return
    if found:
        groups: list[tuple[output.Cell, Counter[str]]] = [*sorted(by_model.items())]
        rows = [
            (label, f"{amounts['entries']:,}", *_amounts(amounts))
            for label, amounts in [*groups, (("Total", "bold"), total)]
        ]
        numbers = ("Entries", "Tokens", "Cost", "Size")
        output.table(rows, headings=("Model", *numbers), numbers=numbers)
    output.say((f"{_entries(len(found))} in {shelf}", "dim"))


def _open(config: Path | None, namespace: str | None, recordings: Path | None) -> "Shelf":
    from relay_async.cli.shelf import Shelf

    return Shelf(config, namespace, recordings)


def _all_facts(shelf: "Shelf") -> list[dict[str, Any]]:
    async def read() -> list[dict[str, Any]]:
        return [_facts(entry) async for entry in shelf.entries()]

    return shelf.run(read)


def _facts(entry: "Entry") -> dict[str, Any]:
    names = ("key", "name", "surface", "model", "tokens", "cost_usd", "created", "ttl_seconds")
    return {**{name: getattr(entry, name) for name in names}, "bytes": len(entry.body)}


def _label(facts: dict[str, Any]) -> str:
    """On one line, since a provider chose the model's name."""
    return " ".join(str(facts["model"] or facts["name"]).split())


def _amounts(facts: dict[str, Any]) -> tuple[str, str, str]:
    tokens, cost = facts["tokens"], facts["cost_usd"]
    return (
        f"{tokens:,}" if tokens else "-",
        output.dollars(cost) if cost else "-",
        output.size(facts["bytes"]),
    )


def _remaining(facts: dict[str, Any]) -> str:
    if facts["ttl_seconds"] is None:
        return "never"
    return f"in {output.duration(facts['created'] + facts['ttl_seconds'] - time())}"


def _entries(number: int) -> str:
    return output.count(number, "entry", "entries")


def _report_removed(shelf: "Shelf", number: int, *, json: bool) -> None:
    if json:
        output.as_json({"removed": number})
    else:
        output.say(f"Removed {_entries(number)} from {shelf}")
