"""`make real-data`: trains reward models on public step labels, and evaluates them on ProcessBench.

No problem of ProcessBench is trained on. Files stay in lab-output/real-data/, and a second run picks up from them.
"""

import argparse
import json
import math
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold, cross_val_predict

from pprmctl.training.reward.validation import best_threshold
from tests.lab.experiment import make, pprmctl
from tests.support.helpers import DATA, read_jsonl, write_jsonl

# Each subset of ProcessBench, and the step between the solutions that are used. Math is three times as long as gsm8k.
SUBSETS = {"gsm8k": 1, "math": 4}
TRAINING_SETS = {
    "mr-gsm8k": ["labelled/mr-gsm8k.json"],
    "three-sets": ["labelled/mr-gsm8k.json", "train/stepverify.jsonl.gz", "train/mr-ben-math.jsonl.gz"],
}
LORA = ("--lora", "--loss", "hard", "--batch-size", 64, "--learning-rate", 3e-4)
# Each row's size of SmolLM2, training set and flags. The first needs no model.
ROWS = {
    "baseline": None,
    "probe-135m": ("135M", "mr-gsm8k", "--probe"),
    "probe-1.7b": ("1.7B", "mr-gsm8k", "--probe"),
    "probe-135m-three-sets": ("135M", "three-sets", "--probe"),
    "lora-135m-three-sets": ("135M", "three-sets", *LORA),
}


def training_set(folder, name):
    excluded = [flag for subset in SUBSETS for flag in ("--exclude", DATA / "processbench" / f"{subset}.json")]
    return make(folder / f"{name}.jsonl", "data", *(DATA / path for path in TRAINING_SETS[name]), *excluded)


def up_to_first_error(solution):
    """Later steps change no prediction of a model that reads from left to right, and would take a third of the time."""
    return {**solution, "steps": solution["steps"][: solution["label"] + 1 or None]}


def evaluation_set(folder, subset):
    whole = read_jsonl(make(folder / f"{subset}-whole.jsonl", "data", DATA / "processbench" / f"{subset}.json"))
    return write_jsonl(folder / f"{subset}.jsonl", list(map(up_to_first_error, whole[:: SUBSETS[subset]])))


def _positions_and_digits(solution):
    steps = (step.partition(": ")[2] if step.startswith("Step ") else step for step in solution["steps"])
    return [[math.log1p(index), math.log1p(sum(map(str.isdigit, step)))] for index, step in enumerate(steps)]


def baseline_scores(training, solutions):
    """A logistic regression on each step's position and digit count, with a threshold chosen as `train-rm` does."""
    training = list(map(up_to_first_error, training))
    rows = [row for solution in training for row in _positions_and_digits(solution)]
    sound = [index != each["label"] for each in training for index in range(len(each["steps"]))]
    problems = [each["problem"] for each in training for _ in each["steps"]]
    folds = {"groups": problems, "cv": GroupKFold(10), "method": "decision_function"}
    ends = np.cumsum([len(each["steps"]) for each in training])
    held_out = np.split(cross_val_predict(LogisticRegression(), rows, sound, **folds), ends[:-1])
    windows = [
        (-math.inf, min(own)) if each["label"] < 0 else (own[-1], min(own[:-1], default=math.inf))
        for each, own in zip(training, held_out, strict=True)
    ]
    threshold, model = 1 / (1 + math.exp(-best_threshold(windows)[0])), LogisticRegression().fit(rows, sound)
    scores = (model.predict_proba(_positions_and_digits(solution))[:, 1].tolist() for solution in solutions)
    return [
        {**solution, "step_scores": own, "step_scores_threshold": threshold}
        for solution, own in zip(solutions, scores, strict=True)
    ]


def scored(folder, name, subset, dtype):
    target, solutions = folder / f"{name}-{subset}.jsonl", evaluation_set(folder, subset)
    if ROWS[name] is None:
        return write_jsonl(target, baseline_scores(read_jsonl(training_set(folder, "mr-gsm8k")), read_jsonl(solutions)))
    size, data, *flags = ROWS[name]
    base = ("-m", f"HuggingFaceTB/SmolLM2-{size}-Instruct", "--dtype", dtype)
    model = make(folder / name, "train-rm", *base, *flags, training_set(folder, data))
    return make(target, "score", "-m", model, "--dtype", dtype, solutions)


def with_checks(folder, path, subset):
    """The checks see the whole solution, since a later step can outvote an earlier one."""
    checked = make(folder / f"{subset}-checked.jsonl", "verify", "--peers", 0, folder / f"{subset}-whole.jsonl")
    checks = {record["id"]: record["step_checks"] for record in read_jsonl(checked)}
    return [{**each, "step_checks": checks[each["id"]][: len(each["steps"])]} for each in read_jsonl(path)]


def cells(folder, name, subsets, dtype):
    rated = [each for subset in subsets for each in with_checks(folder, scored(folder, name, subset, dtype), subset)]
    both = ("--signal", "step_scores", "--signal", "step_checks", "--combine")
    source = write_jsonl(folder / f"{name}-with-checks.jsonl", rated)
    for threshold in ((), ("--threshold", "tune")):
        runs = json.loads(pprmctl("eval", "processbench", "-q", *both, *threshold, source))["runs"]
        for result in (runs[0], runs[-1])[: 1 if threshold else 2]:
            for found in (result["subsets"][subset] for subset in subsets):
                yield "{:.3f} ({:.2f}-{:.2f})".format(found["f1"], *found["f1_interval"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", choices=list(ROWS), default=list(ROWS))
    parser.add_argument("--subsets", nargs="+", choices=list(SUBSETS), default=list(SUBSETS))
    parser.add_argument("--dtype", default="auto", help="bfloat16 halves the time on a CPU that has it")
    parser.add_argument("--output", type=Path, default=Path("lab-output/real-data"))
    options = parser.parse_args()
    options.output.mkdir(parents=True, exist_ok=True)
    columns = [f"{subset}, {how}" for how in ("stored", "with checks", "tuned") for subset in options.subsets]
    print(f"| F1 | {' | '.join(columns)} |\n|---|{'--:|' * len(columns)}")
    for name in options.rows:
        print(f"| {name} | {' | '.join(cells(options.output, name, options.subsets, options.dtype))} |", flush=True)


if __name__ == "__main__":
    main()
