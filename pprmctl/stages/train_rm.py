from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pprmctl.files.reading import Source
from pprmctl.models.settings import ModelSettings, PackingSettings
from pprmctl.pipeline.runner import Run
from pprmctl.stages.options import SignalSettings
from pprmctl.stages.stage import ReadingStage
from pprmctl.training.reward.settings import ObjectiveSettings, OptimiserSettings
from pprmctl.training.settings import RunSettings, check_initial_model


@dataclass(kw_only=True)
class TrainRmStage(ReadingStage):
    """Train a process reward model on pairs, or on solutions with a signal.

    It uses every free GPU, with a process for each, and also runs under torchrun or accelerate launch.

    Example: pprmctl train-rm -m Qwen/Qwen2.5-Math-7B-Instruct --lora pairs.jsonl -o prm/

    >>> pairs = [{"problem": f"1+{i}", "chosen": [f"1+{i}={i + 1}"], "rejected": [f"1+{i}={i}"]} for i in range(8)]
    >>> folder = pprmctl.train_rm(pairs, model=MODEL, output="my-prm/")
    >>> (folder / "pprmctl.json").exists()
    True
    """

    returns = "Path"

    model: ModelSettings
    objective: ObjectiveSettings
    signal: SignalSettings
    optimiser: OptimiserSettings
    packing: PackingSettings
    output: RunSettings

    def execute(self, run: Run, sources: Sequence[Source]) -> Path:
        from pprmctl.training.launch import launch
        from pprmctl.training.reward.examples import ExampleMaker
        from pprmctl.training.reward.reward_training import RewardTraining

        model = check_initial_model(self.model)
        maker = ExampleMaker(self.objective.loss, self.signal.signal, self.signal.threshold, self.optimiser.seed)
        training = RewardTraining(model, self.objective, self.optimiser, self.packing, self.output, maker)
        training.check()
        launch(training.run, lambda: self.reader(run, sources, maker.check), model.device, run.progress)
        return self.output.output
