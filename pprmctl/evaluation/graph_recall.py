"""How well dependency graphs match `gold_parents`: recall and precision over ancestor pairs, pooled."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pprmctl.errors import PprmctlError
from pprmctl.evaluation.processbench import subset_of
from pprmctl.evaluation.resampling import central_interval, resampled_sums
from pprmctl.filtering.graph.edge_signals import FITTED_SIGNALS, LEXICAL, PAPER_SIGNALS, Embedder
from pprmctl.filtering.graph.edge_weights import GraphWeights
from pprmctl.filtering.graph.fitting import GoldGraph, fit_weights
from pprmctl.filtering.graph.parents import Parents, ancestors, chain, graph_name
from pprmctl.hashing import SetDigest, digest
from pprmctl.records.fields import Record, problem_key


def pair_counts(found: Parents, gold: Parents) -> tuple[int, int, int]:
    """Counts the ancestor pairs that are in both graphs, in the gold one, and in the one found."""
    ours, theirs = ancestors(found), ancestors(gold)
    shared = sum(len(first & second) for first, second in zip(ours, theirs, strict=True))
    return shared, sum(map(len, theirs)), sum(map(len, ours))


def _rates(records: Sequence[Record], graphs: Sequence[Parents]) -> dict[str, Any]:
    """With intervals that resample the problems. A rate is null where it has no pair to count."""
    by_problem: dict[str, NDArray[np.int64]] = {}
    for record, graph in zip(records, graphs, strict=True):
        key = problem_key(record)
        by_problem[key] = by_problem.get(key, 0) + np.array(pair_counts(graph, record["gold_parents"]))
    counts = np.array([by_problem[key] for key in sorted(by_problem)])
    draws, totals, rates = resampled_sums(counts), counts.sum(axis=0), dict[str, Any]()
    for name, column in (("recall", 1), ("precision", 2)):
        counted = draws[draws[:, column] > 0]
        rates[name] = float(totals[0] / totals[column]) if totals[column] else None
        rates[f"{name}_interval"] = central_interval(counted[:, 0] / counted[:, column]) if len(counted) else None
    return rates


def _beside_the_chain(records: Sequence[Record], graphs: Sequence[Parents]) -> dict[str, Any]:
    chains = [chain(len(graph)) for graph in graphs]
    return {**_rates(records, graphs), "n": len(records), "chain": _rates(records, chains)}


def _result(records: Sequence[Record], graphs: Sequence[Parents]) -> dict[str, Any]:
    subsets: dict[str, list[int]] = {}
    data = SetDigest()
    for index, record in enumerate(records):
        subsets.setdefault(subset_of(record), []).append(index)
        data.add(record.get("problem"), record.get("steps"), record["gold_parents"])
    by_subset = {
        name: _beside_the_chain([records[index] for index in members], [graphs[index] for index in members])
        for name, members in sorted(subsets.items())
    }
    return {**_beside_the_chain(records, graphs), "subsets": by_subset, "data_hash": str(data)}


def evaluate_graphs(records: Sequence[Record]) -> dict[str, Any]:
    """Measures the recall and precision of the records' own `parents`."""
    result = _result(records, [record["parents"] for record in records])
    return {**result, "folds": None, "paper_signals": None, "sources": sorted({graph_name(each) for each in records})}


def cross_validate(
    records: Sequence[Record], folds: int, recall: float, seed: int, embedder: Embedder | None
) -> dict[str, Any]:
    """Measures recall and precision by k-fold cross-validation, with the folds split by problem."""
    keys = [problem_key(record) for record in records]
    problems = sorted(set(keys), key=lambda key: digest(seed, key))
    if len(problems) < folds:
        raise PprmctlError(
            f"{folds} folds need as many problems, and there are {len(problems)}; lower `folds=`, "
            "or pipe the records through `pprmctl build-graph` to measure weights that are already fitted"
        )
    fold_of = {key: index % folds for index, key in enumerate(problems)}
    golds = [GoldGraph.of(record, embedder) for record in records]
    placed = [(fold_of[key], gold) for key, gold in zip(keys, golds, strict=True)]

    def held_out_graphs(names: Sequence[str]) -> list[Parents]:
        training = ([gold for own, gold in placed if own != fold] for fold in range(folds))
        fitted = [fit_weights(graphs, recall, names=names) for graphs in training]
        return [fitted[fold].parents(gold.signals, FITTED_SIGNALS) for fold, gold in placed]

    return {
        **_result(records, held_out_graphs(FITTED_SIGNALS)),
        "folds": folds,
        "paper_signals": _rates(records, held_out_graphs(PAPER_SIGNALS)),
        "fitted_recall": recall,
        "edition": GraphWeights.model_fields["format_version"].default,
        "seed": seed,
        "model": embedder and embedder.model,
        "revision": embedder and embedder.revision,
        "sources": [f"{embedder.model if embedder else LEXICAL} similarity"],
    }
