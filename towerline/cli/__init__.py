"""The `towerline` command. Commands import heavy libraries only when they run."""

import sys
from typing import Annotated

import typer

import towerline
from towerline.cli import models, runs, schedule
from towerline.cli.compile import compile_pipeline
from towerline.cli.deploy import deploy
from towerline.cli.eject import eject
from towerline.cli.forget import forget
from towerline.cli.init import init
from towerline.cli.options import err
from towerline.cli.recommend import recommend, rerank
from towerline.cli.related import similar, together
from towerline.cli.run import run
from towerline.cli.serve import serve
from towerline.cli.submit import submit
from towerline.errors import TowerlineError
from towerline.process import reduce_garbage_collection

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.command()(init)
app.command()(run)
app.command()(recommend)
app.command()(similar)
app.command()(together)
app.command()(rerank)
app.command()(serve)
app.command("compile")(compile_pipeline)
app.command()(submit)
app.command()(deploy)
app.command()(eject)
app.command()(forget)
app.add_typer(schedule.app, name="schedule")
app.add_typer(runs.app, name="runs")
app.add_typer(models.app, name="models")


def _print_version(asked: bool) -> None:
    if asked:
        print(f"towerline {towerline.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Turn an event log into a trained, evaluated and versioned two-tower recommender."""


def main() -> None:
    reduce_garbage_collection()
    try:
        app(prog_name="towerline")
    except (TowerlineError, OSError) as error:
        err.print(f"Error: {error}", style="red", soft_wrap=True)
        sys.exit(1)
