from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from pprmctl.files.reading import Reader, Source
from pprmctl.isolation.pool import default_workers
from pprmctl.models.settings import FormatSettings, ModelSettings, PackingSettings, RewardSettings
from pprmctl.pipeline.resuming import FileSink
from pprmctl.pipeline.runner import Progress, Run
from pprmctl.records.counts import counting
from pprmctl.records.fields import Record, Row, require
from pprmctl.stages.sample import SampleStage
from pprmctl.stages.score import ScoreStage
from pprmctl.stages.stage import ReadingStage, RecordStage
from pprmctl.stages.verify import VerifyStage
from pprmctl.tasks.settings import GraderSettings
from pprmctl.tasks.user_grader import open_grader
from pprmctl.training.policy.settings import (
    FILE_NAME,
    OFFLINE,
    AlgorithmSettings,
    Recipe,
    RolloutSettings,
    UpdateSettings,
    WatchSettings,
)
from pprmctl.training.settings import DryRunSettings, RunSettings, check_initial_model

if TYPE_CHECKING:
    from pprmctl.training.world import World


@dataclass(kw_only=True)
class TrainPolicyStage(ReadingStage):
    """Train a language model to reason better, by reinforcement learning, by self-play, or on preference pairs.

    Without --reward-model, online training rewards the final answer alone, and ccpo ranks solutions by `verify`.
    A memory plan chooses the settings that fit the GPUs, and refuses a job that cannot.

    Example: pprmctl data math --split train | pprmctl train-policy -m Qwen/Qwen2.5-Math-7B --reward-model prm/ -o rl/

    >>> problems = [{"problem": "1+2+3", "answer": "6"}, {"problem": "2+2+5", "answer": "9"}]
    >>> folder = pprmctl.train_policy(problems, model=MODEL, reward_model="prm/", max_tokens=32, output="policy/")
    >>> (folder / "pprmctl-policy.json").exists()
    True
    """

    main_flags = (
        "--model",
        "--output",
        "--algo",
        "--reward-model",
        "--lora",
        "--held-out",
        "--learning-rate",
        "--max-steps",
        "--dry-run",
    )
    image_use = "refused"
    returns = "Path"
    returns_dict_with = "dry_run"

    model: ModelSettings
    algorithm: AlgorithmSettings
    reward: RewardSettings | None
    layout: FormatSettings
    rollout: RolloutSettings
    update: UpdateSettings
    watch: WatchSettings
    packing: PackingSettings
    grading: GraderSettings
    planning: DryRunSettings
    output: RunSettings

    def __post_init__(self) -> None:
        super().__post_init__()
        self.refuse_steps_from()
        self.model = check_initial_model(self.model)
        groups = self.algorithm, self.reward, self.layout, self.packing, self.rollout, self.update, self.watch
        self._recipe = Recipe(self.model, *groups, self.output)

    def _train(self, rows: Iterable[Row], world: "World", progress: Progress) -> None:
        """Every process of the run calls this."""
        from pprmctl.training.policy.policy_training import train
        from pprmctl.training.policy.rewards import reward_settings
        from pprmctl.training.policy.self_play import RoundStages

        grading = replace(self.grading, grade_workers=self.grading.grade_workers or default_workers(world.size))

        def call(stage: RecordStage, units: list[list[Row]], sink: FileSink) -> None:
            with counting():  # a round has its own metrics
                stage.apply(Run(progress), units, sink)

        def sample(policy: ModelSettings, seed: int, units: list[list[Row]], sink: FileSink) -> None:
            given = {name: getattr(self.rollout, name) for name in ("temperature", "max_tokens", "system", "backend")}
            given |= {"n": self._recipe.n, "seed": seed, "batch_size": self.rollout.sample_batch_size}
            call(self.another(SampleStage, policy, grading, **given), units, sink)

        def rate(units: list[list[Row]], sink: FileSink) -> None:
            if self.reward is None:
                call(self.another(VerifyStage, peers=self._recipe.peers, workers=grading.grade_workers), units, sink)
            else:
                model, engine = reward_settings(self._recipe, world)
                scoring = self.another(
                    ScoreStage, model, engine, self.layout, self.packing, model=self.reward.reward_model
                )
                call(scoring, units, sink)

        with open_grader(self.task, grading) as grader:
            stages = RoundStages(sample, rate)
            train(rows, self._held_out, self._recipe, grader, stages, self.recorded_task(), world, progress)

    def _memory_plan(self, run: Run, sources: Sequence[Source]) -> Record | None:
        from pprmctl.training.memory import dry_run, estimated_tokens
        from pprmctl.training.policy.memory import PolicyJob

        rows = self.reader(run, sources, lambda record: require(record, "problem")) if sources else ()
        longest = estimated_tokens(rows, ("chosen", "rejected") if self.algorithm.algo in OFFLINE else ())
        job = partial(PolicyJob.of, self._recipe, assume_vllm=self.planning.gpus is not None)
        return dry_run(run, job, longest, self.planning.gpus, self.model)

    def execute(self, run: Run, sources: Sequence[Source]) -> Path | Record | None:
        from pprmctl.training.launch import launch
        from pprmctl.training.memory import refuse_early
        from pprmctl.training.metrics import check_tracker
        from pprmctl.training.policy.inputs import InitialPolicy, read_held_out
        from pprmctl.training.policy.memory import PolicyJob, checked_model
        from pprmctl.training.run_folder import check_target

        if self.planning.dry_run:
            return self._memory_plan(run, sources)
        check_tracker(self.output.report_to)
        check_target(self.output, FILE_NAME)
        base = InitialPolicy(self._recipe, self.task)
        refuse_early(lambda: PolicyJob.of(self._recipe, 1), checked_model(self._recipe))
        self._held_out: list[Record] = []

        def open_input() -> Reader:
            self._held_out = read_held_out(self.watch.held_out, base)
            return self.reader(run, sources, base.check_example)

        launch(self._train, open_input, self.model.device, run.progress)
        return self.output.folder
