"""The list of commands."""

from collections.abc import Callable
from importlib import import_module

INTRODUCTION = (
    "Find the wrong step in a language model's maths solution, and train models to make fewer.",
    "Commands read and write JSON Lines, so they join in pipes. `pprmctl demo` runs the whole pipeline, small.",
)
# Under their headings in --help.
COMMANDS = {
    "Problems and solutions": ("data", "sample", "search", "repair", "grade"),
    "Signals for steps": ("rollout", "judge", "score", "verify"),
    "Training": ("select-pairs", "train-rm", "train-policy", "export"),
    "Filtering with a guarantee": ("build-graph", "calibrate", "filter"),
    "Evaluations": ("eval processbench", "eval bon", "eval accuracy", "eval coverage", "eval graph"),
    "Looking": ("show", "demo", "doctor"),
}
NAMES = tuple(name for names in COMMANDS.values() for name in names)


def function_of(name: str) -> Callable[..., None]:
    """`eval bon` is the function `eval_bon` in the module `eval_bon`."""
    module = name.replace("-", "_").replace(" ", "_")
    function: Callable[..., None] = getattr(import_module(f"pprmctl.cli.{module}"), module)
    return function
