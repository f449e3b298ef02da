import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from pprmctl.models.loadable import Loadable
from pprmctl.models.settings import BudgetSettings
from pprmctl.pipeline.file_sink import Unit
from pprmctl.pipeline.lazy_records import Records
from pprmctl.pipeline.runner import Run
from pprmctl.pipeline.work import Finished
from pprmctl.records.fields import Record, check_signal_name
from pprmctl.records.signals import COMBINED, has_opinion
from pprmctl.settings import Unused, needing, option
from pprmctl.signals.lookup import named_rater
from pprmctl.signals.rater_settings import RaterSettings, names_the_checks
from pprmctl.stages.calls import Input, Model, StrPath, run_stage
from pprmctl.stages.stage import RecordStage

_log = logging.getLogger(__name__)


def score(
    records: Input,
    *,
    model: Model,
    combine_with: Model | Sequence[Model] | None = None,
    field: str | None = None,
    output: StrPath | None = None,
    **settings: Any,
) -> Records:
    """Score each step with a process reward model; adds step_scores and step_rewards.

    -m also takes ThinkPRM and GenPRM, whose critiques are kept; any instruct model, as yes-no:MODEL; the URL of
    `pprmctl serve`; and your own pprmctl.Rater, as FILE.py:OBJECT. With --combine-with, each rater adds its own
    fields, and their combination goes to step_combined.

    Example: pprmctl score -m Qwen/Qwen2.5-Math-PRM-7B samples.jsonl | pprmctl show

    `settings` takes the other flags of `pprmctl score --help` as keywords.

    >>> with pprmctl.RewardModel("prm/") as model:  # loaded once, for any number of calls
    ...     [scored] = pprmctl.score([{"problem": "1+2+3", "steps": ["1+2=3", "3+3=7"]}], model=model)
    >>> [0 <= score <= 1 for score in scored["step_scores"]]
    [True, True]
    """
    return run_stage(
        ScoreStage, records, model=model, combine_with=combine_with, field=field, output=output, **settings
    )


@dataclass(kw_only=True)
class ScoreStage(RecordStage):
    """Runs a rater over the solutions."""

    name = "score"
    image_use = "unseen"
    needs = ("problem", "steps")

    rating: RaterSettings
    spending: BudgetSettings
    field: str | None = option(
        "The name of the signal to write. Default: step_scores, or step_combined for a combination.",
        "--as",
        default=None,
        metavar="FIELD",
    )

    def unused(self) -> Unused:
        yield from super().unused()
        if not self.rating.generates:
            yield from needing("a thinkprm, genprm or yes-no model", BudgetSettings)

    def prepare(self, run: Run) -> list[Loadable[Any]]:
        check_signal_name(self.field or "step_scores", "step_scores")
        self._rater = named_rater(self.rating)
        self._field = self.field or (COMBINED if self._rater.signal == COMBINED else "step_scores")
        if names_the_checks(self.rating.model.given) and not (self.field or self.rating.others.combine_with):
            _log.info("scoring by the checks alone; `combine_with='verify'` adds them to a reward model")
        return [self._rater]

    def run(self, units: Iterable[Unit]) -> Finished:
        with self._rater as rater:
            yield from rater.rate_units(units, self._field)

    def has_result(self, record: Record) -> bool:
        return has_opinion(record.get(self._field) or [])
