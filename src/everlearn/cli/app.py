"""The list of commands."""

from typing import Annotated

import typer

import everlearn
from everlearn.cli.demo import demo
from everlearn.cli.methods import methods
from everlearn.cli.presets import presets
from everlearn.cli.report import report
from everlearn.cli.run import run
from everlearn.cli.sweep import sweep

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


def _print_version(wanted: bool) -> None:
    if wanted:
        print("everlearn", everlearn.__version__)
        raise typer.Exit


@app.callback()
def _everlearn(
    version: Annotated[
        bool,
        typer.Option("--version", help="Show the version.", callback=_print_version, is_eager=True),
    ] = False,
) -> None:
    """Image classifiers that learn from a stream, in one pass, without forgetting."""


app.command()(demo)
app.command()(run)
app.command()(sweep)
app.command()(report)
app.command()(methods)
app.command()(presets)
