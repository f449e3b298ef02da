"""Fits a probe's head to stored features, and chooses by cross-validation how far to trust the hidden states."""

import copy
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.optimize import minimize
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from pprmctl.models.reward.probe.features import STEP_SUMMARIES, SYMBOL_WIDTH
from pprmctl.models.reward.probe.head import ProbeHead, StepFeatures
from pprmctl.training.reward.losses import target_losses
from pprmctl.training.reward.settings import ObjectiveSettings

# The L2 penalties to try on the whole step's features, strongest first. The symbols' few weights always have 1.
_PENALTIES = (3000.0, 300.0, 30.0, 3.0)
_STEPS_PER_COMPONENT, _FEWEST_COMPONENTS, _MOST_COMPONENTS = 128, 16, 512
# Folds are added until this many problems have been held out, so a large set needs only one.
_ENOUGH_PROBLEMS = 1000
_STOPPING = {"maxiter": 300, "ftol": 1e-6, "maxcor": 30}


@dataclass(frozen=True)
class ProbeExamples:
    """The training examples. Each has a row of `rows`, which names its steps, a target, and its problem's number."""

    rows: torch.Tensor
    targets: torch.Tensor
    problems: torch.Tensor


@dataclass(frozen=True)
class FittedProbe:
    """A head that was fitted to all the examples, and how heads that had not seen a problem rated it."""

    head: ProbeHead
    penalty: float
    loss: float
    # By the problem's number: the rewards of all steps under the head that held it out.
    held_out: dict[int, torch.Tensor]


def whitening(parts: Callable[[], Iterator[StepFeatures]]) -> tuple[torch.Tensor, torch.Tensor]:
    """Returns the mean of the steps' features, and the matrix that standardises the summaries among them and keeps
    the hidden states' first principal components, at unit variance. More steps support more components."""
    steps, total, products = 0, torch.tensor(0.0), torch.tensor(0.0)
    for rows in (part.steps.double() for part in parts()):
        steps, total, products = steps + len(rows), total + rows.sum(0), products + rows.T @ rows
    mean = total / steps
    covariance = products / steps - mean.outer(mean)
    variances, directions = torch.linalg.eigh(covariance[STEP_SUMMARIES:, STEP_SUMMARIES:])
    kept = min(max(steps // _STEPS_PER_COMPONENT, _FEWEST_COMPONENTS), _MOST_COMPONENTS)
    axes = torch.block_diag(torch.eye(STEP_SUMMARIES, dtype=torch.float64), directions[:, -kept:])
    variances = torch.cat([covariance.diagonal()[:STEP_SUMMARIES], variances[-kept:]])
    # A direction without variance holds only rounding, which scaling would blow up.
    return mean, axes * torch.where(variances > 1e-9, variances.rsqrt(), 0)


class _Fitter:
    def __init__(self, features: StepFeatures, examples: ProbeExamples, objective: ObjectiveSettings) -> None:
        self._features, self._examples, self._objective = features, examples, objective

    def losses(self, rewards: torch.Tensor) -> torch.Tensor:
        return target_losses(rewards[self._examples.rows], self._examples.targets, self._objective)

    def fit(self, start: ProbeHead, used: torch.Tensor, penalty: float) -> ProbeHead:
        head = copy.deepcopy(start)
        weights = list(head.parameters())

        def loss_and_gradient(point: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
            vector_to_parameters(weights[0].new_tensor(point), weights)
            # The biases' slight penalty keeps them finite when every example is good.
            size = head.symbol_weights.square().sum() + (head.symbol_bias.square() + head.step_bias.square()) / 100
            size = size + penalty * head.step_weights.square().sum()
            loss = (self.losses(head(self._features)) * used).sum() + size / 2
            return loss.item(), parameters_to_vector(torch.autograd.grad(loss, weights)).cpu().numpy()

        first = parameters_to_vector(weights).detach().cpu().numpy()
        found = minimize(loss_and_gradient, first, jac=True, method="L-BFGS-B", options=_STOPPING)
        vector_to_parameters(weights[0].new_tensor(found.x), weights)
        return head


def _folds(problems: int, share: float) -> list[torch.Tensor]:
    """The problems' numbers are in a random order already."""
    count = min(max(round(1 / share), 2), problems) if share and problems > 1 else 0
    folds = [torch.arange(first, problems, count) for first in range(count)]
    return folds[: math.ceil(_ENOUGH_PROBLEMS * count / problems)]


def _strongest_within_an_error(losses: list[torch.Tensor]) -> int:
    """The one-standard-error rule, on each held-out problem's loss.

    Hidden states also tell how the training solutions are worded, which cross-validation rewards and new solutions
    punish. So they get more weight only when the gain is beyond doubt.
    """
    best = min(losses, key=lambda each: float(each.mean()))
    limit = best.mean() + best.std(correction=0) / math.sqrt(len(best))
    return next((index for index, each in enumerate(losses) if each.mean() <= limit), 0)


def fit_probe(
    parts: Callable[[], Iterator[StepFeatures]],
    examples: ProbeExamples,
    objective: ObjectiveSettings,
    device: torch.device,
) -> FittedProbe:
    """Fits a head. `parts` reads the steps' features in order; only their principal components stay in memory."""
    mean, projection = whitening(parts)
    whole = StepFeatures.joined([replace(part, steps=(part.steps - mean) @ projection) for part in parts()])
    features = StepFeatures(whole.steps.to(device), whole.symbols.double().to(device), whole.owners.to(device))
    examples = ProbeExamples(*(tensor.to(device) for tensor in (examples.rows, examples.targets, examples.problems)))
    fitter, problems = _Fitter(features, examples, objective), int(examples.problems.max()) + 1
    untrained = ProbeHead(SYMBOL_WIDTH, projection.shape[1]).double().to(device)
    folds = [fold.to(device) for fold in _folds(problems, objective.validation)]
    rewards: list[list[torch.Tensor]] = [[] for _ in _PENALTIES]
    for fold in folds:
        head, used = untrained, ~torch.isin(examples.problems, fold)
        for under_penalty, penalty in zip(rewards, _PENALTIES, strict=True):
            head = fitter.fit(head, used, penalty)
            under_penalty.append(head(features).detach())

    def problem_losses(fold: torch.Tensor, fold_rewards: torch.Tensor) -> torch.Tensor:
        return torch.bincount(examples.problems, fitter.losses(fold_rewards))[fold]

    chosen = 0
    if folds:
        chosen = _strongest_within_an_error([torch.cat(list(map(problem_losses, folds, each))) for each in rewards])
    head = fitter.fit(untrained, torch.ones_like(examples.problems, dtype=torch.bool), _PENALTIES[chosen])
    loss = float(fitter.losses(head(features).detach()).mean())
    by_fold = zip(folds, (each.cpu() for each in rewards[chosen]), strict=True)
    held_out = {problem: fold_rewards for fold, fold_rewards in by_fold for problem in fold.tolist()}
    return FittedProbe(_on_raw_features(head.cpu(), mean, projection), _PENALTIES[chosen], loss, held_out)


@torch.no_grad()
def _on_raw_features(head: ProbeHead, mean: torch.Tensor, projection: torch.Tensor) -> ProbeHead:
    """Folds the whitening into the head's weights."""
    weights, raw = projection @ head.step_weights, ProbeHead(SYMBOL_WIDTH, len(mean))
    biases = {"symbol_bias": head.symbol_bias - mean @ weights, "step_bias": head.step_bias - mean @ weights}
    raw.load_state_dict({"symbol_weights": head.symbol_weights, "step_weights": weights, **biases})
    return raw
