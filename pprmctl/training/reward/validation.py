"""Measures a reward model on the held-out problems, and fits its calibration and its threshold to them."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import ndtr

from pprmctl.evaluation.processbench import harmonic_mean
from pprmctl.models.reward.chance import better_than_chance
from pprmctl.models.reward.manifest import ScoreCalibration
from pprmctl.models.reward.packing.network import RewardNetwork, rewards_by_pack
from pprmctl.models.reward.packing.packs import Pack
from pprmctl.training.reward.dataset import Dataset
from pprmctl.training.reward.distributed import idle_passes
from pprmctl.training.reward.examples import ProblemExamples
from pprmctl.training.reward.losses import example_losses
from pprmctl.training.reward.settings import ObjectiveSettings
from pprmctl.training.reward.trainable import TrainableModel
from pprmctl.training.world import World

_PROBLEMS_AT_ONCE = 64
_CANDIDATE_THRESHOLDS = 401
# The thresholds that judge one solution rightly lie above the first number and up to the second.
Window = tuple[float, float]
# A problem, and the rewards of its rated nodes.
Rated = tuple[ProblemExamples, dict[int, float]]


@dataclass(frozen=True)
class Validation:
    """A reward model's metrics on the held-out problems, and the data to calibrate it on."""

    metrics: dict[str, float]
    # What calibration is fitted on: each state, once for every solution that reaches it.
    rewards: NDArray[np.float64]
    good: NDArray[np.bool_]
    # By the main metric; None if there is too little to tell.
    better_than_chance: bool | None
    # The reward from which a step counts as good, if the held-out problems can tell.
    threshold: float | None
    problems: int
    # The same for each kind of label alone.
    kinds: dict[str, "Validation"] = field(default_factory=dict)

    @property
    def logged(self) -> dict[str, float]:
        """The metrics, and if there are several kinds of label each one's as KIND/METRIC."""
        kinds = self.kinds if len(self.kinds) > 1 else {}
        return self.metrics | {f"{kind}/{name}": value for kind in kinds for name, value in kinds[kind].metrics.items()}


def pack_rated_nodes(network: RewardNetwork, problems: Sequence[ProblemExamples]) -> list[Pack[tuple[int, int]]]:
    """Packs every rated node of the problems. Each item is a problem's index, and one of its nodes."""
    packs: list[Pack[tuple[int, int]]] = []
    for index, problem in enumerate(problems):
        packs += network.pack(problem.tree, [((index, node), [node]) for node in problem.rated_nodes])
    return packs


def rewards_of(
    network: RewardNetwork, problems: Sequence[ProblemExamples], sharded_over: World | None = None
) -> list[dict[int, float]]:
    """Returns the rewards of each problem's rated nodes."""
    found, packs = [dict[int, float]() for _ in problems], pack_rated_nodes(network, problems)
    idle = idle_passes(len(network.passes(packs)), sharded_over) if sharded_over else []
    with torch.no_grad():
        for pack, reward_of in rewards_by_pack(network, packs, retries=not sharded_over):
            for index, node in pack.items:
                found[index][node] = reward_of[node]
        for together in idle:
            network(together)
    return found


def _own_rewards(
    trainable: TrainableModel, problems: Sequence[ProblemExamples], world: World
) -> list[dict[int, float]]:
    with trainable.autocast():
        return rewards_of(trainable.network, problems, world if trainable.sharded else None)


def with_rewards(trainable: TrainableModel, problems: Iterator[ProblemExamples], world: World) -> Iterator[Rated]:
    """Yields each problem with its rewards. Every process calls it, and reads its share."""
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
    if not dataset.validation_parts:
        return None
    return measure(with_rewards(trainable, dataset.validation(), world), objective)


def measure(rated: Iterable[Rated], objective: ObjectiveSettings) -> Validation:
    """Measures the loss, how well the nodes' rewards rank good states above bad ones, and the best threshold."""
    rated, by_kind = list(rated), defaultdict(list)
    for each in rated:
        by_kind[each[0].kind].append(each)
    pooled = _measure_pooled(rated, objective)
    kinds = {kind: _measure_pooled(own, objective) if len(by_kind) > 1 else pooled for kind, own in by_kind.items()}
    return replace(pooled, kinds=dict(sorted(kinds.items())))


def _measure_pooled(rated: list[Rated], objective: ObjectiveSettings) -> Validation:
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
    is_better = None if ranking is None else better_than_chance(ranking, comparisons, len(rated))
    threshold = None
    if best := best_threshold(windows):
        threshold, metrics["validation_f1"] = best
    return Validation(metrics, rewards.repeat(passes), good.repeat(passes), is_better, threshold, len(rated))


def _fit_soft_targets(
    features: NDArray[np.float64], offset: NDArray[np.float64], targets: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Logistic regression with soft targets and a fixed offset, neither of which scikit-learn's takes."""

    def loss(weights: NDArray[np.float64]) -> float:
        logits = features @ weights + offset
        return float(np.mean(np.logaddexp(0, logits) - targets * logits))

    return np.asarray(minimize(loss, np.zeros(features.shape[1]), jac="3-point", tol=1e-10).x)


def fit_calibration(rewards: NDArray[np.float64], good: NDArray[np.bool_]) -> ScoreCalibration | None:
    """Fits a sigmoid from a reward to the probability that the state is good; None unless both classes occur.

    The scale is always positive, so scores rank as rewards do.
    """
    positives, negatives = int(good.sum()), int((~good).sum())
    if not positives or not negatives:
        return None
    # Platt's softened targets keep the fit finite when the two classes separate.
    targets = np.where(good, (positives + 1) / (positives + 2), 1 / (negatives + 2))
    centre, spread = rewards.mean(), rewards.std() or 1.0
    ones = np.ones(len(rewards))
    slope, shift = _fit_soft_targets(np.stack([(rewards - centre) / spread, ones], axis=1), 0 * ones, targets)
    if slope > 1e-6:
        return ScoreCalibration(float(slope / spread), float(shift - slope * centre / spread))
    return ScoreCalibration(1.0, float(_fit_soft_targets(ones[:, None], rewards, targets)[0]))


def solution_windows(problem: ProblemExamples, reward_of: Mapping[int, float]) -> Iterator[Window]:
    """Yields a window for each of a problem's solutions: each path to a first error, or to a last sound state.

    A threshold must lie above the wrong step's reward, if there is one, and below those of the sound steps.
    """
    paths = [[node for node in problem.tree.paths[last] if node in problem.truth] for last in problem.truth]
    continued = {node for path in paths for node in path[:-1]}
    for path in (path for path in paths if path[-1] not in continued):
        sound = [reward_of[node] for node in path if problem.truth[node]]
        yield -math.inf if problem.truth[path[-1]] else reward_of[path[-1]], min(sound, default=math.inf)


def has_an_f1(windows: Iterable[Window]) -> bool:
    """Says whether there are solutions both with and without an error."""
    return len({low > -math.inf for low, _ in windows}) == 2


def best_threshold(*subsets: list[Window]) -> tuple[float, float] | None:
    """Returns the threshold with the best F1, as the mean over subsets, and that F1; None if it is 0 or undefined.

    The F1 of a few hundred solutions is jagged, and its highest point is partly luck. So the curve is first smoothed
    with a Gaussian kernel, whose width shrinks as solutions are added.
    """
    subsets = tuple(filter(has_an_f1, subsets))
    low, high = np.array([window for subset in subsets for window in subset], dtype=np.float64).reshape(-1, 2).T
    ends = np.concatenate([low[np.isfinite(low)], high[np.isfinite(high)]])
    if len(ends) == 0 or np.isnan([low, high]).any():
        return None
    width = 0.5 * ends.std() * len(low) ** -0.2 or 1.0
    owners, erroneous = np.repeat(range(len(subsets)), list(map(len, subsets))), low > -np.inf
    strata = [((owners == owner) & erroneous, (owners == owner) & ~erroneous) for owner in range(len(subsets))]

    def f1(hits: NDArray[np.float64]) -> float:
        return float(np.mean([harmonic_mean(hits[errors].mean(), hits[sound].mean()) for errors, sound in strata]))

    def smoothed(threshold: float) -> float:
        return f1(np.maximum(ndtr((threshold - low) / width) - ndtr((threshold - high) / width), 0))

    candidates = np.quantile(ends, np.linspace(0, 1, _CANDIDATE_THRESHOLDS))
    threshold = float(max((candidates[1:] + candidates[:-1]) / 2, key=smoothed))
    exact = f1(((low < threshold) & (threshold <= high)).astype(np.float64))
    return (threshold, exact) if exact else None
