"""`make lab`: shows on a CPU that the pipeline learns. Everything after the policy goes through the real commands.

Files stay in lab-output/, and a second run picks up from them.
"""

import argparse
import json
import os
import subprocess
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import fmean

from pprmctl.isolation.pool import usable_cores
from tests.support import task
from tests.support.helpers import CPU, PPRMCTL, read_jsonl, write_jsonl

SAMPLING = (*CPU, "--backend", "transformers", "--max-tokens", 48, "--batch-size", 1024)
THRESHOLD = ("--threshold", 0.25)
ON_TOP = ("--new-layers", 2, "--learning-rate", 1.5e-3)
# Each reward model's input and flags. The last is the control: the policy's own two layers, trained whole.
RUNS = {
    "bt": ("pairs", "--batch-size", 64, *ON_TOP),
    "hard": ("tree", "--loss", "hard", "--batch-size", 128, *ON_TOP),
    "soft": ("tree", "--loss", "soft", "--batch-size", 128, *ON_TOP),
    "outcome": ("tree", "--loss", "outcome", "--batch-size", 64, *ON_TOP),
    "bt-no-new-layers": ("pairs", "--batch-size", 64, "--learning-rate", 1e-3),
}
SEARCHES = {"greedy": (), "beam": ("--beams", 4, "--candidates", 4)}


def pprmctl(*arguments):
    return subprocess.run([*PPRMCTL, *map(str, arguments)], stdout=subprocess.PIPE, check=True).stdout


def make(target, *arguments):
    if not target.exists():
        pprmctl(*arguments, "-o", target)
    return target


def prepare(folder, seed):
    """The policy, its tree and pairs, and held-out solutions with their true first errors."""
    from tests.lab.probe import probe_layers
    from tests.support.policy import train_policy

    folder.mkdir(parents=True, exist_ok=True)
    if not (folder / "policy" / "tokenizer.json").exists():
        train_policy(folder / "policy", seed)
    policy = ("-m", folder / "policy", "--seed", seed, *SAMPLING)
    train = write_jsonl(folder / "train.jsonl", task.problems(1500, seed, held_out=False))
    tree = make(folder / "tree.jsonl", "rollout", *policy, "-k", 8, "--searches", 4, *THRESHOLD, train)
    make(folder / "pairs.jsonl", "select-pairs", *THRESHOLD, "--max-pairs", 5, tree)
    held_out = task.problems(400, seed, held_out=True)
    subsets = [{**problem, "subset": "test" if index >= 100 else "tuning"} for index, problem in enumerate(held_out)]
    samples = make(
        folder / "samples.jsonl", "sample", *policy, "-n", 8, write_jsonl(folder / "held-out.jsonl", subsets)
    )
    labelled = [{**s, "label": task.first_error(s["problem"], s["steps"])} for s in read_jsonl(samples)]
    write_jsonl(folder / "labelled.jsonl", labelled)
    return probe_layers(folder / "policy")


def measure(folder, seed, name, run=None):
    source, *flags = run or RUNS[name]
    training = ("-m", folder / "policy", *CPU, "--max-steps", 1000, "--batch-tokens", 8192, "--seed", seed)
    training += () if "outcome" in flags else THRESHOLD  # that loss reads no step's value
    model = make(folder / name, "train-rm", *training, *flags, folder / f"{source}.jsonl")
    scored = make(folder / f"{name}.jsonl", "score", "-m", model, *CPU, folder / "labelled.jsonl")
    default, fixed, tuned = (
        json.loads(pprmctl("eval", "processbench", "-q", *options, scored))["subsets"]["test"]["f1"]
        for options in ((), ("--threshold", 0.5), ("--threshold", "tune", "--tune-on", "tuning"))
    )
    of_eight = json.loads(pprmctl("eval", "bon", "-q", scored))["results"][-1]
    return {
        "F1 at the default threshold": default,
        "F1 at 0.5": fixed,
        "F1, tuned": tuned,
        **{key: of_eight[key] for key in ("pass_at_1", "majority", "best", "weighted")},
    }


def measure_search(folder, seed):
    """Accuracy and sampled tokens on the held-out problems: plain sampling, then search under the bt model."""
    searching = ("search", "-m", folder / "policy", "--reward-model", folder / "bt", "--seed", seed, *SAMPLING)
    runs = {"sampling": folder / "samples.jsonl"}
    for name, flags in SEARCHES.items():
        runs[name] = make(folder / f"search-{name}.jsonl", *searching, *flags, folder / "held-out.jsonl")
    results = {name: json.loads(pprmctl("eval", "accuracy", "-q", path)) for name, path in runs.items()}
    each = {name: result["tokens_per_problem"] / result["pass_at_k"][-1]["k"] for name, result in results.items()}
    return {name: (result["accuracy"], each[name]) for name, result in results.items()}


def cell(values):
    return f"**{fmean(values):.2f}** ({' '.join(f'{value:.2f}' for value in values)})"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--output", type=Path, default=Path("lab-output"))
    parser.add_argument("--rows", nargs="+", choices=[*RUNS, "search"], default=[*RUNS, "search"], help="what to run")
    parser.add_argument("--workers", type=int, default=usable_cores())
    options = parser.parse_args()
    guided = "search" in options.rows
    rows = [name for name in RUNS if name in options.rows or (guided and name == "bt")]
    os.environ.update(OMP_NUM_THREADS="1", TOKENIZERS_PARALLELISM="false", HF_HUB_DISABLE_PROGRESS_BARS="1")
    folders = {seed: options.output / f"seed-{seed}" for seed in range(options.seeds)}
    with ProcessPoolExecutor(options.workers) as pool:
        preparing = {seed: pool.submit(prepare, folder, seed) for seed, folder in folders.items()}
        probes, runs = [], {name: [] for name in rows}
        for seed, folder in folders.items():
            probes.append(preparing[seed].result())
            for name in rows:
                runs[name].append(pool.submit(measure, folder, seed, name))
        results = {name: [run.result() for run in seeds] for name, seeds in runs.items()}
        searches = list(pool.map(measure_search, folders.values(), folders)) if guided else [{}]
    columns = list(results[rows[0]][0])
    print("Means over the seeds, then each seed. Votes and best are of 8 solutions.\n")
    print(f"| model | {' | '.join(columns)} |\n|{'---|' * (len(columns) + 1)}")
    for name, seeds in results.items():
        print(f"| {name} | {' | '.join(cell([seed[column] for seed in seeds]) for column in columns)} |")
    print()
    for name in searches[0]:
        accuracies, tokens = zip(*(seed[name] for seed in searches), strict=True)
        print(f"{name}: accuracy {cell(accuracies)}, {fmean(tokens):.0f} tokens a problem")
    for layer, accuracies in enumerate(zip(*probes, strict=True), 1):
        print(f"A linear probe reads the right sum from the policy's layer {layer}: {cell(accuracies)}")


if __name__ == "__main__":
    main()
