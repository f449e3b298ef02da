from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from pprmctl.files.reading import Source
from pprmctl.models.settings import ModelSettings
from pprmctl.pipeline.resuming import FileSink
from pprmctl.pipeline.runner import Progress, Run
from pprmctl.records.fields import Record, Row, require
from pprmctl.settings import Settings, Unused, by_flag, needing
from pprmctl.stages.sample import SampleStage
from pprmctl.stages.score import ScoreStage
from pprmctl.stages.stage import ReadingStage, RecordStage
from pprmctl.stages.verify import VerifyStage
from pprmctl.tasks.settings import GraderSettings
from pprmctl.training.policy.offline_settings import Offline
from pprmctl.training.policy.online_settings import Online
from pprmctl.training.policy.self_play_settings import SelfPlay
from pprmctl.training.policy.settings import FILE_NAME
from pprmctl.training.settings import MemoryPlanSettings, RunSettings, check_initial_model, flags_in_use

# What a round of self-play runs. It lies below the stages, so it is handed the means to call them.
_ROUND_STAGES: dict[str, type[RecordStage]] = {"sample": SampleStage, "verify": VerifyStage, "score": ScoreStage}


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
    algorithm: Online | SelfPlay | Offline
    grading: GraderSettings
    planning: MemoryPlanSettings
    output: RunSettings

    def __post_init__(self) -> None:
        super().__post_init__()
        self.refuse_steps_from()
        self.model = check_initial_model(self.model)

    def unused(self) -> Unused:
        if self.algorithm.held_out is None:
            yield from needing("`held_out=`", "eval_every")
            if isinstance(self.algorithm, Offline):
                yield from needing("`held_out=`", GraderSettings)

    def stored_settings(self) -> dict[str, Any]:
        """Returns the flags that decide the result, as the run stores them beside its task, revisions and data."""
        flags = by_flag(self.model, self.grading) | self.algorithm.resolved_flags()
        del flags["--grader"]  # it is stored with the task
        return flags_in_use(self, flags)

    def _run_stage(
        self,
        command: str,
        *groups: Settings,
        units: list[list[Row]],
        sink: FileSink,
        progress: Progress,
        **keywords: Any,
    ) -> None:
        self.another(_ROUND_STAGES[command], *groups, **keywords).apply(Run(progress), units, sink)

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
        stored = self.stored_settings() | self.recorded_task()
        training = PolicyTraining(
            model, settings, self.output, self.task, self.grading, held_out, stored, self._run_stage
        )
        launch(training.run, lambda: self.reader(run, sources, base.check_example), model.device, run.progress)
        return self.output.folder
