"""Fits the graph's weights to solutions with `gold_parents`.

The filter sees only ancestors, and i is an ancestor of j when the weakest edge of the strongest path between them
passes the threshold. The threshold is the highest that finds a given share of the true ancestor pairs: a spurious edge
only costs retention, while a missed one keeps a step without its premise.

`python -m tests.lab.graphs --write` refits the weights that ship, with a recall of 0.965. That is above the default so
that any one source of solutions keeps its recall when it is left out of the fit. Their model-labelled parents are in
tests/support/graph_labels.json.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np
from numpy.typing import NDArray

from pprmctl.errors import PprmctlError, RecordError
from pprmctl.filtering.graph.edge_signals import FITTED_SIGNALS, LEXICAL, MOST_STEPS, Embedder, Matrix, edge_signals
from pprmctl.filtering.graph.edge_weights import GraphWeights
from pprmctl.filtering.graph.parents import Parents, ancestors, checked_parents, indirect_ancestors
from pprmctl.hashing import SetDigest, digest
from pprmctl.logistic import fit_logistic
from pprmctl.records.fields import Record, require
from pprmctl.signals.combining.weights import problem_keys

_RIDGE = 3.0
# Pairs grow with the square of the steps, so those of a solution that is longer than this count for less.
_USUAL_STEPS = 8
_DECIMALS = 4


@dataclass(frozen=True, slots=True)
class GoldGraph:
    """One training example: a solution's `FITTED_SIGNALS`, its true parents, and hashes of it and its problem."""

    signals: Matrix
    parents: Parents
    content: str
    problem: str

    @classmethod
    def of(cls, record: Record, embedder: Embedder | None) -> "GoldGraph":
        """Computes the edge signals of a solution that has `gold_parents`."""
        problem, steps, parents = record.get("problem") or "", record["steps"], record["gold_parents"]
        signals = edge_signals(problem, steps, embedder, FITTED_SIGNALS)
        return cls(signals, parents, digest(problem, steps, parents), problem_keys(record)[0])


def check_gold_graph(record: Record) -> None:
    """Raises `RecordError` unless the record has valid `gold_parents`."""
    if checked_parents(record, "gold_parents") is None:
        raise RecordError("field `gold_parents` is missing; give each step's list of the earlier steps that it needs")


def check_fittable(record: Record) -> None:
    """Raises `RecordError` unless weights can be fitted to the record."""
    require(record, "steps")
    check_gold_graph(record)
    if len(record["steps"]) > MOST_STEPS:
        raise RecordError(f"the solution has {len(record['steps']):,} steps, and weights fit up to {MOST_STEPS}")


def _by_pair(graphs: Iterable[Iterable[Iterable[int]]]) -> NDArray[np.bool_]:
    """For each pair of steps of each graph, whether the later step lists the earlier; in np.tril_indices' order."""
    steps = (step for graph in graphs for step in enumerate(map(set, graph)))
    return np.array([earlier in listed for later, listed in steps for earlier in range(later)], dtype=bool)


def _pairs(matrices: Matrix) -> Matrix:
    """From [solution, j, i, ...] to a row for each pair i < j."""
    return matrices[:, *np.tril_indices(matrices.shape[1], -1)].reshape(-1, *matrices.shape[3:])


def path_strengths(scores: Matrix) -> Matrix:
    """Returns, for each pair of steps i < j, the score of the weakest edge on the strongest path from i to j.

    `scores` holds the edges of solutions of one length, as [solution, j, i].
    """
    strengths = np.full_like(scores, -np.inf)
    for later in range(1, scores.shape[1]):
        direct = scores[:, later, :later]
        indirect = np.minimum(direct[..., None], strengths[:, :later, :later]).max(axis=1)
        strengths[:, later, :later] = np.maximum(direct, indirect)
    return _pairs(strengths)


def _threshold(strengths: Matrix, truth: NDArray[np.bool_], recall: float) -> float:
    """Midway down to the next score, so that rounding cannot move a pair across it."""
    strengths = strengths.round(2 * _DECIMALS)
    weakest_needed = np.sort(strengths[truth])[-math.ceil(recall * truth.sum())]
    below = strengths[strengths < weakest_needed]
    return round(float(weakest_needed + (below.max() if len(below) else weakest_needed - 1)) / 2, 2 * _DECIMALS + 1)


def _likeliest_weights(batches: Sequence[Matrix], graphs: Sequence[GoldGraph], is_edge: NDArray[np.bool_]) -> Matrix:
    """The weights under which independent edges most likely give the true ancestors.

    An edge that a longer path implies changes no ancestor, and labels give or omit it at will. Leaving such pairs out
    of a logistic regression on edges gives exactly that likelihood.
    """
    kept = ~_by_pair(indirect_ancestors(graph.parents) for graph in graphs)
    lengths = np.array([len(graph.parents) for graph in graphs])
    counts = np.repeat(_USUAL_STEPS / np.maximum(lengths, _USUAL_STEPS), lengths * (lengths - 1) // 2)
    signals = np.concatenate(list(map(_pairs, batches)))
    inputs = np.column_stack([signals, np.ones(len(signals))])  # the ones make the intercept a penalised weight
    weights, _ = fit_logistic(inputs[kept], is_edge[kept], _RIDGE, intercept=False, counts=counts[kept])
    return weights[:-1]


def fit_weights(
    graphs: Sequence[GoldGraph], recall: float, similarity: str = LEXICAL, names: Sequence[str] = FITTED_SIGNALS
) -> GraphWeights:
    """Fits the edge weights, and the highest threshold that finds a share `recall` of the true ancestor pairs.

    `names` are the signals to weigh.
    """
    graphs = sorted(graphs, key=lambda graph: (len(graph.parents), graph.content))
    is_edge = _by_pair(graph.parents for graph in graphs)
    is_ancestor = _by_pair(ancestors(graph.parents) for graph in graphs)
    if not is_edge.any():
        raise PprmctlError(
            "there is no edge in `gold_parents` to fit weights to; give more solutions with their graphs"
        )
    columns = [FITTED_SIGNALS.index(name) for name in names]
    by_length = groupby(graphs, lambda graph: len(graph.parents))
    batches = [np.stack([graph.signals[..., columns] for graph in alike]) for _, alike in by_length]
    weights = _likeliest_weights(batches, graphs, is_edge).round(_DECIMALS)
    strengths = np.concatenate([path_strengths(signals @ weights) for signals in batches])
    data = SetDigest()
    for graph in graphs:
        data.add(graph.content)
    return GraphWeights(
        similarity=similarity,
        weights=dict(zip(names, weights.tolist(), strict=True)),
        threshold=_threshold(strengths, is_ancestor, recall),
        solutions=len(graphs),
        data_hash=str(data),
        problems=sorted({graph.problem for graph in graphs}),
    )
