"""`train-policy` from start to finish: read, train by the chosen algorithm, and put the model in its place."""

import contextlib
import json
import logging
import os
from collections.abc import Callable
from dataclasses import replace

from pprmctl import __version__
from pprmctl.errors import PprmctlError
from pprmctl.files.reading import Check, Reader
from pprmctl.isolation.pool import usable_cores
from pprmctl.models.devices import memory_advice
from pprmctl.pipeline.runner import Progress
from pprmctl.records.fields import Record, Tally
from pprmctl.signals.reward_model.planning import ScorerPlan
from pprmctl.tasks.maths.grader import Grader
from pprmctl.tasks.settings import GraderSettings
from pprmctl.training.launch import World
from pprmctl.training.metrics import check_tracker
from pprmctl.training.policy.episodes import RolloutMaker
from pprmctl.training.policy.inputs import BaseModel, Inputs, check_example, read_inputs
from pprmctl.training.policy.offline import train_on_pairs, usable_pairs
from pprmctl.training.policy.rewards import plan_scoring
from pprmctl.training.policy.run import Run
from pprmctl.training.policy.run_log import RunLog
from pprmctl.training.policy.self_play import drop_round_models, self_play
from pprmctl.training.policy.settings import FILE_NAME, Recipe
from pprmctl.training.policy.winner_filter import Keep, load_filter
from pprmctl.training.run_folder import RunFolder, partial_path

FORMAT_VERSION = 1
_MOST_WORKERS = 16
_TO_SAVE_MEMORY = (
    "lower --micro-batch-size, --sample-batch-size or --vllm-memory, add --lora, or move the reward model with "
    "--reward-device or --reward-base-url"
)


def _train(run: Run, examples: list[Record], plan: ScorerPlan | None, keep: Keep | None) -> int:
    if run.recipe.online:
        from pprmctl.training.policy.online import train_online

        return train_online(run, examples, plan)
    if run.recipe.algorithm.algo == "ccpo":
        return self_play(run, examples, plan, keep)
    return train_on_pairs(run, usable_pairs(run, examples), run.recipe.model, run.folder)


def train(
    open_input: Callable[[Check], Reader],
    recipe: Recipe,
    grading: GraderSettings,
    world: World,
    tally: Tally,
    progress: Progress,
) -> None:
    """Every process of `world` calls this. Whatever can be refused is refused before any weights load."""
    # With it, accelerate would leave every model empty outside the first process, the reward model too.
    os.environ["FSDP_CPU_RAM_EFFICIENT_LOADING"] = "false"
    logging.getLogger("trl").setLevel(logging.getLogger("transformers").level)
    check_tracker(recipe.run.report_to)
    base, plan = BaseModel(recipe), plan_scoring(recipe, world)
    keep = load_filter(recipe.algorithm, plan.source if plan else None)
    workers = grading.grade_workers or min(max(usable_cores() // world.size, 1), _MOST_WORKERS)
    grading, path = replace(grading, grade_workers=workers), partial_path(recipe.run)

    def read() -> Inputs:
        with open_input(lambda record: check_example(record, recipe, base)) as reader:
            return read_inputs(reader, recipe, base, tally)

    with RunFolder(recipe.run, FILE_NAME) if world.is_first else contextlib.nullcontext() as folder:
        inputs = world.from_first(read)
        revisions = {"base_revision": base.revision, "reward_revision": plan.revision if plan else None}
        settings = {**recipe.by_flag(), **revisions, "data": inputs.digest}
        if folder:
            folder.resumes(settings)
        world.wait_for_all()
        if not all(world.gather([path.is_dir()])):
            raise PprmctlError(f"not every process can see {path}; put -o on a file system that they share")
        with Grader(grading) as grader, RunLog(path, recipe, world, progress) as journal:
            roll_out = RolloutMaker(base, recipe.rollout.max_tokens, grader, world)
            run = Run(recipe, base, world, path, inputs.held_out, grading, roll_out, journal, tally)
            with memory_advice(_TO_SAVE_MEMORY):
                tally["updates"] = _train(run, inputs.examples, plan, keep)
        if folder:
            record = {"format_version": FORMAT_VERSION, "pprmctl": __version__, "updates": tally["updates"]}
            record |= {"settings": settings, "last_update": journal.read_history()[-1]}
            (path / FILE_NAME).write_text(json.dumps(record, indent=2) + "\n", encoding="utf-8")
            folder.complete()
            if not recipe.watch.keep_rounds:
                drop_round_models(folder.target)
        world.wait_for_all()
