from pprmctl.cli.flags import Files
from pprmctl.cli.session import Session
from pprmctl.files.settings import InputSettings
from pprmctl.models.settings import FormatSettings, ModelSettings, PackingSettings, RewardSettings
from pprmctl.tasks.settings import GraderSettings
from pprmctl.training.policy.settings import (
    FILE_NAME,
    AlgorithmSettings,
    PolicyRunSettings,
    Recipe,
    RolloutSettings,
    UpdateSettings,
    WatchSettings,
)


def train_policy(
    session: Session,
    model: ModelSettings,
    algorithm: AlgorithmSettings,
    reward: RewardSettings | None,
    layout: FormatSettings,
    rollout: RolloutSettings,
    update: UpdateSettings,
    watch: WatchSettings,
    packing: PackingSettings,
    grading: GraderSettings,
    run: PolicyRunSettings,
    reading: InputSettings,
    files: Files = None,
) -> None:
    """Train a policy: by step-level reinforcement learning or self-play on problems, or offline on pairs.

    Without --reward-model, online training rewards the final answer alone, and ccpo ranks solutions by `verify`.

    Example: pprmctl data math --split train | pprmctl train-policy -m Qwen/Qwen2.5-Math-7B --reward-model prm/ -o rl/
    """
    recipe = Recipe(model, algorithm, reward, layout, packing, rollout, update, watch, run)

    from pprmctl.training.launch import is_rank, joined, launch
    from pprmctl.training.run_folder import check_target

    if not is_rank():
        check_target(run, FILE_NAME)
    names = launch(model.device, files)
    with joined(model.device) as world:
        from pprmctl.training.policy.policy_training import train

        train(
            lambda check: session.reader(names, check, reading), recipe, grading, world, session.tally, session.progress
        )
