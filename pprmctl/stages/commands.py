"""The list of commands. A command's stage is imported only when it is used."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pprmctl.stages.stage import Stage

# Under their headings in --help.
COMMANDS = {
    "Get problems and solutions": ("data", "sample", "search", "repair", "grade"),
    "Rate each step": ("rollout", "judge", "score", "verify", "combine", "serve"),
    "Train a model": ("select-uncertain", "select-pairs", "train-rm", "train-policy", "export"),
    "Filter steps with a guarantee": ("build-graph", "calibrate", "filter"),
    "Evaluate": (
        "eval processbench",
        "eval prmbench",
        "eval bon",
        "eval accuracy",
        "eval coverage",
        "eval graph",
        "eval harness",
        "eval seeds",
    ),
    "Look at results": ("stats", "show", "report"),
    "Try it out": ("demo", "doctor"),
}
NAMES = tuple(name for names in COMMANDS.values() for name in names)


def function_name(command: str) -> str:
    """Returns the name of a command's Python function and of its module: `eval_bon` for `eval bon`."""
    return command.replace("-", "_").replace(" ", "_")


def stage_of(command: str) -> "type[Stage]":
    """Imports a command's stage: `EvalBonStage` for `eval bon`."""
    name = function_name(command)
    stage: type[Stage] = getattr(import_module(f"pprmctl.stages.{name}"), f"{name.title().replace('_', '')}Stage")
    return stage
