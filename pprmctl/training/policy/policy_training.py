"""`train-policy` from start to finish: read, train by the chosen algorithm, and put the model in its place."""

import json
import logging
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from pprmctl import __version__
from pprmctl.errors import PprmctlError
from pprmctl.files.overlap import problem_digest
from pprmctl.isolation.environment import environment
from pprmctl.isolation.pool import default_workers
from pprmctl.models.devices.claims import memory_advice
from pprmctl.models.reward.seen import read_seen_problems
from pprmctl.models.settings import ModelSettings
from pprmctl.pipeline.runner import Progress
from pprmctl.records.counts import Count, count
from pprmctl.records.fields import Record, Row
from pprmctl.signals.lookup import named_rater, refuse_model_at_chance
from pprmctl.signals.rater import Rater, without_hindsight
from pprmctl.signals.rater_settings import RaterSettings
from pprmctl.tasks.chosen import ChosenTask
from pprmctl.tasks.grading import RunGrader
from pprmctl.tasks.settings import GraderSettings
from pprmctl.training.policy.audit import audit_rater, needs_audit
from pprmctl.training.policy.collapse import HELD_OUT
from pprmctl.training.policy.episodes import RolloutMaker
from pprmctl.training.policy.inputs import InitialPolicy, Inputs, read_inputs
from pprmctl.training.policy.memory import has_reward_weights, planned
from pprmctl.training.policy.offline.pair_training import train_on_pairs, usable_pairs
from pprmctl.training.policy.online.settings import Online
from pprmctl.training.policy.run import Ending, PolicyRun, too_many_masked
from pprmctl.training.policy.run_log import RunLog
from pprmctl.training.policy.self_play.pairing import Pairing
from pprmctl.training.policy.self_play.rounds import RunStage, drop_round_models, self_play
from pprmctl.training.policy.self_play.settings import SelfPlay
from pprmctl.training.policy.settings import FILE_NAME, AlgorithmSettings, OnPolicySettings
from pprmctl.training.run_folder import RunFolder
from pprmctl.training.settings import RunSettings
from pprmctl.training.world import World

_log = logging.getLogger(__name__)
FORMAT_VERSION = 1
_TO_SAVE_MEMORY = (
    "lower `micro_batch_size=`, `sample_batch_size=` or `vllm_memory=`, or add `vllm_sleep=True`, "
    "`reward_offload=True`, `gradient_checkpointing=True` or `lora=True`"
)


@dataclass(frozen=True)
class PolicyTraining:
    """One run of `train-policy`. Every process calls `run`; the first reads the input and writes the model."""

    model: ModelSettings
    settings: AlgorithmSettings
    output: RunSettings
    task: ChosenTask
    grading: GraderSettings
    # Only the first process has them.
    held_out: list[Record]
    # The flags and the task, as the run stores them.
    stored: dict[str, Any]
    run_stage: RunStage

    def _rater(self, settings: AlgorithmSettings, world: World) -> Rater | None:
        if not isinstance(settings, OnPolicySettings) or settings.reward is None:
            return None
        model, engine = settings.reward_model_in(world, self.model)
        offload = isinstance(settings, Online) and bool(settings.reward_offload)
        refuse_model_at_chance(rating := RaterSettings(model, settings.layout, settings.packing, engine))
        return without_hindsight(named_rater(rating, offload=offload))

    def _train(
        self, run: PolicyRun[Any], examples: list[Record], rater: Rater | None, pairing: Pairing | None
    ) -> Ending:
        if isinstance(run.settings, Online):
            from pprmctl.training.policy.online.online_training import train_online  # TRL's trainer is slow to import

            return train_online(run, examples, rater)
        if pairing:
            return self_play(run, examples, pairing, self.run_stage)
        return train_on_pairs(run, usable_pairs(run, examples), run.model, run.folder)

    def _describe(self, folder: Path, ending: Ending, inputs: Inputs, facts: Record) -> None:
        """Writes what a policy's folder holds besides its model and its logs."""
        settings, fall = self.settings, ending.fall
        record = {"format_version": FORMAT_VERSION, "pprmctl": __version__, "updates": ending.updates}
        record |= {"kept_update": fall.best if fall else ending.updates, "fall": fall and asdict(fall)}
        record["token_limits"] = {"training": settings.training_tokens, "held_out": settings.held_out_tokens}
        (folder / FILE_NAME).write_text(json.dumps(record | facts, indent=2) + "\n", encoding="utf-8")
        chosen_on = inputs.held_out if fall and fall.evidence == HELD_OUT else []
        digests = ({problem_digest(each["problem"]) for each in part} for part in (inputs.examples, chosen_on))
        read_seen_problems(self.model).with_more(*digests).write(folder)
        if fall:
            kept = f"from after update {fall.best}" if fall.best else "that it began with"
            _log.warning(
                "by update %d %s, so the model has the weights %s. To train further, %s",
                *(ending.updates, fall, kept, settings.collapse_remedy()),
            )

    def run(self, rows: Iterable[Row], world: World, progress: Progress) -> None:
        """Trains on rows that have passed `check_example`. Whatever can be refused is refused before weights load."""
        settings = self.settings
        base, rater, pairing = InitialPolicy(self.model, settings, self.task), self._rater(settings, world), None
        if isinstance(settings, SelfPlay):
            pairing = Pairing(settings, self.task, rater.provenance if rater else None, str(world.device))
        grading = replace(self.grading, grade_workers=self.grading.grade_workers or default_workers(world.size))
        with RunGrader(self.task, grading) as grader, RunFolder(self.output, world, FILE_NAME) as folder:
            inputs = world.from_first(lambda: read_inputs(rows, self.held_out, settings, self.task))
            revisions = {"base_revision": base.revision, "reward_revision": rater.revision if rater else None}
            stored = {**self.stored, **revisions, "data": inputs.digest}
            settings = planned(self.model, settings, base, inputs, world)
            folder.begin(stored)
            if not all(world.gather([folder.path.is_dir()])):
                raise PprmctlError(
                    f"not every process can see {folder.path}; put `output=` on a file system that they share"
                )
            with (
                RunLog(folder, self.stored, world) as log,
                memory_advice(_TO_SAVE_MEMORY),
                # With it, accelerate would leave every model empty outside the first process, the reward model too.
                environment({"FSDP_CPU_RAM_EFFICIENT_LOADING": "false"}),
            ):
                if is_audited := needs_audit(settings, self.task, inputs.examples):
                    world.from_first(partial(audit_rater, settings, rater, folder.path))
                if not isinstance(settings, Online):
                    rater = None  # each round of self-play starts its own, and this one may hold a user's in memory
                elif is_audited or has_reward_weights(settings):
                    rater = self._rater(settings, world)  # unused so far, and with what the memory plan has chosen
                roll_out = RolloutMaker(base, settings, grader, world)
                model = replace(self.model, revision=base.revision)  # a branch may move during the run
                run = PolicyRun(
                    model, settings, self.output, grading, base, world, inputs.held_out, roll_out, log, progress
                )
                ending = self._train(run, inputs.examples, rater, pairing)
                count(Count.UPDATES, ending.updates)
            if world.is_first:
                self._describe(folder.path, ending, inputs, {"settings": stored, "last_update": log.read_history()[-1]})
                folder.complete()
                if isinstance(settings, SelfPlay) and not settings.keep_rounds:
                    drop_round_models(folder.target)
            world.wait_for_all()
        if ending.masked and not ending.fall:
            outcome = (
                f"training stopped after update {ending.updates}, and {self.output.folder} is the model to go on from"
            )
            raise too_many_masked(ending.masked, settings, outcome)
