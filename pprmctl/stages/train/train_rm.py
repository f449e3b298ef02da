from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pprmctl.files.reading import Source
from pprmctl.keywords import as_stored
from pprmctl.models.settings import ModelSettings, PackingSettings
from pprmctl.pipeline.runner import Run
from pprmctl.records.fields import Record
from pprmctl.settings import Unused, needing, options_of
from pprmctl.signals.settings import PairSettings
from pprmctl.stages.calls import Input, Model, StrPath, run_stage
from pprmctl.stages.options import SignalSettings
from pprmctl.stages.stage import ReadingStage
from pprmctl.training.reward.settings import ObjectiveSettings, OptimiserSettings, ProbeSettings
from pprmctl.training.settings import MemoryPlanSettings, RunSettings, check_initial_model


def train_rm(
    records: Input | None = None,
    *,
    model: Model,
    output: StrPath | None = None,
    lora: bool | None = None,
    probe: bool | None = None,
    loss: str | None = None,
    held_out: Input | None = None,
    epochs: int | None = None,
    learning_rate: float | None = None,
    **settings: Any,
) -> Path:
    """Train a process reward model on labelled steps, preference pairs, or both.

    A reward model, ours or a public one, is trained further with its own head and format; a language model gets a new
    head. Each record is read by its own signal and threshold. The model stores the threshold that finds first
    errors best on problems that it was not trained on, and other commands use it.

    It uses every free GPU, with a process for each, and also runs under torchrun or accelerate launch. A memory plan
    chooses the settings that fit them, and refuses a job that cannot.

    Example: pprmctl train-rm -m Qwen/Qwen2.5-Math-7B-Instruct --lora labels.jsonl -o prm/

    `settings` takes the other flags of `pprmctl train-rm --help` as keywords. With `dry_run=True`, the result is the
    dictionary that the command prints.

    >>> pairs = [{"problem": f"1+{i}", "chosen": [f"1+{i}={i + 1}"], "rejected": [f"1+{i}={i}"]} for i in range(8)]
    >>> folder = pprmctl.train_rm(pairs, model=MODEL, output="my-prm/")
    >>> (folder / "pprmctl.json").exists()
    True
    """
    return run_stage(
        TrainRmStage,
        records,
        model=model,
        output=output,
        lora=lora,
        probe=probe,
        loss=loss,
        held_out=held_out,
        epochs=epochs,
        learning_rate=learning_rate,
        **settings,
    )


@dataclass(kw_only=True)
class TrainRmStage(ReadingStage[Path]):
    """Plans the training, and launches it on each device."""

    name = "train-rm"
    image_use = "unseen"
    purpose = "training"

    model: ModelSettings
    objective: ObjectiveSettings
    signal: SignalSettings
    probing: ProbeSettings
    optimiser: OptimiserSettings
    packing: PackingSettings
    planning: MemoryPlanSettings
    output: RunSettings

    def __post_init__(self) -> None:
        self._system_given = self.objective.system is not None  # before the task's is filled in
        super().__post_init__()
        self.model = check_initial_model(self.model)
        if self.probing.probe:
            self.objective = replace(self.objective, loss=self.objective.loss or "hard")

    def unused(self) -> Unused:
        if self.objective.loss == "outcome":
            yield from needing("a loss on steps, which `loss='outcome'` is not", SignalSettings)
        if not self.objective.validation and self.objective.held_out is None:
            yield from needing("`validation=` above 0, or `held_out=`", "eval_every")
        if self.probing.probe:
            of_updates = [each.name for each in options_of(OptimiserSettings) if each.name != "seed"]
            yield from needing(
                "updates to the model, which `probe=True` freezes", *of_updates, "save_every", "eval_every", "format"
            )

    def resumable_output(self) -> Path | None:
        return None if self.output.restart or self.planning.dry_run else self.output.output

    def stored_settings(self) -> dict[str, Any]:
        if self.probing.probe:
            return super().stored_settings()
        # The evaluations are the checkpoints that the held-out solutions choose among.
        choices = {} if self.objective.held_out is None else {"--eval-every": self.output.eval_every}
        return super().stored_settings() | {"--learning-rate": self.optimiser.peak_rate} | choices

    def execute(self, run: Run, sources: Sequence[Source]) -> Path | Record | None:
        from pprmctl.models.reward.seen import read_seen_problems
        from pprmctl.training.launch import launch
        from pprmctl.training.memory import dry_run, longest_example, refuse_early
        from pprmctl.training.reward.examples import ExampleMaker
        from pprmctl.training.reward.gradient_training import GradientTraining
        from pprmctl.training.reward.held_out import read_held_out
        from pprmctl.training.reward.probe_training import ProbeTraining
        from pprmctl.training.run_folder import check_output
        from pprmctl.training.world import is_first_rank

        model, probe = self.model, self.probing.probe
        pairing = PairSettings(seed=self.optimiser.seed, spread=self.objective.spread)
        maker = ExampleMaker(self.objective.loss, self.signal.signal, self.signal.threshold, pairing, probe)
        settings = (model, self.objective, self.optimiser, self.packing, self.output)
        shared = (*settings, maker, None, self.stored_settings(), self._system_given)
        training = ProbeTraining(*shared, self.probing.probe_layer) if probe else GradientTraining(*shared)
        if self.planning.dry_run:
            rows = self.reader(run, sources, maker.check) if sources else ()
            longest = longest_example(rows, ("steps", "chosen", "rejected"))
            return dry_run(run, training.memory_job, longest, self.planning.gpus, model)
        check_output(self.output)
        refuse_early(training.memory_job, model)
        training.check()
        if self.objective.held_out is not None and is_first_rank():
            held_out = read_held_out(self.objective.held_out, self.task, read_seen_problems(model))
            # Only its name goes to the other processes, since records from Python may not pickle.
            named = replace(self.objective, held_out=as_stored(self.objective.held_out))
            training = replace(training, held_out=held_out, objective=named)
        launch(training.run, lambda: self.reader(run, sources, maker.check), model.device, run.progress)
        return self.output.folder
