import contextlib
import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from pprmctl.files.reading import Source
from pprmctl.models.settings import EngineSettings, FormatSettings, ModelSettings, PackingSettings
from pprmctl.pipeline.runner import Run
from pprmctl.pipeline.work import Work
from pprmctl.records.fields import Record, check_signal_name
from pprmctl.records.signals import COMBINED, has_opinion
from pprmctl.signals.combining.settings import OtherRaterSettings
from pprmctl.signals.lookup import names_the_checks, plan_raters
from pprmctl.stages.options import field_option
from pprmctl.stages.stage import RecordStage

_log = logging.getLogger(__name__)


@dataclass(kw_only=True)
class ScoreStage(RecordStage):
    """Score each step with a process reward model; adds step_scores and step_rewards.

    -m also takes ThinkPRM and GenPRM, whose critiques are kept; any instruct model, as yes-no:MODEL; the URL of
    `pprmctl serve`; and your own pprmctl.Rater, as FILE.py:OBJECT. With --combine-with, each rater adds its own
    fields, and their combination goes to step_combined.

    Example: pprmctl score -m Qwen/Qwen2.5-Math-PRM-7B samples.jsonl | pprmctl show

    >>> with pprmctl.RewardModel("prm/") as model:  # loaded once, for any number of calls
    ...     [scored] = pprmctl.score([{"problem": "1+2+3", "steps": ["1+2=3", "3+3=7"]}], model=model)
    >>> [0 <= score <= 1 for score in scored["step_scores"]]
    [True, True]
    """

    main_flags = ("--model", "--combine-with", "--as", "--output")
    image_use = "unseen"
    needs = ("problem", "steps")
    # A stage that calls this one reads `field`, even for a combination, which the user gets in step_combined.
    _for_the_user = False

    model: ModelSettings
    layout: FormatSettings
    others: OtherRaterSettings
    packing: PackingSettings
    engine: EngineSettings
    field: str = field_option("step_scores")

    def prepare(self, run: Run, wait_for_input: Callable[[], None]) -> None:
        check_signal_name(self.field, "step_scores")
        self.plan = plan_raters(self.model, self.others, self.layout, self.packing, self.engine, wait_for_input)

    def recorded_settings(self) -> dict[str, Any]:
        return self.recorded_without(self.engine) | {
            "weights": self.plan.revision,
            "--extra-body": self.engine.extra_body,
        }

    def has_result(self, record: Record) -> bool:
        return has_opinion(record.get(self.field) or record.get(COMBINED) or [])

    @contextlib.contextmanager
    def work(self) -> Iterator[Work]:
        with self.plan.start() as rater:
            is_usual = self._for_the_user and self.field == "step_scores"
            yield rater.as_work(COMBINED if is_usual and rater.signal == COMBINED else self.field)

    def execute(self, run: Run, sources: Sequence[Source]) -> Any:
        self._for_the_user = True
        if names_the_checks(self.model.model) and not self.others.combine_with:
            _log.info("scoring by the checks alone; `combine_with='verify'` adds them to a reward model")
        return super().execute(run, sources)
