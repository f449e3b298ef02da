import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pprmctl.errors import PprmctlError, UsageError
from pprmctl.files.formats import read_values
from pprmctl.files.reading import STDIN, Source, source_name
from pprmctl.pipeline.runner import Run
from pprmctl.reports.saved_results import command_behind, over_seeds, refusing_damage, seeds_reports
from pprmctl.stages.calls import Input, StrPath, run_stage
from pprmctl.stages.results import Result, ResultSettings, publish
from pprmctl.stages.stage import Stage


def eval_seeds(records: Input, *, output: StrPath | None = None, **settings: Any) -> Result:
    """Give the mean and standard deviation of an evaluation's figures over runs with several seeds.

    It reads the JSON that each run wrote. Given one result, it lays that out as its own command would.

    Example: pprmctl eval seeds seed-0.json seed-1.json seed-2.json -o table.md

    `settings` takes the other flags of `pprmctl eval seeds --help` as keywords.

    >>> runs = [pprmctl.eval_accuracy([{"problem": "1+2", "correct": right}]) for right in (True, False)]
    >>> pprmctl.eval_seeds(runs)["rows"][0]["figures"]["accuracy"]["mean"]
    0.5
    """
    return run_stage(EvalSeedsStage, records, output=output, **settings)


def _values(source: Source) -> Iterator[Any]:
    if not isinstance(source, str | os.PathLike):
        yield from source  # type: ignore[misc]
        return
    if source == STDIN and os.isatty(0):
        raise UsageError("no input: name the results' files")
    with open(0, "rb", closefd=False) if source == STDIN else Path(source).open("rb") as file:
        yield from (value for _, value in read_values(file, source_name(source)))


@dataclass(kw_only=True)
class EvalSeedsStage(Stage[Result]):
    """Reads saved results, and sums them up."""

    name = "eval seeds"
    argument = ("[FILE]...", "Results of one evaluation, as JSON. None, or -, is standard input.")

    shown: ResultSettings

    def execute(self, run: Run, sources: Sequence[Source]) -> Result:
        run.outputs.claim(self.shown.output)
        results = []
        paths = [Path(source).resolve() for source in sources if isinstance(source, str | os.PathLike)]
        if twice := [path for path in paths if paths.count(path) > 1]:
            raise UsageError(f"{twice[0].name} is named twice, which would make the spread too small")
        for path in paths:
            run.outputs.protect_file(path)
        for source in sources or ([STDIN] if run.outputs.stdout else []):
            if not (values := list(_values(source))):
                raise PprmctlError(f"{source_name(source)} holds no result; did its evaluation fail?")
            for value in values:
                if not isinstance(value, Mapping) or command_behind(value) is None:
                    raise PprmctlError(f"{source_name(source)} is no evaluation's result; save one with `output=`")
                results.append(dict(value))
        if not results:
            raise PprmctlError("there is no result to read")
        with refusing_damage("a result"):
            result = over_seeds(results) if len(results) > 1 else results[0]
            seeds_reports(result)
        run.counts.update(results[0].get("counts") or {} if len(results) == 1 else {})
        return publish(run, self, self.shown, result, seeds_reports)
