"""The list of commands. A command's stage is imported only when it is used."""

from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pprmctl.stages.stage import Stage

# Each folder of stages/, with its heading in --help and its commands.
_FOLDERS = {
    "solve": ("Get problems and solutions", ("data", "sample", "pick", "search", "repair", "grade")),
    "rate": ("Rate each step", ("rollout", "judge", "score", "verify", "combine", "label", "serve")),
    "train": ("Train a model", ("select-uncertain", "select-pairs", "train-rm", "train-policy", "export")),
    "filter": ("Filter steps with a guarantee", ("build-graph", "calibrate", "filter")),
    "evaluate": (
        "Evaluate",
        (
            *("eval processbench", "eval prmbench", "eval bon", "eval accuracy", "eval robustness"),
            *("eval coverage", "eval graph", "eval harness", "eval seeds"),
        ),
    ),
    "view": ("Look at results", ("stats", "show", "report")),
    "try_out": ("Try it out", ("demo", "doctor")),
}
COMMANDS = dict(_FOLDERS.values())
FOLDER_OF = {name: folder for folder, (_, names) in _FOLDERS.items() for name in names}
NAMES = tuple(FOLDER_OF)


def function_name(command: str) -> str:
    """Returns the name of a command's Python function and of its module: `eval_bon` for `eval bon`."""
    return command.replace("-", "_").replace(" ", "_")


def function_of(command: str) -> Callable[..., Any]:
    """Imports a command's Python function."""
    name = function_name(command)
    function: Callable[..., Any] = getattr(import_module(f"pprmctl.stages.{FOLDER_OF[command]}.{name}"), name)
    return function


def stage_of(command: str) -> "type[Stage[Any]]":
    """Imports a command's stage, which stands beside its function: `EvalBonStage` for `eval bon`."""
    function = function_of(command)
    stage: type[Stage[Any]] = function.__globals__[f"{function.__name__.title().replace('_', '')}Stage"]
    return stage
