"""The `relay-async` command. Commands import what they need late, to start quickly."""

import sys
from typing import Annotated

import typer

from relay_async.cli import cache, doctor, init, output, run, serve
from relay_async.errors import RelayError

app = typer.Typer(
    help="Cache LLM calls: for one command, as a gateway, or as recordings for tests.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
app.command(context_settings={"allow_interspersed_args": False})(run.run)
app.command()(serve.serve)
app.command()(doctor.doctor)
app.command()(init.init)
app.add_typer(cache.app, name="cache")


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"relay-async {version('relay-async')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option("--version", help="Show the version.", callback=_show_version, is_eager=True),
    ] = False,
) -> None:
    pass


def main() -> None:
    output.prepare()
    try:
        app(prog_name="relay-async")
    except (RelayError, OSError) as error:
        output.complain(str(error))
        sys.exit(1)
