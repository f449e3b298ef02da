from collections.abc import Iterator
from typing import TYPE_CHECKING

from pprmctl.cli.flags import Files, SignalSettings
from pprmctl.cli.session import Session
from pprmctl.files.settings import InputSettings
from pprmctl.models.settings import ModelSettings, PackingSettings
from pprmctl.training.settings import ObjectiveSettings, OptimiserSettings, RunSettings

if TYPE_CHECKING:
    from pprmctl.records.fields import Row


def train_rm(
    session: Session,
    model: ModelSettings,
    objective: ObjectiveSettings,
    signal: SignalSettings,
    optimiser: OptimiserSettings,
    packing: PackingSettings,
    run: RunSettings,
    reading: InputSettings,
    files: Files = None,
) -> None:
    """Train a process reward model on pairs, or on solutions with a signal.

    It uses every free GPU, with a process for each, and also runs under torchrun or accelerate launch.

    Example: pprmctl train-rm -m Qwen/Qwen2.5-Math-7B-Instruct --lora pairs.jsonl -o prm/
    """
    from pprmctl.training.launch import joined, launch
    from pprmctl.training.reward.examples import ExampleMaker
    from pprmctl.training.reward.reward_training import RewardTraining

    maker = ExampleMaker(objective.loss, signal.signal, signal.threshold, optimiser.seed)
    training = RewardTraining(model, objective, optimiser, packing, run)
    training.check()
    names = launch(model.device, files)

    def rows() -> Iterator["Row"]:
        with session.reader(names, maker.check, reading) as reader:
            yield from reader

    with joined(model.device) as world:
        training.run(rows, maker, world, session.tally, session.progress)
