"""Public solutions whose steps have parents: PARC's own, or the model-labelled ones of graph_labels.json."""

import gzip
import json
from pathlib import Path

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


def joined(by_file, without=None):
    return [each for name, members in by_file.items() if name != without for each in members]
