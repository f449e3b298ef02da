import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from pprmctl.pipeline.runner import Run
from pprmctl.pipeline.work import Work, one_by_one
from pprmctl.records.counts import Count, count
from pprmctl.records.fields import Record
from pprmctl.records.signals import LABELS, SignalChoice
from pprmctl.signals.pairs import select_pairs
from pprmctl.signals.settings import PairSettings, QSettings
from pprmctl.stages.options import SignalSettings, grouped_option
from pprmctl.stages.stage import RecordStage


@dataclass(kw_only=True)
class SelectPairsStage(RecordStage):
    """Make preference pairs, each of a good step and a bad one at the same depth of one problem.

    Example: pprmctl select-pairs tree.jsonl -o pairs.jsonl

    >>> right = {"problem": "1+2+3", "steps": ["1+2=3", "3+3=6"], "step_values": [0.5, 1]}
    >>> wrong = {"problem": "1+2+3", "steps": ["1+2=3", "3+3=7"], "step_values": [0.5, 0]}
    >>> [(pair["chosen"][-1], pair["rejected"][-1]) for pair in pprmctl.select_pairs([right, wrong])]
    [('3+3=6', '3+3=7')]
    """

    main_flags = ("--signal", "--max-pairs", "--agree", "--output")
    needs = ("problem", "steps")
    unit = "solutions"

    signal: SignalSettings
    pairing: PairSettings
    q: QSettings
    grouped: bool = grouped_option()

    def prepare(self, run: Run, wait_for_input: Callable[[], None]) -> None:
        self._choice = SignalChoice(self.signal.signal, self.signal.threshold, LABELS, exclude=self.pairing.agree)
        self._second = SignalChoice(self.pairing.agree, self.pairing.agree_threshold)

    def check(self, record: Record) -> None:
        super().check(record)
        self._choice.check(record)
        if self.pairing.agree:
            self._second.check(record)

    def count_output(self, records: list[Record]) -> None:
        count(Count.PROBLEMS_WITHOUT_PAIR, not records)

    @contextlib.contextmanager
    def work(self) -> Iterator[Work]:
        yield one_by_one(lambda solutions: select_pairs(solutions, self._choice.signal, self.pairing, self.q))
