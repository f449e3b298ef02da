"""The settings that several stages declare alike."""

from dataclasses import dataclass
from typing import Any

from pprmctl.settings import Settings, option

SIGNAL_HELP = "The signal to use. Default: step_combined, or else the only one present."


@dataclass(frozen=True)
class SignalSettings(Settings):
    """The signal to go by, and its threshold."""

    title = "Signal"

    signal: str | None = option(SIGNAL_HELP, default=None, metavar="FIELD")
    threshold: float | None = option(
        "Where a step turns good. Default: the threshold stored with the signal; else above 0 for step_values, and "
        "from 0.5 up for others.",
        default=None,
    )


def grouped_option() -> Any:
    """Declares `grouped`, for a stage that works by problem."""
    text = "Stream: each problem's solutions are adjacent. Fails if they are not."
    return option(text, default=False, affects_result=False)


def field_option(usual: str) -> Any:
    """Declares `field`, for a stage that writes a signal."""
    return option("The name of the signal to write.", "--as", default=usual, metavar="FIELD")


def signals_option() -> Any:
    """Declares `signal`, for an evaluation that can compare several."""
    return option(f"{SIGNAL_HELP} May repeat.", default=(), metavar="FIELD")


def truth_option() -> Any:
    """Declares `truth`, for an evaluation of final answers."""
    text = "Whether a solution is right. Records without `correct` get graded."
    return option(text, default="correct", metavar="FIELD")


def plot_option() -> Any:
    """Declares `plot`, for an evaluation that has a figure."""
    return option("Draw the result as .png, .svg or .pdf.", default=None, metavar="FILE")


def by_option() -> Any:
    """Declares `by`, for a stage that gives figures."""
    text = "Also give the figures for each value of this field, such as level or generator."
    return option(text, default=None, metavar="FIELD")
