import logging
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pprmctl.cli.flags import Files, SignalField
from pprmctl.cli.session import Session
from pprmctl.errors import PprmctlError
from pprmctl.files.settings import InputSettings
from pprmctl.filtering.settings import GuaranteeSettings, RiskSettings, TruthSettings

if TYPE_CHECKING:
    from pprmctl.filtering.conformal.calibration_set import CalibrationSet
    from pprmctl.records.fields import Record, Row

_log = logging.getLogger(__name__)


def read_calibration_set(
    session: Session, files: list[str] | None, reading: InputSettings, signal: str | None, truth: str | None
) -> "CalibrationSet":
    from pprmctl.filtering.conformal.calibration_set import CalibrationSet, check_example
    from pprmctl.pipeline.concurrency import peek
    from pprmctl.records.fields import is_independent
    from pprmctl.records.signals import SignalChoice

    choice = SignalChoice(signal, None, besides=truth)

    def check(record: "Record") -> None:
        if is_independent(record):
            choice.check(record)
            check_example(record, choice.signal, truth)

    def independent(rows: Iterable["Row"]) -> Iterator["Record"]:
        for row in rows:
            session.tally["read"] += 1
            if is_independent(row.record):
                yield row.record
            else:
                session.tally["left out as not independent"] += 1

    with session.reader(files, check, reading) as reader:
        first, records = peek(independent(reader))
        if first is None:
            raise PprmctlError("there is no labelled, independent solution to calibrate on")
        return CalibrationSet(records, choice.signal, truth)


def calibrate(
    session: Session,
    guarantee: GuaranteeSettings,
    truth: TruthSettings,
    risk: RiskSettings,
    reading: InputSettings,
    files: Files = None,
    signal: SignalField = None,
    output: Annotated[
        Path | None, typer.Option("-o", "--output", metavar="FILE", help="Write to FILE once complete.")
    ] = None,
) -> None:
    """Find the threshold at which `filter` keeps an unsound step in at most a share alpha of solutions.

    Example: pprmctl build-graph labelled.jsonl | pprmctl calibrate --alpha 0.1 -o calibration.json
    """
    from pprmctl.files.versioned import as_json
    from pprmctl.filtering.conformal import calibration

    session.will_write(output)
    data = read_calibration_set(session, files, reading, signal, truth.truth)
    found = calibration.calibrate(data, guarantee.alpha, risk)
    with session.whole_output(output) as stream:
        stream.write(as_json(found))
    session.tally["further solutions of a problem passed over"] = len(data.examples) - found.n
    if found.threshold == "infinity":
        _log.warning("few solutions could keep an unsound step, so `filter` will drop only 0, null and what needs them")
    elif found.threshold == 0:
        _log.warning(
            "even steps with a perfect signal are unsound too often for this alpha: `filter` will keep them in about "
            "%.0f%% of solutions, picked by id, and keep nothing in the rest; use a better signal, or raise --alpha",
            100 * int(found.tie_break, 16) / 16 ** len(found.tie_break),
        )
    _log.info(
        "at least %g%% of new solutions like these will keep only steps sound by %s; of wrong ones alone, fewer",
        100 * (1 - found.alpha),
        found.truth,
    )
