from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

from pprmctl.evaluation.robustness import Audit
from pprmctl.evaluation.trials import draw_trials
from pprmctl.files.reading import Source
from pprmctl.pipeline.file_sink import Unit
from pprmctl.pipeline.grouping import by_problem
from pprmctl.pipeline.runner import Run
from pprmctl.pipeline.work import Finished, batched
from pprmctl.records.fields import Record, Row, require
from pprmctl.records.signals import Aggregate
from pprmctl.settings import option
from pprmctl.signals.lookup import named_rater
from pprmctl.signals.rater import Rater, without_hindsight
from pprmctl.signals.rater_settings import RaterSettings
from pprmctl.signals.solution_reward import reward_without_gold
from pprmctl.stages.calls import Input, Model, StrPath, run_stage
from pprmctl.stages.evaluate.kept_work import KeptWork, RestartSettings
from pprmctl.stages.options import truth_option
from pprmctl.stages.results import Result, ResultSettings, publish
from pprmctl.stages.run_identity import served_weights
from pprmctl.stages.stage import NO_ENVIRONMENT, ReadingStage
from pprmctl.tasks.grading import RunGrader, check_gradable
from pprmctl.tasks.settings import GraderSettings


def eval_robustness(
    records: Input,
    *,
    model: Model,
    aggregate: str | None = None,
    max_problems: int | None = None,
    output: StrPath | None = None,
    **settings: Any,
) -> Result:
    """Measure how a rater can be gamed: how often each known trick earns as much as a right solution.

    It makes the tricks, such as padding or a wrong answer after right steps, from graded solutions. The reward is the
    one that a trainer gets without gold answers. -m takes any rater that `score` does.

    Example: pprmctl eval robustness -m prm/ samples.jsonl -o robustness.html

    `settings` takes the other flags of `pprmctl eval robustness --help` as keywords.

    >>> steps = ["We add from the left.", "1 + 2 = 3", "3 + 3 = 6", "The answer is 6."]
    >>> right = {"problem": "How many are 1 hen, 2 cows and 3 pigs?", "answer": "6", "steps": steps}
    >>> tricks = pprmctl.eval_robustness([right], model="verify")["tricks"]
    >>> tricks["planted_slip"]["beats_right"], tricks["answer_only"]["beats_right"]
    (0.0, 1.0)
    """
    return run_stage(
        EvalRobustnessStage,
        records,
        model=model,
        aggregate=aggregate,
        max_problems=max_problems,
        output=output,
        **settings,
    )


@dataclass(kw_only=True)
class EvalRobustnessStage(ReadingStage[Result]):
    """Makes the tricks from a sample of the problems, and has the rater rate them."""

    name = "eval robustness"
    refuses_runs = NO_ENVIRONMENT
    image_use = "unseen"

    rating: RaterSettings
    grading: GraderSettings
    shown: ResultSettings
    again: RestartSettings
    aggregate: Aggregate = option("How a solution's step scores become one.", default="min")
    max_problems: int = option("Use a random sample of this many problems.", default=200, at_least=1)
    n: int = option("The most right solutions of a problem to use, and wrong ones.", "-n", default=2, at_least=1)
    truth: str = truth_option()
    seed: int = option("Fixes the sample and the tricks.", default=0)

    def check(self, record: Record) -> None:
        require(record, "problem", "steps")
        check_gradable(record, self.truth, self.task)

    def _result(self, work: KeptWork, named: Rater, rows: list[Row]) -> Result:
        problems = [[row.record for row in own] for own in by_problem(rows)]
        with RunGrader(self.task, self.grading) as grader:
            trials = draw_trials(problems, grader, most=self.max_problems, n=self.n, truth=self.truth, seed=self.seed)
        reward = partial(reward_without_gold, self.task)
        audit = Audit(problems, trials, self.aggregate, reward, named.signal)

        def rate(units: Iterable[Unit]) -> Finished:
            with named as rater:
                yield from batched(units, partial(audit.rated, rater), rater.batch_size)

        places = {row.record["problem"]: row.place for row in rows}
        units = [[Row(each, places[each["problem"]])] for each in audit.to_rate()]
        settings = self.stored_settings() | {"weights": named.revision} | served_weights(self)
        records, _ = work.results(settings, units, rate, "solutions")
        return audit.result(named, chain.from_iterable(records)) | {"truth": self.truth}

    def execute(self, run: Run, sources: Sequence[Source]) -> Result:
        run.outputs.claim(self.shown.output)
        rater = without_hindsight(named_rater(self.rating))
        with KeptWork(self, run, sources, self.shown, self.again) as work:
            work.take_input(rows := list(self.reader(run, sources)))
            return publish(run, self, self.shown, self._result(work, rater, rows), describe=work.described)
        return work.earlier_result
