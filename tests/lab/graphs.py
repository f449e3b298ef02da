"""Refits the shipped graph weights, and prints the graph figures of docs/results.md.

    python -m tests.lab.graphs [--write] [-m MODEL]

The solutions are public data under PPRMCTL_TEST_DATA. PARC's have their own parents, and graph_labels.json has
model-labelled parents for the others.
"""

import argparse
from pathlib import Path

import numpy as np

from pprmctl.evaluation.graph_recall import pair_counts
from pprmctl.evaluation.resampling import central_interval, resampled_sums
from pprmctl.filtering.graph import edge_weights
from pprmctl.filtering.graph.edge_signals import FITTED_SIGNALS, LEXICAL
from pprmctl.filtering.graph.fitting import GoldGraph, fit_weights
from pprmctl.filtering.graph.parents import chain
from pprmctl.models.settings import ModelSettings
from pprmctl.stages.filter.build_graph import named_embedder
from tests.support.labelled_graphs import RECALL, joined, labelled_solutions


def gold_graphs(by_file, embedder):
    return {name: [GoldGraph.of(each, embedder) for each in rows] for name, rows in by_file.items()}


def counted(weights, graphs):
    """Returns a row of `pair_counts` for each solution. Without weights, it counts the chain's pairs."""
    found = (weights.parents(each.signals, FITTED_SIGNALS) if weights else chain(len(each.parents)) for each in graphs)
    return np.array([pair_counts(parents, each.parents) for parents, each in zip(found, graphs, strict=True)])


def rates(counts):
    """Returns the recall and precision, and their bootstrap draws. Equally long counts get the same resamples."""
    totals, draws = counts.sum(axis=0), resampled_sums(counts)
    return totals[0] / totals[1:], draws[:, :1] / draws[:, 1:]


def print_comparison(title, counts):
    """Prints each builder's recall and precision, and then the first one's paired lead over the second."""
    rows = {name: rates(each) for name, each in counts.items()}
    first, second, *_ = rows.values()
    rows["lead"] = first[0] - second[0], first[1] - second[1]
    print(title)
    for name, (values, draws) in rows.items():
        intervals = map(central_interval, draws.T)
        cells = [f"{value:.3f} ({low:.3f} to {high:.3f})" for value, (low, high) in zip(values, intervals, strict=True)]
        print(f"  {name:22}{' / '.join(cells)}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--write", action="store_true", help="replace the weights that ship")
    parser.add_argument("-m", "--model", help="a sentence-embedding model")
    arguments = parser.parse_args()
    with named_embedder(ModelSettings(arguments.model) if arguments.model else None) as embedder:
        fit, test = (gold_graphs(labelled_solutions(part), embedder) for part in ("fit", "test"))

    def fitted(without=None):
        return fit_weights(joined(fit, without), RECALL, arguments.model or LEXICAL)

    def compare(title, weights, graphs):
        counts = {"the weights": counted(weights, graphs), "the chain": counted(None, graphs)}
        print_comparison(f"{title}: recall / precision on {len(graphs)} solutions", counts)

    weights = fitted()
    if arguments.write:
        name = f"graph_weights_{'embedding' if embedder else LEXICAL}_{weights.format_version}.json"
        Path(edge_weights.__file__).with_name(name).write_text(weights.model_dump_json() + "\n")
    for name in fit:
        compare(f"{name}, left out of the fit", fitted(name), fit[name])
    compare("The test set", weights, joined(test))
    for name in test:
        compare(f"The test set's {name}", weights, test[name])


if __name__ == "__main__":
    main()
