from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pprmctl.files.reading import Source
from pprmctl.models.settings import ModelSettings, PackingSettings
from pprmctl.pipeline.runner import Run
from pprmctl.records.fields import Record
from pprmctl.settings import Unused, by_flag, needing, options_of
from pprmctl.signals.settings import PairSettings
from pprmctl.stages.options import SignalSettings
from pprmctl.stages.stage import ReadingStage
from pprmctl.training.reward.settings import ObjectiveSettings, OptimiserSettings, ProbeSettings
from pprmctl.training.settings import MemoryPlanSettings, RunSettings, check_initial_model, flags_in_use


@dataclass(kw_only=True)
class TrainRmStage(ReadingStage):
    """Train a process reward model on preference pairs, or on solutions with labelled steps.

    The model stores the threshold that finds first errors best on its held-out problems, and other commands use it.

    It uses every free GPU, with a process for each, and also runs under torchrun or accelerate launch. A memory plan
    chooses the settings that fit them, and refuses a job that cannot.

    Example: pprmctl train-rm -m Qwen/Qwen2.5-Math-7B-Instruct --lora pairs.jsonl -o prm/

    >>> pairs = [{"problem": f"1+{i}", "chosen": [f"1+{i}={i + 1}"], "rejected": [f"1+{i}={i}"]} for i in range(8)]
    >>> folder = pprmctl.train_rm(pairs, model=MODEL, output="my-prm/")
    >>> (folder / "pprmctl.json").exists()
    True
    """

    main_flags = ("--model", "--output", "--lora", "--probe", "--loss", "--epochs", "--learning-rate", "--dry-run")
    image_use = "unseen"
    returns = "Path"
    returns_dict_with = "dry_run"

    model: ModelSettings
    objective: ObjectiveSettings
    signal: SignalSettings
    probing: ProbeSettings
    optimiser: OptimiserSettings
    packing: PackingSettings
    planning: MemoryPlanSettings
    output: RunSettings

    def __post_init__(self) -> None:
        super().__post_init__()
        self.model = check_initial_model(self.model)
        self._loss = self.objective.loss or ("hard" if self.probing.probe else "bt")
        self.objective = replace(self.objective, loss=self._loss)

    def unused(self) -> Unused:
        if self._loss == "outcome":
            yield from needing("a loss on steps, which `loss='outcome'` is not", SignalSettings)
        if not self.objective.validation:
            yield from needing("`validation=` above 0", "eval_every")
        if self.probing.probe:
            of_updates = [each.name for each in options_of(OptimiserSettings) if each.name != "seed"]
            yield from needing(
                "updates to the model, which `probe=True` freezes", *of_updates, "save_every", "eval_every"
            )

    def stored_settings(self) -> dict[str, Any]:
        """Returns the flags that decide the result, as the run stores them beside the digest of its data."""
        flags = by_flag(self.model, self.objective, self.signal, self.probing, self.optimiser)
        return flags_in_use(self, flags | {"--learning-rate": self.optimiser.peak_rate})

    def execute(self, run: Run, sources: Sequence[Source]) -> Path | Record | None:
        from pprmctl.training.launch import launch
        from pprmctl.training.memory import dry_run, longest_example, refuse_early
        from pprmctl.training.reward.examples import ExampleMaker
        from pprmctl.training.reward.probe_training import ProbeTraining
        from pprmctl.training.reward.reward_training import RewardTraining
        from pprmctl.training.run_folder import check_output

        model, objective, probe, seed = self.model, self.objective, self.probing.probe, self.optimiser.seed
        pairing, stored = PairSettings(seed=seed, spread=objective.spread), self.stored_settings()
        maker = ExampleMaker(self._loss, self.signal.signal, self.signal.threshold, pairing, up_to_first_error=probe)
        training: ProbeTraining | RewardTraining
        if probe:
            training = ProbeTraining(model, objective, self.probing, self.packing, self.output, maker, stored, seed)
        else:
            training = RewardTraining(model, objective, self.optimiser, self.packing, self.output, maker, stored)
        if self.planning.dry_run:
            rows = self.reader(run, sources, maker.check) if sources else ()
            longest = longest_example(rows, ("steps", "chosen", "rejected"))
            return dry_run(run, training.memory_job, longest, self.planning.gpus, model)
        check_output(self.output)
        training.check()
        refuse_early(training.memory_job, model)
        launch(training.run, lambda: self.reader(run, sources, maker.check), model.device, run.progress)
        return self.output.folder
