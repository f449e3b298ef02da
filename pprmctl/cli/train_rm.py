from pprmctl.cli.flags import Files, SignalSettings
from pprmctl.cli.session import Session
from pprmctl.models.settings import ModelSettings, PackingSettings
from pprmctl.records.settings import InputSettings
from pprmctl.training.settings import ObjectiveSettings, OptimiserSettings, RunSettings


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

    Example: pprmctl train-rm -m Qwen/Qwen2.5-Math-7B-Instruct --lora pairs.jsonl -o prm/
    """
    from pprmctl.training.examples import ExampleMaker
    from pprmctl.training.reward_model import train_reward_model

    maker = ExampleMaker(objective.loss, signal.signal, signal.threshold, optimiser.seed)
    with session.reader(files, maker.check, reading) as reader:
        train_reward_model(reader, maker, model, objective, optimiser, packing, run, session.tally, session.progress)
