"""The `pprmctl` program."""

from collections.abc import Callable
from typing import Annotated

import typer

from pprmctl import __version__
from pprmctl.cli.demo import demo
from pprmctl.cli.eval_bon import eval_bon
from pprmctl.cli.eval_processbench import eval_processbench
from pprmctl.cli.flags import add_command
from pprmctl.cli.grade import grade
from pprmctl.cli.rollout import rollout
from pprmctl.cli.sample import sample
from pprmctl.cli.score import score
from pprmctl.cli.select_pairs import select_pairs
from pprmctl.cli.show import show
from pprmctl.cli.train_rm import train_rm

_COMMANDS: dict[str, Callable[..., None]] = {
    "sample": sample,
    "rollout": rollout,
    "grade": grade,
    "select-pairs": select_pairs,
    "train-rm": train_rm,
    "score": score,
    "show": show,
    "demo": demo,
    "eval processbench": eval_processbench,
    "eval bon": eval_bon,
}


def _print_version(asked: bool) -> None:
    if asked:
        print(f"pprmctl {__version__}")
        raise typer.Exit


def _program(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Find the wrong step in a language model's maths solution, and train models to make fewer.

    Commands read and write JSON Lines, so they join in pipes. `pprmctl demo` runs the whole pipeline, small.
    """


def build_app() -> typer.Typer:
    app = typer.Typer(
        callback=_program,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    evaluations = typer.Typer(no_args_is_help=True, help="Measure a reward model or any other signal.")
    app.add_typer(evaluations, name="eval")
    for name, function in _COMMANDS.items():
        add_command(evaluations if name.startswith("eval ") else app, name, function)
    return app


def main() -> None:
    build_app()(prog_name="pprmctl")
