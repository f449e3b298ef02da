from itertools import product
from typing import Annotated, get_args

import typer

from pprmctl.cli.flags import Files, Plot, ResultSettings, SignalField
from pprmctl.cli.session import Session
from pprmctl.files.settings import InputSettings
from pprmctl.filtering.settings import (
    BETA_HELP,
    METHOD_HELP,
    AncestorMean,
    FilterMethod,
    GuaranteeSettings,
    RiskSettings,
    TruthSettings,
)

_ALPHAS = (0.05, 0.1, 0.2)
_REPEAT = "Repeat it to compare."


def eval_coverage(
    session: Session,
    truth: TruthSettings,
    reading: InputSettings,
    shown: ResultSettings,
    files: Files = None,
    signal: SignalField = None,
    alpha: Annotated[
        list[float] | None,
        typer.Option(
            metavar="NUMBER",
            help="The share of solutions that may keep an unsound step; may repeat. Default: 0.05, 0.1, 0.2.",
        ),
    ] = None,
    method: Annotated[
        list[str] | None,
        typer.Option(metavar="|".join(get_args(FilterMethod)), help=f"{METHOD_HELP} {_REPEAT} Default: graph."),
    ] = None,
    beta: Annotated[
        list[float] | None, typer.Option(metavar="NUMBER", help=f"{BETA_HELP} {_REPEAT} Default: 0.")
    ] = None,
    ancestor_mean: Annotated[
        list[str] | None,
        typer.Option(metavar="MEAN", help=f"One of {', '.join(get_args(AncestorMean))}. {_REPEAT} Default: harmonic."),
    ] = None,
    splits: Annotated[int, typer.Option(min=1, help="How many random halves to calibrate and test on.")] = 200,
    seed: Annotated[int, typer.Option(min=0, help="Fixes the halves.")] = 0,
    plot: Plot = None,
) -> None:
    """How often the filter keeps no unsound step, and how many sound steps it keeps, at each alpha.

    Example: pprmctl build-graph labelled.jsonl | pprmctl eval coverage --method chain --method graph --plot c.png
    """
    from pprmctl.cli.calibrate import read_calibration_set
    from pprmctl.cli.results import print_result
    from pprmctl.evaluation.coverage import evaluate_coverage
    from pprmctl.reports.filter_tables import coverage_reports

    alphas = [GuaranteeSettings(each).alpha for each in dict.fromkeys(alpha or _ALPHAS)]
    asked = product(
        method or [RiskSettings.method], beta or [RiskSettings.beta], ancestor_mean or [RiskSettings.ancestor_mean]
    )
    settings = list(dict.fromkeys(RiskSettings(*each) for each in asked))  # type: ignore[arg-type]
    session.will_write(shown.output, plot)
    data = read_calibration_set(session, files, reading, signal, truth.truth)
    result = evaluate_coverage(data, alphas, settings, splits, seed)
    print_result(session, result, coverage_reports, shown)
    if plot:
        from pprmctl.reports.filter_plots import plot_coverage

        plot_coverage(result, plot)
