from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from pprmctl.files.reading import Reader
from pprmctl.pipeline.file_sink import Unit
from pprmctl.pipeline.grouping import by_problem
from pprmctl.pipeline.lazy_records import Records
from pprmctl.pipeline.work import Finished, one_by_one
from pprmctl.records.counts import Count, count
from pprmctl.records.fields import Record, Row
from pprmctl.records.signals import LABELS, SignalChoice
from pprmctl.signals import pairs
from pprmctl.signals.settings import PairSettings, QSettings
from pprmctl.stages.calls import Input, StrPath, run_stage
from pprmctl.stages.options import SignalSettings, grouped_option
from pprmctl.stages.stage import RecordStage


def select_pairs(
    records: Input,
    *,
    signal: str | None = None,
    max_pairs: int | None = None,
    agree: str | None = None,
    output: StrPath | None = None,
    **settings: Any,
) -> Records:
    """Make preference pairs, each of a good step and a bad one at the same depth of one problem.

    Example: pprmctl select-pairs tree.jsonl -o pairs.jsonl

    `settings` takes the other flags of `pprmctl select-pairs --help` as keywords.

    >>> right = {"problem": "1+2+3", "steps": ["1+2=3", "3+3=6"], "step_values": [0.5, 1]}
    >>> wrong = {"problem": "1+2+3", "steps": ["1+2=3", "3+3=7"], "step_values": [0.5, 0]}
    >>> [(pair["chosen"][-1], pair["rejected"][-1]) for pair in pprmctl.select_pairs([right, wrong])]
    [('3+3=6', '3+3=7')]
    """
    return run_stage(
        SelectPairsStage, records, signal=signal, max_pairs=max_pairs, agree=agree, output=output, **settings
    )


@dataclass(kw_only=True)
class SelectPairsStage(RecordStage):
    """Makes the pairs of one problem at a time."""

    name = "select-pairs"
    needs = ("problem", "steps")
    unit = "solutions"
    purpose = "labelling"

    signal: SignalSettings
    pairing: PairSettings
    q: QSettings
    grouped: bool = grouped_option()

    def __post_init__(self) -> None:
        super().__post_init__()
        self._choice = SignalChoice(self.signal.signal, self.signal.threshold, LABELS, exclude=self.pairing.agree)
        self._second = SignalChoice(self.pairing.agree, self.pairing.agree_threshold)

    def check(self, record: Record) -> None:
        super().check(record)
        self._choice.check(record)
        if self.pairing.agree:
            self._second.check(record)

    def units(self, reader: Reader) -> Iterable[list[Row]]:
        return by_problem(reader, grouped=self.grouped)

    def run(self, units: Iterable[Unit]) -> Finished:
        def pairs_of(solutions: list[Record]) -> list[Record]:
            made = pairs.select_pairs(solutions, self._choice.signal, self.pairing, self.q)
            count(Count.PROBLEMS_WITHOUT_PAIR, not made)
            return made

        return one_by_one(units, pairs_of)
