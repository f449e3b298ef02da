"""Measures a reward model on the held-out problems."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
import torch
from numpy.typing import NDArray

from pprmctl.models.packing.network import rewards_by_pack
from pprmctl.models.packing.packs import Pack
from pprmctl.training.reward.dataset import Dataset
from pprmctl.training.reward.distributed import idle_passes
from pprmctl.training.reward.examples import ProblemExamples
from pprmctl.training.reward.losses import example_losses
from pprmctl.training.reward.settings import ObjectiveSettings
from pprmctl.training.reward.threshold import Window, best_threshold, solution_windows
from pprmctl.training.reward.trainable import TrainableModel
from pprmctl.training.world import World

_PROBLEMS_AT_ONCE = 64


@dataclass(frozen=True)
class Validation:
    """A reward model's metrics on the held-out problems, and the data to calibrate it on."""

    metrics: dict[str, float]
    # What calibration is fitted on: each state, once for every solution that reaches it.
    rewards: NDArray[np.float64]
    good: NDArray[np.bool_]
    # Whether the main metric is within two standard errors of a half, or below.
    at_chance: bool
    # The reward from which a step counts as good, if the held-out problems can tell.
    threshold: float | None


def _own_rewards(
    trainable: TrainableModel, problems: Sequence[ProblemExamples], world: World
) -> list[dict[int, float]]:
    """The rewards of each problem's rated nodes."""
    network, found = trainable.network, [dict[int, float]() for _ in problems]
    packs: list[Pack[tuple[int, int]]] = []
    for index, problem in enumerate(problems):
        packs += network.pack(problem.tree, [((index, node), [node]) for node in problem.rated_nodes])
    idle = idle_passes(len(network.passes(packs)), world) if trainable.sharded else []
    with trainable.autocast(), torch.no_grad():
        for pack, reward_of in rewards_by_pack(network, packs, retries=not trainable.sharded):
            for index, node in pack.items:
                found[index][node] = reward_of[node]
        for together in idle:
            network(together)
    return found


def _with_rewards(
    trainable: TrainableModel, problems: Iterator[ProblemExamples], world: World
) -> Iterator[tuple[ProblemExamples, dict[int, float]]]:
    while chunk := list(islice(problems, _PROBLEMS_AT_ONCE * world.size)):
        yield from zip(chunk, world.gather(_own_rewards(trainable, world.share(chunk), world)), strict=True)


def paths_through(problem: ProblemExamples) -> list[int]:
    """Counts, for each state with a truth, the solutions that reach it.

    A search piles many errors on one sound prefix, so counting that prefix once would make errors look too common.
    """
    paths = [problem.tree.paths[node] for node in problem.truth]
    inner = {node for path in paths for node in path[:-1]}
    reached = Counter(node for path in paths if path[-1] not in inner for node in path)
    return [max(reached[node], 1) for node in problem.truth]


def area_under_curve(rewards: NDArray[np.float64], good: NDArray[np.bool_]) -> float | None:
    """Computes the ROC AUC: the chance that a good state outranks a bad one. None unless both classes occur."""
    from scipy.stats import mannwhitneyu  # slow to import; unlike roc_auc_score, it takes a diverged model's NaN

    pairs = int(good.sum() * (~good).sum())
    return float(mannwhitneyu(rewards[good], rewards[~good], method="asymptotic").statistic) / pairs if pairs else None


def validate(
    trainable: TrainableModel, dataset: Dataset, objective: ObjectiveSettings, world: World
) -> Validation | None:
    """Measures the model on the held-out problems, if there are any. Every process calls it, and reads its share."""
    if not dataset.validation_problems:
        return None
    return measure(_with_rewards(trainable, dataset.validation(), world), objective)


def measure(rated: Iterable[tuple[ProblemExamples, dict[int, float]]], objective: ObjectiveSettings) -> Validation:
    """Measures the loss, how well the nodes' rewards rank good states above bad ones, and the best threshold."""
    examples, example_rewards, state_rewards = [], [], []
    windows: list[Window] = []
    truth: list[bool] = []
    passes: list[int] = []
    for problem, reward_of in rated:
        examples += problem.examples
        example_rewards += [[reward_of[node] for node in example.nodes] for example in problem.examples]
        state_rewards += [reward_of[node] for node in problem.truth]
        truth += problem.truth.values()
        passes += paths_through(problem)
        windows += solution_windows(problem, reward_of)
    sides, rewards, good = torch.tensor(example_rewards), np.array(state_rewards), np.array(truth, dtype=np.bool_)
    metrics = {"validation_loss": example_losses(sides, examples, objective).mean().item()}
    ranking, comparisons = area_under_curve(rewards, good), min(good.sum(), (~good).sum())
    if ranking is not None:
        metrics["validation_auc"] = ranking
        metrics["validation_good_accuracy"] = float((rewards[good] >= 0).mean())
        metrics["validation_bad_accuracy"] = float((rewards[~good] < 0).mean())
    if objective.pairwise:
        wins = ((sides[:, 0] - sides[:, 1]).sign() + 1) / 2
        metrics["validation_pair_accuracy"] = ranking = wins.mean().item()
        metrics["validation_tie_rate"] = (wins == 0.5).float().mean().item()
        comparisons = min(comparisons, len(wins))  # pairs that share a state are not independent
    at_chance = ranking is None or ranking <= 0.5 + 1 / math.sqrt(max(comparisons, 1))
    threshold = None
    if best := best_threshold(windows):
        threshold, metrics["validation_f1"] = best
    return Validation(metrics, rewards.repeat(passes), good.repeat(passes), at_chance, threshold)
