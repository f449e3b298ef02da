import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from pprmctl.errors import UsageError
from pprmctl.files.reading import Source
from pprmctl.models.settings import ModelSettings, PackingSettings
from pprmctl.pipeline.runner import Run
from pprmctl.records.fields import Record
from pprmctl.settings import options_of
from pprmctl.signals.settings import PairSettings
from pprmctl.stages.options import SignalSettings
from pprmctl.stages.stage import ReadingStage
from pprmctl.training.reward.settings import ObjectiveSettings, OptimiserSettings, ProbeSettings
from pprmctl.training.settings import DryRunSettings, RunSettings, check_initial_model

_log = logging.getLogger(__name__)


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
    planning: DryRunSettings
    output: RunSettings

    def _check_probe(self) -> None:
        if self.optimiser.lora or self.optimiser.new_layers:
            raise UsageError("`probe=True` trains only a head; leave out `lora=` and `new_layers=`")
        changed = [o.name for o in options_of(OptimiserSettings) if getattr(self.optimiser, o.name) != o.default]
        if unused := [f"`{name}=`" for name in changed if name != "seed"]:
            _log.warning("a probe's head is fitted until it converges, so it ignores %s", ", ".join(unused))

    def execute(self, run: Run, sources: Sequence[Source]) -> Path | Record | None:
        from pprmctl.training.launch import launch
        from pprmctl.training.memory import dry_run, estimated_tokens, refuse_early
        from pprmctl.training.reward.examples import ExampleMaker
        from pprmctl.training.reward.probe_training import ProbeTraining
        from pprmctl.training.reward.reward_training import RewardTraining

        model, probe, seed = check_initial_model(self.model), self.probing.probe, self.optimiser.seed
        loss = self.objective.loss or ("hard" if probe else "bt")
        objective, pairing = replace(self.objective, loss=loss), PairSettings(seed=seed, spread=self.objective.spread)
        maker = ExampleMaker(loss, self.signal.signal, self.signal.threshold, pairing, up_to_first_error=probe)
        training: ProbeTraining | RewardTraining
        if probe:
            self._check_probe()
            training = ProbeTraining(model, objective, self.probing, self.packing, self.output, maker, seed)
        else:
            training = RewardTraining(model, objective, self.optimiser, self.packing, self.output, maker)
        if self.planning.dry_run:
            rows = self.reader(run, sources, maker.check) if sources else ()
            longest = estimated_tokens(rows, ("steps", "chosen", "rejected"))
            return dry_run(run, training.memory_job, longest, self.planning.gpus, model)
        training.check()
        refuse_early(lambda: training.memory_job(1), model)
        launch(training.run, lambda: self.reader(run, sources, maker.check), model.device, run.progress)
        return self.output.folder
