from pathlib import Path
from typing import Annotated

import typer

from pprmctl.cli.flags import Files
from pprmctl.cli.session import Session
from pprmctl.errors import UsageError
from pprmctl.files.settings import InputSettings, OutputSettings
from pprmctl.filtering.settings import FilterMethod


def filter(
    session: Session,
    reading: InputSettings,
    output: OutputSettings,
    calibration_file: Annotated[
        Path, typer.Option("--calibration", metavar="FILE", help="What `pprmctl calibrate` wrote.")
    ],
    files: Files = None,
    abstract: Annotated[bool, typer.Option("--abstract", help="Mask the numbers in `filtered`.")] = False,
    signal: Annotated[
        str | None, typer.Option(metavar="FIELD", help="Fail unless the calibration is for this signal.")
    ] = None,
    method: Annotated[FilterMethod | None, typer.Option(help="Fail unless the calibration is for this method.")] = None,
) -> None:
    """Keep the steps that a calibration trusts, with all that they need; adds kept and filtered.

    Example: pprmctl build-graph new.jsonl | pprmctl filter --calibration calibration.json | pprmctl show
    """
    from pprmctl.filtering.conformal.calibration import read_calibration
    from pprmctl.records.fields import is_independent

    calibration = read_calibration(calibration_file)
    for flag, asked, made in (("--signal", signal, calibration.signal), ("--method", method, calibration.method)):
        if asked not in (None, made):
            raise UsageError(f"{calibration_file} is for {flag} {made}; run `pprmctl calibrate {flag} {asked}`")
    if output.output and output.output.exists() and output.output.samefile(calibration_file):
        raise UsageError(f"{output.output} is the calibration; write to another file")
    reader = session.reader(files, calibration.check, reading)
    with session.stage(reader, output, calibration=calibration.model_dump(), abstract=abstract) as stage:
        for task in stage.record_tasks() or ():
            record = calibration.apply(task.records[0], abstract=abstract)
            session.tally["steps kept"] += len(record["kept"])
            session.tally["steps dropped"] += len(record.get("steps") or record[calibration.signal]) - len(
                record["kept"]
            )
            session.tally["not independent, so outside the guarantee"] += not is_independent(record)
            stage.finish(task, [record])
