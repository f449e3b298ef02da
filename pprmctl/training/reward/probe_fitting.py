"""Fits a probe's head to stored features, and chooses by cross-validation how far to trust the hidden states.

Labelled solutions are usually written by other models than those that will be rated, so a head must not learn their
style. Position and length are no features, since they predict errors within one data set and mislead on the next. The
tokens' states are pooled by their mean, because a step's last token is a line break, which says little of an error in
the middle. Their maximum and minimum, and the states of single numbers, add nothing on the development data.
"""

import copy
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.optimize import minimize
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from pprmctl.models.reward.probe.features import STEP_SUMMARIES, SYMBOL_WIDTH
from pprmctl.models.reward.probe.head import ProbeHead, StepFeatures
from pprmctl.pipeline.runner import Progress
from pprmctl.training.reward.losses import target_losses
from pprmctl.training.reward.settings import ObjectiveSettings

# The L2 penalties to try on the whole step's features, strongest first. The symbols' few weights always have 1.
_PENALTIES = (10000.0, 1000.0, 100.0, 10.0)
# The pooled state tells more than the last one, so it gets more components, and with them more weight.
_LAST_COMPONENTS, _POOLED_COMPONENTS = 128, 384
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


def _principal_axes(covariance: torch.Tensor, most: int) -> torch.Tensor:
    """The first principal axes, all scaled by the one number that gives their components a mean variance of 1.

    They are not whitened, so one penalty holds back the faint directions most, which are also the least trustworthy.
    """
    variances, directions = torch.linalg.eigh(covariance)
    axes: torch.Tensor = directions[:, -most:] * _unit_scale(variances[-most:].mean())
    return axes


def _unit_scale(variances: torch.Tensor) -> torch.Tensor:
    # A direction without variance holds only rounding, which scaling would blow up.
    return torch.where(variances > 1e-9, variances.rsqrt(), 0)


class _Moments:
    """The mean and the covariance of rows that come in parts."""

    def __init__(self, parts: Iterable[torch.Tensor]) -> None:
        count, total, products = 0, torch.tensor(0.0), torch.tensor(0.0)
        for rows in (part.double() for part in parts):
            count, total, products = count + len(rows), total + rows.sum(0), products + rows.T @ rows
        self.mean = total / count
        self.covariance = products / count - self.mean.outer(self.mean)


class _Reduction:
    """The linear map from a step's stored features to the few columns that a head is fitted on.

    It standardises the summaries, and keeps the first principal components of the last state and of the pooled one.
    """

    def __init__(self, parts: Callable[[], Iterator[StepFeatures]]) -> None:
        steps = _Moments(part.steps for part in parts())
        summaries = _unit_scale(steps.covariance.diagonal()[:STEP_SUMMARIES]).diag()
        last = _principal_axes(steps.covariance[STEP_SUMMARIES:, STEP_SUMMARIES:], _LAST_COMPONENTS)
        self._step_width, self._mean, self._axes = len(steps.mean), steps.mean, torch.block_diag(summaries, last)
        if all(part.pooled is not None for part in parts()):
            pooled = _Moments(part.pooled for part in parts() if part.pooled is not None)
            self._mean = torch.cat([self._mean, pooled.mean])
            self._axes = torch.block_diag(self._axes, _principal_axes(pooled.covariance, _POOLED_COMPONENTS))
        self._pooled_width = len(self._mean) - self._step_width

    def __call__(self, part: StepFeatures) -> StepFeatures:
        rows = torch.cat([part.steps, part.pooled], 1) if self._pooled_width and part.pooled is not None else part.steps
        return StepFeatures((rows - self._mean) @ self._axes, part.symbols, part.owners)

    @torch.no_grad()
    def folded_into(self, head: ProbeHead) -> ProbeHead:
        """Returns the head that gives stored features the rewards that this one gives reduced features."""
        weights, raw = self._axes @ head.step_weights, ProbeHead(SYMBOL_WIDTH, self._step_width, self._pooled_width)
        shift = self._mean @ weights
        tensors = {
            "symbol_weights": head.symbol_weights,
            "symbol_bias": head.symbol_bias - shift,
            "step_weights": weights[: self._step_width],
            "step_bias": head.step_bias - shift,
            "pooled_weights": weights[self._step_width :],
        }
        raw.load_state_dict({name: tensors[name] for name in raw.state_dict()})
        return raw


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
    """The one-standard-error rule, on each held-out problem's loss beside the best penalty's.

    Hidden states also tell how the training solutions are worded, which cross-validation rewards and new solutions
    punish. So they get more weight only when the gain shows. The comparison is paired, since problems' losses differ
    far more than penalties' do.
    """
    best = min(losses, key=lambda each: float(each.mean()))
    gaps = enumerate(each - best for each in losses)
    return next((index for index, gap in gaps if gap.mean() <= gap.std(correction=0) / math.sqrt(len(gap))), 0)


def fit_probe(
    parts: Callable[[], Iterator[StepFeatures]],
    examples: ProbeExamples,
    objective: ObjectiveSettings,
    device: torch.device,
    progress: Progress,
) -> FittedProbe:
    """Fits a head. `parts` reads the steps' features in order; only their principal components stay in memory."""
    reduction = _Reduction(parts)
    whole = StepFeatures.joined(list(map(reduction, parts())))
    features = StepFeatures(whole.steps.to(device), whole.symbols.double().to(device), whole.owners.to(device))
    examples = ProbeExamples(*(tensor.to(device) for tensor in (examples.rows, examples.targets, examples.problems)))
    fitter, problems = _Fitter(features, examples, objective), int(examples.problems.max()) + 1
    untrained = ProbeHead(SYMBOL_WIDTH, whole.steps.shape[1]).double().to(device)
    folds = [fold.to(device) for fold in _folds(problems, objective.validation)]
    rewards: list[list[torch.Tensor]] = [[] for _ in _PENALTIES]
    progress.start(len(folds) * len(_PENALTIES) + 1, "fits")
    for fold in folds:
        head, used = untrained, ~torch.isin(examples.problems, fold)
        for under_penalty, penalty in zip(rewards, _PENALTIES, strict=True):
            head = fitter.fit(head, used, penalty)
            under_penalty.append(head(features).detach())
            progress.advance()

    def problem_losses(fold: torch.Tensor, fold_rewards: torch.Tensor) -> torch.Tensor:
        return torch.bincount(examples.problems, fitter.losses(fold_rewards))[fold]

    chosen = 0
    if folds:
        chosen = _strongest_within_an_error([torch.cat(list(map(problem_losses, folds, each))) for each in rewards])
    head = fitter.fit(untrained, torch.ones_like(examples.problems, dtype=torch.bool), _PENALTIES[chosen])
    loss = float(fitter.losses(head(features).detach()).mean())
    by_fold = zip(folds, (each.cpu() for each in rewards[chosen]), strict=True)
    held_out = {problem: fold_rewards for fold, fold_rewards in by_fold for problem in fold.tolist()}
    return FittedProbe(reduction.folded_into(head.cpu()), _PENALTIES[chosen], loss, held_out)
