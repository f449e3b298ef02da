"""Refits the shipped graph weights, and prints the figures of docs/graphs.md.

    python -m tests.lab.graphs [--write] [-m MODEL]

The solutions are public data under PPRMCTL_TEST_DATA. PARC's have their own parents, and graph_labels.json has
model-labelled parents for the others.
"""

import argparse
import gzip
import json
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
from tests.support.helpers import data_file

LABELS = Path(__file__).with_name("graph_labels.json")
PARC = ("graphs/gsm8k.jsonl", "graphs/math.jsonl")
# Chosen so that a style that is left out of the fit keeps a recall of 0.92.
RECALL = 0.965


def read_rows(name):
    with (gzip.open if name.endswith(".gz") else open)(data_file(name), "rt", encoding="utf-8") as file:
        return json.load(file) if name.endswith(".json") else list(map(json.loads, file))


def as_labelled(row, parents):
    """Splits the text as it was split for labelling, whatever the readers' default rule is."""
    if "question" in row:
        return {"problem": row["question"], "steps": row["answer"].split("\n"), "gold_parents": parents}
    steps = row.get("steps") or [step.strip() for step in row["response"].split("\n\n") if step.strip()]
    return {"problem": row["problem"], "steps": steps, "gold_parents": parents}


def labelled_solutions(part):
    """Returns each file's solutions for "fit" or for "test", with `gold_parents`."""
    by_file = {name: read_rows(name) for name in PARC} if part == "fit" else {}
    for name, labels in json.loads(LABELS.read_text())[part].items():
        rows = {str(row.get("id", index)): row for index, row in enumerate(read_rows(name))}
        by_file[name] = [as_labelled(rows[key], parents) for key, parents in labels.items()]
    return by_file


def gold_graphs(by_file, embedder):
    return {name: [GoldGraph.of(each, embedder) for each in rows] for name, rows in by_file.items()}


def joined(by_file, without=None):
    return [each for name, members in by_file.items() if name != without for each in members]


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
