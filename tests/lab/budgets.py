"""`make lab-budgets`: which way of spending the same tokens wins, in search and in labelling.

It shares the files of `make lab` in lab-output/, and a second run picks up from them.
"""

import argparse
import json
import os
import random
import re
import subprocess
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import fmean

from pprmctl.isolation.pool import usable_cores
from tests.lab.experiment import RUNS, SAMPLING, THRESHOLD, cell, make, measure, pprmctl, prepare
from tests.support import task
from tests.support.helpers import CPU, PPRMCTL, read_jsonl, write_jsonl

SEARCHES = {
    "beam": ("--beams", 4, "--candidates", 4),
    "dvts": ("--method", "dvts", "--trees", 4, "--candidates", 4),
}
POOL_PROBLEMS, CHOSEN = 2000, 1000


def searches(folder, seed):
    """Each method's accuracy and tokens a problem. Best-of-n gets as many solutions as a search's tokens would buy."""
    policy, found = ("-m", folder / "policy", "--seed", seed, *SAMPLING), {}
    for name, flags in SEARCHES.items():
        searching = ("search", *policy, "--reward-model", folder / "bt", *flags, folder / "held-out.jsonl")
        result = json.loads(pprmctl("eval", "accuracy", "-q", make(folder / f"search-{name}.jsonl", *searching)))
        found[name] = result["accuracy"], result["tokens_per_problem"]
    length = fmean(solution["tokens"] for solution in read_jsonl(folder / "samples.jsonl"))
    for name in SEARCHES:
        n = round(found[name][1] / length)
        samples = make(folder / f"samples-{n}.jsonl", "sample", *policy, "-n", n, folder / "held-out.jsonl")
        scored = make(folder / f"scored-{n}.jsonl", "score", "-m", folder / "bt", *CPU, samples)
        result = json.loads(pprmctl("eval", "bon", "-q", scored))["results"][-1]
        for selector in ("best", "weighted"):
            found[f"{selector} of n, with the tokens of {name}"] = result[selector], result["tokens_per_problem"]
    return found


def label(folder, seed, name, solutions):
    """Labels solutions by rollouts, and returns the labelled ones and the tokens that it took."""
    target, cost = folder / f"{name}-labelled.jsonl", folder / f"{name}-tokens.txt"
    if not cost.exists():
        policy = ("-m", folder / "policy", "--seed", seed, *SAMPLING, "-k", 8, *THRESHOLD)
        command = (*PPRMCTL, "rollout", *policy, write_jsonl(folder / f"{name}.jsonl", solutions), "-o", target)
        said = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=True).stderr
        cost.write_text(re.findall(r"([\d,]+) tokens\b", said)[-1].replace(",", ""))
    return read_jsonl(target), int(cost.read_text())


def labelling(folder, seed):
    """The F1 of a model trained on half the tree, and then with more labels, chosen by uncertainty or at random."""
    tree = read_jsonl(folder / "tree.jsonl")
    half = set(list(dict.fromkeys(solution["problem_id"] for solution in tree))[::2])
    start = [solution for solution in tree if solution["problem_id"] in half]

    def trained(name, solutions):
        write_jsonl(folder / f"{name}-training.jsonl", solutions)
        return measure(folder, seed, name, (f"{name}-training", *RUNS["hard"][1:]))["F1, tuned"]

    found = {"no more labels": (trained("start", start), 0)}
    problems = task.problems(POOL_PROBLEMS, seed + 100, held_out=False)
    problems = [{**problem, "id": f"pool-{index}"} for index, problem in enumerate(problems)]
    sampling = ("sample", "-m", folder / "policy", "--seed", seed, *SAMPLING, "-n", 2)
    pool = make(folder / "pool.jsonl", *sampling, write_jsonl(folder / "pool-problems.jsonl", problems))
    scored = make(folder / "pool-scored.jsonl", "score", "-m", folder / "start", *CPU, pool)
    unsure = {
        each["id"] for each in read_jsonl(make(folder / "unsure.jsonl", "select-uncertain", "-n", CHOSEN, scored))
    }
    solutions = read_jsonl(pool)
    labelled, budget = label(folder, seed, "uncertain", [each for each in solutions if each["id"] in unsure])
    found["select-uncertain"] = trained("with-uncertain", start + labelled), budget
    random.Random(seed).shuffle(solutions)
    _, trial = label(folder, seed, "trial", solutions[:CHOSEN])  # tells how many random ones the same tokens buy
    labelled, spent = label(folder, seed, "random", solutions[: round(CHOSEN * budget / trial)])
    found["random choice"] = trained("with-random", start + labelled), spent
    return found


def one_seed(folder, seed):
    prepare(folder, seed)
    measure(folder, seed, "bt")
    return searches(folder, seed), labelling(folder, seed)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--output", type=Path, default=Path("lab-output"))
    parser.add_argument("--workers", type=int, default=usable_cores())
    options = parser.parse_args()
    os.environ.update(OMP_NUM_THREADS="1", TOKENIZERS_PARALLELISM="false", HF_HUB_DISABLE_PROGRESS_BARS="1")
    folders = [options.output / f"seed-{seed}" for seed in range(options.seeds)]
    with ProcessPoolExecutor(options.workers) as pool:
        tables = zip(*pool.map(one_seed, folders, range(options.seeds)), strict=True)
    print("Means over the seeds, then each seed.")
    for heading, seeds in zip(("accuracy | tokens a problem", "F1 | tokens for labels"), tables, strict=True):
        print(f"\n| method | {heading} |\n|---|---|---|")
        for name in seeds[0]:
            figures, tokens = zip(*(seed[name] for seed in seeds), strict=True)
            print(f"| {name} | {cell(figures)} | {fmean(tokens):,.0f} |")


if __name__ == "__main__":
    main()
