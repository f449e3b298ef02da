"""`train-policy` from start to finish: read, train by the chosen algorithm, and put the model in its place."""

import contextlib
import json
from collections.abc import Iterable

from pprmctl import __version__
from pprmctl.errors import PprmctlError
from pprmctl.isolation.environment import environment
from pprmctl.models.devices import memory_advice
from pprmctl.pipeline.runner import Progress
from pprmctl.records.counts import Count, count
from pprmctl.records.fields import Record, Row
from pprmctl.signals.lookup import RaterPlan, plan_rater
from pprmctl.tasks.grading import TaskGrader
from pprmctl.training.policy.episodes import RolloutMaker
from pprmctl.training.policy.inputs import InitialPolicy, read_inputs
from pprmctl.training.policy.memory import has_reward_weights, planned
from pprmctl.training.policy.offline import train_on_pairs, usable_pairs
from pprmctl.training.policy.pairing import Pairing
from pprmctl.training.policy.rewards import reward_settings
from pprmctl.training.policy.run import Run
from pprmctl.training.policy.run_log import RunLog
from pprmctl.training.policy.self_play import RoundStages, drop_round_models, self_play
from pprmctl.training.policy.settings import FILE_NAME, Recipe
from pprmctl.training.run_folder import RunFolder, partial_path
from pprmctl.training.world import World

FORMAT_VERSION = 1
_TO_SAVE_MEMORY = (
    "lower `micro_batch_size=`, `sample_batch_size=` or `vllm_memory=`, or add `vllm_sleep=True`, "
    "`reward_offload=True`, `gradient_checkpointing=True` or `lora=True`"
)


def _plan_rater(recipe: Recipe, world: World) -> RaterPlan:
    model, engine = reward_settings(recipe, world)
    return plan_rater(model, recipe.layout, recipe.packing, engine, offload=bool(recipe.update.reward_offload))


def _train(
    run: Run, examples: list[Record], plan: RaterPlan | None, stages: RoundStages, pairing: Pairing | None
) -> int:
    if run.recipe.online:
        from pprmctl.training.policy.online import train_online

        return train_online(run, examples, plan)
    if pairing:
        return self_play(run, examples, stages, pairing)
    return train_on_pairs(run, usable_pairs(run, examples), run.recipe.model, run.folder)


def train(
    rows: Iterable[Row],
    held_out: list[Record],
    recipe: Recipe,
    grader: TaskGrader,
    stages: RoundStages,
    recorded_task: dict[str, str],
    world: World,
    progress: Progress,
) -> None:
    """Trains a policy in every process of `world`. Whatever can be refused is refused before any weights load."""
    base, path = InitialPolicy(recipe, grader.task), partial_path(recipe.run)
    plan = _plan_rater(recipe, world) if recipe.reward else None
    source = plan.provenance if plan else None
    pairing = Pairing(recipe, grader.task, source, str(world.device)) if recipe.algorithm.algo == "ccpo" else None
    with RunFolder(recipe.run, FILE_NAME) if world.is_first else contextlib.nullcontext() as folder:
        inputs = world.from_first(lambda: read_inputs(rows, held_out, recipe, grader.task))
        revisions = {"base_revision": base.revision, "reward_revision": plan.revision if plan else None}
        settings = {**recipe.by_flag(), **revisions, "data": inputs.digest, **recorded_task}
        recipe = planned(recipe, base, inputs, world)
        if not recipe.online:
            plan = None  # each round of self-play starts its own rater, and this plan may hold a user's in memory
        elif has_reward_weights(recipe):
            plan = _plan_rater(recipe, world)  # with what the memory plan has chosen
        if folder:
            folder.resumes(settings)
        world.wait_for_all()
        if not all(world.gather([path.is_dir()])):
            raise PprmctlError(f"not every process can see {path}; put `output=` on a file system that they share")
        with (
            RunLog(path, recipe, world, progress) as log,
            memory_advice(_TO_SAVE_MEMORY),
            # With it, accelerate would leave every model empty outside the first process, the reward model too.
            environment({"FSDP_CPU_RAM_EFFICIENT_LOADING": "false"}),
        ):
            roll_out = RolloutMaker(base, recipe.rollout.max_tokens, grader, world)
            run = Run(recipe, base, world, path, inputs.held_out, roll_out, log)
            count(Count.UPDATES, updates := _train(run, inputs.examples, plan, stages, pairing))
        if folder:
            record = {"format_version": FORMAT_VERSION, "pprmctl": __version__, "updates": updates}
            record |= {"settings": settings, "last_update": log.read_history()[-1]}
            (path / FILE_NAME).write_text(json.dumps(record, indent=2) + "\n", encoding="utf-8")
            folder.complete()
            if not recipe.watch.keep_rounds:
                drop_round_models(folder.target)
        world.wait_for_all()
