"""The list of commands."""

import re
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

import everlearn
from everlearn.cli.audit import audit
from everlearn.cli.cache import cache
from everlearn.cli.crop import crop
from everlearn.cli.demo import demo
from everlearn.cli.discover import discover
from everlearn.cli.evaluate import evaluate
from everlearn.cli.explain import explain
from everlearn.cli.export import export
from everlearn.cli.forget import forget, remove
from everlearn.cli.history import history
from everlearn.cli.info import info
from everlearn.cli.learn import learn
from everlearn.cli.merge import merge
from everlearn.cli.methods import methods
from everlearn.cli.predict import predict
from everlearn.cli.presets import presets
from everlearn.cli.relabel import relabel
from everlearn.cli.rename import rename
from everlearn.cli.report import report
from everlearn.cli.run import run
from everlearn.cli.serve import serve
from everlearn.cli.suggest import suggest
from everlearn.cli.sweep import sweep
from everlearn.cli.tune import tune
from everlearn.cli.undo import redo, restore, undo
from everlearn.cli.watch import watch
from everlearn.core.extras import require_extra


class _Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except Exception as error:
            if message := getattr(error, "message", None):  # a stray address may hold a password
                vars(error)["message"] = re.sub(r"://.*[^\s)'.]|\S+@\S+", "...", message)
            raise

    def format_options(self, ctx: Any, formatter: Any) -> None:
        for param in self.params:
            if param.param_type_name == "argument":  # without Python's name for its type
                vars(param)["display_type_rich"] = lambda ctx: ""
        super().format_options(ctx, formatter)


class _App(typer.Typer):
    def command(self, *arguments: Any, **options: Any) -> Any:
        return super().command(*arguments, cls=_Command, **options)


app = _App(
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


def _research(command: Callable[..., None]) -> Callable[..., None]:
    @wraps(command)
    def checked(*arguments: Any, **options: Any) -> None:
        require_extra("research", f"The command {command.__name__}")
        command(*arguments, **options)

    return checked


@app.callback()
def _everlearn(
    version: Annotated[
        bool,
        typer.Option("--version", help="Show the version.", callback=_print_version, is_eager=True),
    ] = False,
) -> None:
    """Image classifiers that learn from a stream, in one pass, without forgetting."""


app.command()(_research(demo))
app.command()(_research(run))
app.command()(_research(sweep))
app.command()(_research(report))
app.command()(_research(methods))
app.command()(_research(presets))
app.command()(learn)
app.command()(predict)
app.command()(serve)
app.command()(watch)
app.command()(evaluate)
app.command()(audit)
app.command()(tune)
app.command()(suggest)
app.command()(discover)
app.command()(explain)
app.command()(history)
app.command()(undo)
app.command()(redo)
app.command()(relabel)
app.command()(remove)
app.command()(restore)
app.command()(forget)
app.command()(rename)
app.command()(crop)
app.command()(merge)
app.command()(info)
app.command()(export)
app.command()(cache)
