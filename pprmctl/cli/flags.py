"""Makes a command's parser from its stage."""

import contextlib
import inspect
from collections.abc import Callable
from dataclasses import MISSING
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import typer

from pprmctl.cli.session import ConsoleSettings
from pprmctl.settings import Option, all_options
from pprmctl.stages.stage import Stage


def value_type(declared: Option) -> Any:
    """Returns the type of one value of a flag. Where Python also takes objects, the flag takes their name or file."""
    several = declared.repeats or get_origin(declared.type) in (Union, UnionType)
    kind = get_args(declared.type)[0] if several else declared.type
    return kind if kind in (bool, int, float, Path) or get_origin(kind) is Literal else str


def _parameter(declared: Option) -> inspect.Parameter:
    # The parser supplies no defaults, since the stage must know which flags were given.
    kind, default = value_type(declared), MISSING if declared.default is MISSING and not declared.repeats else None
    if declared.repeats:
        kind = list[kind]  # type: ignore[valid-type]
    annotation = Annotated[kind | None if default is None else kind, typer.Option(*declared.flags)]  # type: ignore[valid-type]
    default = inspect.Parameter.empty if default is MISSING else default
    return inspect.Parameter(declared.name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


def command_app(stage: type[Stage[Any]], receive: Callable[[dict[str, Any]], object] = dict) -> typer.Typer:
    """Returns the parser of one command. Calling it passes the flags and `files`, as keywords, to `receive`."""
    parameters = list(map(_parameter, [*all_options(stage), *all_options(ConsoleSettings)]))
    if stage.argument:
        files = Annotated[list[str] | None, typer.Argument(metavar=stage.argument[0])]
        parameters.append(inspect.Parameter("files", inspect.Parameter.KEYWORD_ONLY, default=None, annotation=files))

    def run(**keywords: Any) -> None:
        receive(keywords)

    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
    app.command()(run)
    return app


def parsed(stage: type[Stage[Any]], arguments: list[str]) -> dict[str, Any] | None:
    """Returns a command's flags and `files` as keywords; or None if they are wrong, after printing why."""
    found: dict[str, Any] = {}
    with contextlib.suppress(SystemExit):  # typer exits in either case
        command_app(stage, found.update)(arguments, prog_name=f"pprmctl {stage.name}")
    return found or None
