"""Makes commands of functions whose parameters are groups of settings, and holds the flags that commands share."""

import inspect
from collections.abc import Callable
from dataclasses import MISSING, dataclass, fields
from pathlib import Path
from typing import Annotated, Any, get_args, get_origin

import typer

from pprmctl.cli.session import ConsoleSettings, Session
from pprmctl.errors import UsageError
from pprmctl.settings import Settings, option

Files = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[FILE]...", help="Files, or names of data sets. None, or -, is standard input.", show_default=False
    ),
]
Grouped = Annotated[
    bool, typer.Option("--grouped", help="Stream: each problem's solutions are adjacent. Fails if they are not.")
]
SignalField = Annotated[
    str | None, typer.Option("--signal", metavar="FIELD", help="The signal to use. Default: the only one present.")
]
As = Annotated[str, typer.Option("--as", metavar="FIELD", help="The name of the signal to write.")]
SignalFields = Annotated[
    list[str] | None,
    typer.Option("--signal", metavar="FIELD", help="The signal to use. May repeat. Default: the only one present."),
]
Truth = Annotated[
    str, typer.Option(metavar="FIELD", help="Whether a solution is right. Records without `correct` get graded.")
]
Compare = Annotated[
    bool, typer.Option("--compare", help="Make each FILE a run of its own, and test the others against the first.")
]
Predictions = Annotated[Path | None, typer.Option(metavar="FILE", help="Also write each item's prediction here.")]


def _check_plot(path: Path | None) -> Path | None:
    if path and path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise typer.BadParameter("the name must end in .png, .svg or .pdf")
    return path


Plot = Annotated[
    Path | None, typer.Option(metavar="FILE", callback=_check_plot, help="Draw the result as .png, .svg or .pdf.")
]


@dataclass(frozen=True)
class SignalSettings(Settings):
    title = "Signal"

    signal: str | None = option("The signal to use. Default: the only one present.", default=None, metavar="FIELD")
    threshold: float | None = option(
        "Where a step turns good. Default: above 0 for step_values, from 0.5 up for others.", default=None
    )


@dataclass(frozen=True)
class ResultSettings(Settings):
    title = "Input and output"

    json: bool = option("Print one JSON object, as when piped, instead of a table.", default=False)
    markdown: bool = option("Print the table as Markdown.", default=False)
    output: Path | None = option(
        "Write the JSON object to FILE; or Markdown, if it ends in .md.", "-o", "--output", default=None, metavar="FILE"
    )

    def __post_init__(self) -> None:
        if self.json and self.markdown:
            raise UsageError("--json and --markdown both go to standard output; choose one")


def _group_of(annotation: Any) -> type[Settings] | None:
    """The group that a parameter stands for. With `| None`, it is left out when its required flag is."""
    kinds = (annotation, *get_args(annotation)) if get_origin(annotation) is not Annotated else ()
    return next((kind for kind in kinds if inspect.isclass(kind) and issubclass(kind, Settings)), None)


def _flags_of(name: str, group: type[Settings], *, optional: bool) -> list[inspect.Parameter]:
    parameters = []
    for item in sorted(fields(group), key=lambda item: item.default is not MISSING):
        described, kind, default = item.metadata["option"], item.type, item.default
        if get_origin(kind) is tuple:
            kind, default = list[str], None
        if default is MISSING:
            default = None if optional else inspect.Parameter.empty
        flag = typer.Option(
            *described.names(item.name),
            help=described.help,
            metavar=described.metavar,
            rich_help_panel=group.title,
        )
        parameters.append(
            inspect.Parameter(
                f"{name}__{item.name}",
                inspect.Parameter.KEYWORD_ONLY,
                default=default,
                annotation=Annotated[kind, flag],
            )
        )
    return parameters


def _gather(name: str, group: type[Settings], values: dict[str, Any]) -> Settings | None:
    given = {item.name: values.pop(f"{name}__{item.name}") for item in fields(group)}
    if any(item.default is MISSING and given[item.name] is None for item in fields(group)):
        return None
    return group(**{key: tuple(v) if isinstance(v, list) else v for key, v in given.items() if v is not None})


def _own_parameters(function: Callable[..., None]) -> list[inspect.Parameter]:
    return list(inspect.signature(function).parameters.values())[1:]


def parameters_of(function: Callable[..., None]) -> list[inspect.Parameter]:
    """`function` takes a `Session`, then any mix of typer parameters and `Settings` groups, spelt out here."""
    parameters = []
    for parameter in _own_parameters(function):
        if group := _group_of(parameter.annotation):
            parameters += _flags_of(parameter.name, group, optional=group is not parameter.annotation)
        else:
            parameters.append(parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY))
    return parameters + _flags_of("console", ConsoleSettings, optional=False)


def command_app(name: str, function: Callable[..., None]) -> typer.Typer:
    """The parser of one command, whose `name` is as typed."""
    parameters = parameters_of(function)
    groups = {own.name: group for own in _own_parameters(function) if (group := _group_of(own.annotation))}

    def run(**values: Any) -> None:
        session = Session(name, ConsoleSettings(values.pop("console__quiet"), values.pop("console__debug")))
        with session.running():
            settings = {key: _gather(key, group, values) for key, group in groups.items()}
            function(session, **values, **settings)

    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
    app.command()(run)
    return app


def check_signal_name(name: str, usual: str) -> None:
    from pprmctl.records.fields import is_reserved

    if name != usual and is_reserved(name):
        raise UsageError(f"--as {name!r} would overwrite a field with another meaning; choose a new name")
