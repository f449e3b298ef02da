"""The reward model beside a policy: each process has a copy on its own device, unless told otherwise."""

import contextlib
from collections.abc import Callable, Iterator
from functools import partial

from pprmctl.records.fields import Record, Tally
from pprmctl.signals.reward_model.planning import ScorerPlan
from pprmctl.signals.reward_model.scorer import StepScorer, score_records
from pprmctl.training.launch import World
from pprmctl.training.policy.settings import Recipe

# Gives copies of solutions, in their order, with step_rewards and step_scores.
Score = Callable[[list[Record]], list[Record]]


def plan_scoring(recipe: Recipe, world: World) -> ScorerPlan | None:
    """Several devices in --reward-device are dealt out to the processes."""
    if recipe.reward is None:
        return None
    devices = (recipe.reward.reward_device or str(world.device)).split(",")
    own = devices[world.rank :: world.size] or [devices[world.rank % len(devices)]]
    model, engine = recipe.reward.beside(recipe.model, ",".join(own))
    return ScorerPlan(model, recipe.layout, recipe.packing, engine)


def _score(scorer: StepScorer, source: str, solutions: list[Record]) -> list[Record]:
    scored = dict(score_records(scorer, solutions, source, Tally()))
    return [scored[index] for index in range(len(solutions))]


@contextlib.contextmanager
def scoring(plan: ScorerPlan | None) -> Iterator[Score]:
    """Without a reward model, solutions stay as they are."""
    if plan is None:
        yield lambda solutions: solutions
        return
    with plan.start() as scorer:
        yield partial(_score, scorer, plan.source)
