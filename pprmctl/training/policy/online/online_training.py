"""Online training: each update samples a group of solutions for each problem, and rewards their steps."""

import contextlib
import logging
import os
from collections.abc import Sequence

from trl.trainer.grpo_config import GRPOConfig

from pprmctl.hashing import derive_seed
from pprmctl.models.engines.vllm_start import VLLM_ENVIRONMENT, uses_vllm
from pprmctl.models.settings import EngineSettings
from pprmctl.models.tokenizing import load_tokenizer
from pprmctl.records.counts import Count, count, counting
from pprmctl.records.fields import Record
from pprmctl.signals.rater import Rater
from pprmctl.tasks.grading import lacks_gold
from pprmctl.training.policy.collapse import window
from pprmctl.training.policy.decoding import Decode, TransformersDecoder
from pprmctl.training.policy.episodes import SCORES, Rollout, reward_field, standing, with_committed_answers
from pprmctl.training.policy.online.advantages import (
    Rewards,
    outcome_advantages,
    outcome_first,
    outcome_leads,
    step_advantages,
    with_unanswered_last,
)
from pprmctl.training.policy.online.anchors import Anchors
from pprmctl.training.policy.online.settings import Online
from pprmctl.training.policy.online.trl_hooks import Experience, StepTrainer, loading_from
from pprmctl.training.policy.published_form import published_names
from pprmctl.training.policy.run import Ending, Passes, PolicyRun, Schedule
from pprmctl.training.policy.run_log import Metrics, summarise
from pprmctl.training.policy.trainer import TrainingCallback, trainer_arguments

_log = logging.getLogger(__name__)
# There is no memory plan for a CPU.
_VLLM_SHARE_OF_A_HOST = 0.3


def group_advantages(group: list[Record], greedy: list[Record], settings: Online) -> list[list[float]]:
    """Computes each step's advantage in one problem's solutions. `greedy` is ReMax's baseline, and otherwise empty.

    A masked solution gets 0, and the others are compared as if it were not there.
    """
    finished = [solution for solution in group if not solution.get("masked")]
    can_compare = len(finished) + len(greedy) > 1 and not any(solution.get("masked") for solution in greedy)
    found = iter(_advantages(finished, greedy, settings) if can_compare else ())
    return [next(found) if can_compare and not s.get("masked") else [0.0] * (len(s["steps"]) or 1) for s in group]


def _advantages(group: list[Record], greedy: list[Record], settings: Online) -> list[list[float]]:
    compared = [*group, *greedy]
    if field := reward_field(group[0]):
        rewards: Sequence[Rewards] = [s[field] for s in compared]
        if settings.credit == "until-error":
            rewards = with_unanswered_last(rewards, [s["final_answer"] is not None for s in compared])
        advantages = step_advantages(settings.algo, rewards, settings.credit)
        if settings.outcome_weight is None:
            standings = list(map(standing, compared))
            return outcome_first(settings.algo, advantages, standings, settings.least_lead)[: len(group)]
    else:
        whole = outcome_advantages(settings.algo, [s["correct"] for s in compared])
        advantages = [[value] * (len(s["steps"]) or 1) for value, s in zip(whole, compared, strict=True)]
    weight, leads = settings.outcome_weight or 0.0, outcome_leads([s["correct"] for s in group])
    return [[value + weight * lead for value in advantages[i]] for i, lead in enumerate(leads)]


class _Collector:
    """Each process samples and scores its own share. All then see every reward, since a group may span them."""

    decode: Decode

    def __init__(
        self, run: PolicyRun[Online], problems: Sequence[Record], schedule: Schedule, rater: Rater | None
    ) -> None:
        self._run, self._problems, self._schedule, self._rater = run, problems, schedule, rater
        self._anchors, self._window = Anchors(run, problems), window(schedule.batch_size, schedule.updates)
        self.metrics: Metrics = {}

    def _scored(self, rollouts: list[Rollout]) -> list[Record]:
        world, records = self._run.world, [rollout.record for rollout in rollouts]
        # Gathering first also waits until every vLLM has given back its memory.
        own = world.share(world.gather(records), among=self._run.settings.rating_processes(world.size))
        with counting():  # the metrics say how many were cut short
            return world.gather(self._rater.annotate_all(own, SCORES) if self._rater else own)

    def __call__(self, update: int) -> list[Experience]:
        run, settings, n = self._run, self._run.settings, self._run.settings.n
        problems = [self._problems[index] for index in self._schedule.batch(update)]
        seed = derive_seed(settings.update.seed, update)
        own = run.roll_out(self.decode, problems, n, settings.temperature, seed)
        solutions = self._scored(own)
        greedy = self._scored(run.roll_out(self.decode, problems)) if settings.algo == "remax" else []
        groups = []
        for place in range(len(problems)):
            compared = [*solutions[place * n : (place + 1) * n], *greedy[place : place + 1]]
            compared = with_committed_answers(run.base.task, compared, trusts_gold=settings.outcome_weight != 0)
            groups.append(group_advantages(compared[:n], compared[n:], settings))
        advantages = [steps for group in groups for steps in group]
        self.metrics = summarise(solutions, reward_field(solutions[0]))
        self.metrics["tied_groups"] = sum(not any(map(any, group)) for group in groups) / len(groups)
        if not update % self._window or update == self._schedule.updates - 1:
            self.metrics |= self._anchors.measure(self.decode, update)
        saved = zip(solutions[: settings.save_samples * n], advantages, strict=False)
        run.log.save_samples(update + 1, [{**s, "step_advantages": a[: len(s["steps"])]} for s, a in saved])
        return [
            Experience(rollout.prompt, rollout.sampled, [steps[step] for step in rollout.step_of_token])
            for rollout, steps in zip(own, run.world.share(advantages), strict=True)
            if not rollout.record.get("masked")
        ]


def _vllm_arguments(run: PolicyRun[Online], problems: Sequence[Record]) -> dict[str, object]:
    settings = run.settings
    if not uses_vllm(EngineSettings(settings.backend), run.world.device):
        return {}
    for name, value in VLLM_ENVIRONMENT.items():
        os.environ.setdefault(name, value)
    longest = max(len(run.base.prompt_ids(problem)) for problem in (*problems, *run.held_out))
    longest += settings.held_out_tokens if run.held_out else settings.training_tokens
    return {
        "use_vllm": True,
        "vllm_gpu_memory_utilization": settings.vllm_memory or _VLLM_SHARE_OF_A_HOST,
        "vllm_enable_sleep_mode": bool(settings.vllm_sleep),
        "vllm_max_model_length": min(longest, run.base.context),
        # TRL's default drops a whole solution when the product of its tokens' ratios is large, which hits long ones.
        "vllm_importance_sampling_mode": "token_truncate",
    }


def train_online(run: PolicyRun[Online], problems: Sequence[Record], rater: Rater | None) -> Ending:
    """Trains by reinforcement learning, and writes the model in `run.folder`."""
    settings, world = run.settings, run.world
    if rater is None:
        _log.info("without `reward_model=`, the final answer is the only reward")
    elif settings.outcome_weight != 0:
        count(Count.PROBLEMS_WITHOUT_GOLD, sum(lacks_gold(run.base.task, each) for each in problems))
    schedule = Schedule.of(len(problems), settings.update)
    solutions = schedule.batch_size * settings.n
    # TRL wants at least two rows in each process.
    passes = Passes.of(max(solutions, 2 * world.size), world.size, settings.update.pass_size)
    callback = TrainingCallback(run, run.model, schedule.updates, window=window(schedule.batch_size, schedule.updates))
    fixed = {
        "num_generations": passes.rows,
        "num_iterations": 1,
        "steps_per_generation": None,
        "generation_batch_size": None,
        "loss_type": "grpo",
        "beta": settings.kl,
        "temperature": settings.temperature,
        "max_completion_length": settings.training_tokens,
        "trust_remote_code": run.model.trust_remote_code,
        "model_init_kwargs": None,
    }
    # TRL would add a mixture of experts' balancing loss from pretraining, which gpt-oss weights by 0.9.
    usual = {"disable_dropout": True, "router_aux_loss_coef": 0.0, **_vllm_arguments(run, problems)}
    # Both models load before the trainer's arguments exist: under ZeRO-3, whatever loads after them is sharded.
    rates = world.rank < settings.rating_processes(world.size)
    with rater if rater and rates else contextlib.nullcontext() as loaded:
        model = callback.load()
        arguments = trainer_arguments(GRPOConfig, run, schedule.updates, passes, fixed, usual)
        collect = _Collector(run, problems, schedule, loaded)
        adapters = settings.update.lora_config(model, "CAUSAL_LM") if settings.update.lora else None
        extras = {"processing_class": load_tokenizer(run.model), "peft_config": adapters}
        with loading_from(run.model, callback.dtype, world.device):
            trainer = StepTrainer(model, arguments, collect, solutions, world, **extras)
        if arguments.use_vllm:
            trainer.rename_for_vllm(published_names(model, run.base.config))
        collect.decode = (
            trainer.decode_with_vllm
            if arguments.use_vllm
            else TransformersDecoder(trainer, run.base.tokenizer, world, settings)
        )
        ending = callback.train(trainer, collect.decode, lambda: collect.metrics, run.folder)
    if world.is_first and all(line.get("tied_groups", 1) == 1 for line in run.log.history):
        _log.warning("each problem's solutions all got the same reward, so nothing was learnt; read samples.jsonl")
    return ending
