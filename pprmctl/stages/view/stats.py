from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pprmctl.errors import UsageError
from pprmctl.evaluation.contents import Statistics
from pprmctl.files.reading import Source
from pprmctl.files.scratch import Occurrences
from pprmctl.pipeline.runner import Run
from pprmctl.records.counts import Count, count
from pprmctl.records.fields import Record, group_of, in_natural_order
from pprmctl.records.signals import signals_of
from pprmctl.reports.contents_tables import contents_reports
from pprmctl.stages.calls import Input, run_stage
from pprmctl.stages.options import by_option
from pprmctl.stages.results import Result, ResultSettings, publish
from pprmctl.stages.stage import ReadingStage

_MOST_GROUPS = 1000


def stats(records: Input, *, by: str | None = None, markdown: bool | None = None, **settings: Any) -> Result:
    """Count what a file holds: problems, solutions, steps, tokens, grades, signals, duplicates and nulls.

    It reads records of any kind as they stream, and its memory does not grow with their number.

    Example: pprmctl stats tree.jsonl --by subset

    `settings` takes the other flags of `pprmctl stats --help` as keywords.

    >>> found = pprmctl.stats([{"problem": "1+2", "steps": ["1+2=4"], "step_scores": [0.1]}])
    >>> found["solutions"], found["signals"]["step_scores"]["flagged"]
    (1, 1)
    """
    return run_stage(StatsStage, records, by=by, markdown=markdown, **settings)


@dataclass(kw_only=True)
class StatsStage(ReadingStage[Result]):
    """Counts records as they stream past."""

    name = "stats"

    shown: ResultSettings
    by: str | None = by_option()

    def check(self, record: Record) -> None:
        for signal in signals_of(record):
            signal.values(record)

    def execute(self, run: Run, sources: Sequence[Source]) -> Result:
        run.outputs.claim(self.shown.output)
        seen, groups = Occurrences(), dict[str, Statistics]()
        whole = Statistics(seen)
        for row in self.reader(run, sources):
            count(Count.READ)
            whole.add(row.record)
            if self.by:
                if (name := group_of(row.record, self.by, required=False)) not in groups:
                    if len(groups) == _MOST_GROUPS:
                        raise UsageError(f"`{self.by}` has over {_MOST_GROUPS:,} values; give `by=` a field with fewer")
                    groups[name] = Statistics(seen, f"={name}")
                groups[name].add(row.record)
        result = whole.summary()
        if self.by:
            if groups and not {self.by, self.by.partition(".")[0]} & result["fields"].keys():
                raise UsageError(f"no record has `{self.by}`; give `by=` one of: {', '.join(result['fields']):.300}")
            ordered = sorted(groups, key=in_natural_order)
            result |= {"by": self.by, "groups": {name: groups[name].summary() for name in ordered}}
        return publish(run, self, self.shown, result, contents_reports)
