"""The `pprmctl` program."""

import sys
from collections.abc import Sequence
from importlib import import_module, util
from typing import Annotated

import typer

from pprmctl import __version__
from pprmctl.cli.flags import add_command

# Under their headings in --help. Each is the function of that name in the module of that name, with _ for - and space.
COMMANDS = {
    "Problems and solutions": ("data", "sample", "search", "repair", "grade"),
    "Signals for steps": ("rollout", "judge", "score", "verify"),
    "Training": ("select-pairs", "train-rm", "train-policy", "export"),
    "Filtering with a guarantee": ("build-graph", "calibrate", "filter"),
    "Looking": ("show", "demo", "doctor"),
    "Evaluations": ("eval processbench", "eval bon", "eval accuracy", "eval coverage", "eval graph"),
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


def build_app(arguments: Sequence[str] = ()) -> typer.Typer:
    """If `arguments` begin with a command, only that one is loaded, which starts faster."""
    app = typer.Typer(
        callback=_program,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    evaluations = typer.Typer(no_args_is_help=True, help="Measure a reward model, another signal or a policy.")
    app.add_typer(evaluations, name="eval", rich_help_panel="Looking")
    panels = {name: panel for panel, names in COMMANDS.items() for name in names}
    typed = [name for name in panels if name.split() == list(arguments[: len(name.split())])]
    for name in typed or panels:
        module = name.replace("-", "_").replace(" ", "_")
        if util.find_spec(f"pprmctl.cli.{module}"):
            function = getattr(import_module(f"pprmctl.cli.{module}"), module)
            add_command(evaluations if name.startswith("eval ") else app, name, function, panels[name])
    return app


def main() -> None:
    build_app(sys.argv[1:])(prog_name="pprmctl")
