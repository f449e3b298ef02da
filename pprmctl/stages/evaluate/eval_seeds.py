import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pprmctl.errors import PprmctlError, UsageError
from pprmctl.files.formats import read_values
from pprmctl.files.reading import STDIN, Source, source_name
from pprmctl.papers.comparison import paper_reports, standing
from pprmctl.papers.figures import paper_table
from pprmctl.pipeline.runner import Run
from pprmctl.reports.saved_results import command_behind, over_seeds, refusing_damage
from pprmctl.settings import Unused, needing, option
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


def _named_from_its_folder(result: Result, source: Source) -> Result:
    """The harness names a policy by its path, and each seed keeps its policies in a folder of its own."""
    if not isinstance(source, str | os.PathLike) or command_behind(result) != "eval harness":
        return result
    if "runs" in result:
        return result | {"runs": [_named_from_its_folder(run, source) for run in result["runs"]]}
    return result | {"model": result["model"].removeprefix(f"{os.path.dirname(source)}/")}  # noqa: PTH120


@dataclass(kw_only=True)
class EvalSeedsStage(Stage[Result]):
    """Reads saved results, and sums them up."""

    name = "eval seeds"
    argument = ("[FILE]...", "Results of one evaluation, as JSON. None, or -, is standard input.")

    shown: ResultSettings
    paper: str | None = option(
        "For the papers' Make targets: add the paper's figures for this table, such as table-3, or say why they are "
        "not comparable.",
        default=None,
        metavar="TABLE",
    )
    changes: tuple[Path, ...] = option(
        "For --paper: the changes.txt in which make lists the variables that a run has changed. May repeat.",
        default=(),
        metavar="FILE",
    )

    def unused(self) -> Unused:
        if self.paper is None:
            yield from needing("`paper=`", "changes")

    def execute(self, run: Run, sources: Sequence[Source]) -> Result:
        run.outputs.claim(self.shown.output)
        table, results = None if self.paper is None else paper_table(self.paper), []
        paths = [Path(source).resolve() for source in sources if isinstance(source, str | os.PathLike)]
        if twice := [path for path in paths if paths.count(path) > 1]:
            raise UsageError(f"{twice[0].name} is named twice, which would make the spread too small")
        for path in (*paths, *self.changes):
            run.outputs.protect_file(path)
        for source in sources or ([STDIN] if run.outputs.stdout else []):
            run.inputs[source_name(source)] = None
            if not (values := list(_values(source))):
                raise PprmctlError(f"{source_name(source)} holds no result; did its evaluation fail?")
            for value in values:
                if not isinstance(value, Mapping) or command_behind(value) is None:
                    raise PprmctlError(f"{source_name(source)} is no evaluation's result; save one with `output=`")
                results.append((dict(value), source))
        if not results:
            raise PprmctlError("there is no result to read")
        with refusing_damage("a result"):
            result = results[0][0] if len(results) == 1 else over_seeds([_named_from_its_folder(*r) for r in results])
            if table:
                changes = [name for path in self.changes for name in path.read_text(encoding="utf-8").split()]
                result["paper"] = standing(table, result, changes)
            paper_reports(result)
        run.counts.update(result.get("counts") or {})
        return publish(run, self, self.shown, result, paper_reports)
