from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from pprmctl.files.reading import Source
from pprmctl.models.settings import ModelSettings
from pprmctl.pipeline.file_sink import FileSink
from pprmctl.pipeline.runner import Progress, Run
from pprmctl.records.fields import Record, Row, require
from pprmctl.settings import Settings, Unused, needing
from pprmctl.stages.calls import Input, Model, StrPath, run_stage
from pprmctl.stages.rate.score import ScoreStage
from pprmctl.stages.rate.verify import VerifyStage
from pprmctl.stages.solve.sample import SampleStage
from pprmctl.stages.stage import (
    NO_ENVIRONMENT,
    ReadingStage,
    RecordStage,
    inner_stage,
    refuse_steps_from,
    run_inner_stage,
)
from pprmctl.tasks.settings import GraderSettings
from pprmctl.training.policy.offline.settings import Offline
from pprmctl.training.policy.online.settings import Online
from pprmctl.training.policy.self_play.settings import SelfPlay
from pprmctl.training.policy.settings import FILE_NAME
from pprmctl.training.settings import MemoryPlanSettings, RunSettings, check_initial_model

# What a round of self-play runs. It lies below the stages, so it is handed the means to call them.
_ROUND_STAGES: dict[str, type[RecordStage]] = {"sample": SampleStage, "verify": VerifyStage, "score": ScoreStage}


def train_policy(
    records: Input | None = None,
    *,
    model: Model,
    output: StrPath | None = None,
    algo: str | None = None,
    reward_model: Model | None = None,
    lora: bool | None = None,
    held_out: Input | None = None,
    max_steps: int | None = None,
    **settings: Any,
) -> Path:
    """Train a language model to reason better, by reinforcement learning, by self-play, or on preference pairs.

    Without --reward-model, online training rewards the final answer alone, and ccpo ranks solutions by `verify`.
    Where gold answers are not in charge, a short `eval robustness` first warns of the tricks that the rater pays.
    A memory plan chooses the settings that fit the GPUs, and refuses a job that cannot.

    Example: pprmctl train-policy -m Qwen/Qwen2.5-7B --reward-model prm/ math:train -o rl/

    `settings` takes the other flags of `pprmctl train-policy --help` as keywords. With `dry_run=True`, the result is
    the dictionary that the command prints.

    >>> problems = [{"problem": "1+2+3", "answer": "6"}, {"problem": "2+2+5", "answer": "9"}]
    >>> folder = pprmctl.train_policy(problems, model=MODEL, reward_model="prm/", max_tokens=32, output="policy/")
    >>> (folder / "pprmctl-policy.json").exists()
    True
    """
    return run_stage(
        TrainPolicyStage,
        records,
        model=model,
        output=output,
        algo=algo,
        reward_model=reward_model,
        lora=lora,
        held_out=held_out,
        max_steps=max_steps,
        **settings,
    )


@dataclass(kw_only=True)
class TrainPolicyStage(ReadingStage[Path]):
    """Plans the training, and launches it on each device."""

    name = "train-policy"
    refuses_runs = NO_ENVIRONMENT
    image_use = "dropped"
    purpose = "training"

    model: ModelSettings
    algorithm: Online | SelfPlay | Offline
    grading: GraderSettings
    planning: MemoryPlanSettings
    output: RunSettings

    def __post_init__(self) -> None:
        super().__post_init__()
        refuse_steps_from(self)
        self.model = check_initial_model(self.model)

    def unused(self) -> Unused:
        yield from super().unused()
        if self.algorithm.held_out is None:
            yield from needing("`held_out=`", "eval_every")
            if isinstance(self.algorithm, Offline):
                yield from needing("`held_out=`", GraderSettings)

    def resumable_output(self) -> Path | None:
        return None if self.output.restart or self.planning.dry_run else self.output.output

    def stored_settings(self) -> dict[str, Any]:
        return super().stored_settings() | self.algorithm.derived_defaults()

    def _run_stage(
        self,
        command: str,
        *groups: Settings,
        units: list[list[Row]],
        sink: FileSink,
        progress: Progress,
        **keywords: Any,
    ) -> None:
        stage = inner_stage(_ROUND_STAGES[command], *groups, task=self.task, **keywords)
        run_inner_stage(stage, Run(progress), units, sink)

    def execute(self, run: Run, sources: Sequence[Source]) -> Path | Record | None:
        from pprmctl.training.launch import launch
        from pprmctl.training.memory import dry_run, longest_example, refuse_early
        from pprmctl.training.policy.inputs import InitialPolicy, read_held_out
        from pprmctl.training.policy.memory import PolicyJob, checked_model
        from pprmctl.training.policy.policy_training import PolicyTraining
        from pprmctl.training.run_folder import check_output

        model, settings, gpus = self.model, self.algorithm, self.planning.gpus
        job = partial(PolicyJob.of, model, settings, assume_vllm=gpus is not None)
        if self.planning.dry_run:
            rows = self.reader(run, sources, lambda record: require(record, "problem")) if sources else ()
            longest = longest_example(rows, ("chosen", "rejected") if isinstance(settings, Offline) else ())
            return dry_run(run, job, longest, gpus, model)
        check_output(self.output, FILE_NAME)
        base = InitialPolicy(model, settings, self.task)
        refuse_early(job, checked_model(model, settings.update))
        held_out = read_held_out(settings.held_out, base)
        stored = self.stored_settings()
        training = PolicyTraining(
            model, settings, self.output, self.task, self.grading, held_out, stored, self._run_stage
        )
        launch(training.run, lambda: self.reader(run, sources, base.check_example), model.device, run.progress)
        return self.output.folder
