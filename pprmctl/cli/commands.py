"""The list of commands."""

import ast
from collections.abc import Callable
from importlib import import_module
from pathlib import Path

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


def _module_of(name: str) -> str:
    """`eval bon` is the function `eval_bon` in the module `eval_bon`."""
    return name.replace("-", "_").replace(" ", "_")


def paragraphs_of(name: str) -> list[str]:
    """The command's docstring. It is read from the source, since importing every command would slow --help."""
    module = _module_of(name)
    body = ast.parse(Path(__file__).with_name(f"{module}.py").read_bytes()).body
    [function] = (node for node in body if isinstance(node, ast.FunctionDef) and node.name == module)
    return [" ".join(text.split()) for text in (ast.get_docstring(function) or "").split("\n\n")]


def function_of(name: str) -> Callable[..., None]:
    module = _module_of(name)
    function: Callable[..., None] = getattr(import_module(f"pprmctl.cli.{module}"), module)
    return function
