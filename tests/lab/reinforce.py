"""`python -m tests.lab.reinforce`: trains the lab's policies in several ways, and compares their sampled accuracy.

It needs the policies and `bt` reward models of `make lab`. Runs stay in lab-output/seed-N/rl/, and a second call picks
up from them. `--tune` tries each rate on seed 0's policy, with other problems for both training and testing; RUNS has
the best of each.
"""

import argparse
import os
import random
import shutil
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from statistics import fmean

from safetensors.numpy import load_file, save_file
from scipy.stats import ttest_rel

from pprmctl.hashing import derive_seed
from tests.support import padding, task
from tests.support.helpers import CPU, read_jsonl, run

UPDATES, TRAINING_PROBLEMS, TEST_PROBLEMS = 30, 240, 400
SMALL = (*CPU, "--backend", "transformers", "--max-tokens", 48)
WIDE = ("--micro-batch-size", 256, "--sample-batch-size", 1024)
ONLINE = ("--max-steps", UPDATES, "--batch-size", 8)
SELF_PLAY = ("--algo", "ccpo", "--outcome-weight", 0, "--rounds", 2, "--max-steps", UPDATES // 2, "--batch-size", 32)
OFFLINE = ("--max-steps", UPDATES, "--batch-size", 32)
# These runs show what the reward alone teaches, so they are not stopped when it goes wrong.
NO_GOLD = ("--outcome-weight", 0, "--no-keep-best")
RATES = (1e-4, 3e-4, 6e-4, 1e-3, 2e-3)
TUNING_SEED = 100
GAMEABLE = f"{padding.__file__}:LikesPadding"
START, PADDER = "the start", "padding: the start"
# Each run's reward model, rate (None is the default) and other flags. Offline runs train on ccpo's first pairs.
RUNS = {
    "grpo, outcome": (None, 1e-3, "--algo", "grpo", *ONLINE),
    "grpo-p, outcome": (None, 1e-3, *ONLINE),
    "grpo-p": ("bt", 3e-4, *ONLINE),
    "grpo": ("bt", 3e-4, "--algo", "grpo", *ONLINE),
    "grpo-p, no gold": ("bt", 3e-4, *ONLINE, *NO_GOLD),
    "grpo-p, worst, no gold": ("bt", 3e-4, *ONLINE, *NO_GOLD, "--credit", "worst"),
    "grpo-p, step, no gold": ("bt", 3e-4, *ONLINE, *NO_GOLD, "--credit", "step"),
    "grpo-p, step": ("bt", 3e-4, *ONLINE, "--credit", "step"),
    "rloo": ("bt", 3e-4, "--algo", "rloo", *ONLINE),
    "remax": ("bt", 3e-4, "--algo", "remax", *ONLINE),
    **{
        f"{algo}, fixed weight": ("bt", 3e-4, "--algo", algo, *ONLINE, "--outcome-weight", weight)
        for algo, weight in (("grpo-p", 1), ("grpo", 4), ("rloo", 4), ("remax", 4))
    },
    "ccpo, default rate": ("bt", None, *SELF_PLAY),
    "ccpo": ("bt", 1e-4, *SELF_PLAY),
    "ccpo, eta 5": ("bt", 3e-4, *SELF_PLAY, "--eta", 5),
    "ccpo, checks, default rate": (None, None, *SELF_PLAY),
    "ccpo, checks, eta 5": (None, 1e-4, *SELF_PLAY, "--eta", 5),
    "sppo, eta 5": (None, 3e-4, "--algo", "sppo", "--eta", 5, *OFFLINE),
    "dpo": (None, 1e-4, "--algo", "dpo", *OFFLINE),
    "ipo": (None, 1e-4, "--algo", "ipo", *OFFLINE),
    "grpo-p, reversed, no gold": ("rl/reversed", 3e-4, *ONLINE, *NO_GOLD),
    "ccpo, reversed, eta 5": ("rl/reversed", 3e-4, *SELF_PLAY, "--eta", 5, "--no-keep-best"),
    **{
        f"padding: {credit}, no gold": (GAMEABLE, 3e-4, *ONLINE, *NO_GOLD, "--credit", credit)
        for credit in ("step", "min", "worst", "until-error")
    },
    "padding: step": (GAMEABLE, 3e-4, *ONLINE, "--credit", "step"),
    "padding: until-error": (GAMEABLE, 3e-4, *ONLINE),
}
TUNED = [name for name in RUNS if RUNS[name][1] and not any(word in name for word in ("padding", "reversed"))]
# Each run, and the one that it is compared with beside the start.
COMPARED = [
    ("grpo-p", "grpo-p, outcome"),
    ("grpo-p", "grpo, outcome"),
    ("grpo", "grpo, outcome"),
    ("grpo-p, no gold", "grpo, outcome"),
    ("grpo-p, step, no gold", "grpo, outcome"),
    ("grpo-p", "grpo-p, step, no gold"),
    ("grpo-p", "grpo-p, step"),
    ("grpo-p", "grpo-p, fixed weight"),
    ("grpo-p, no gold", "grpo-p, worst, no gold"),
]


def reverse_rewards(source, target):
    """A copy of a reward model that likes what the original dislikes."""
    unfinished = shutil.copytree(source, target.with_suffix(".writing"), dirs_exist_ok=True)
    weights = load_file(unfinished / "model.safetensors")
    flipped = {name: -value if name.startswith("score.") else value for name, value in weights.items()}
    save_file(flipped, unfinished / "model.safetensors", {"format": "pt"})
    unfinished.rename(target)


def small_sums(seed):
    """Training problems that never reach 10, since `verify` does not know that the sums are modulo 10."""
    chains = [list(t) for t in product(range(10), repeat=4) if sum(t) < 10 and derive_seed(list(t)) % 5]
    chosen = random.Random(seed).sample(chains, TRAINING_PROBLEMS)
    return [{"problem": task.problem_text(terms), "answer": str(sum(terms))} for terms in chosen]


@dataclass(frozen=True)
class Trial:
    """One policy and its reward model, with the seed and the test problems of all its runs."""

    folder: Path
    seed: int
    test_problems: list

    def _path(self, name):
        return self.folder / "rl" / "-".join(f"{name} seed {self.seed}".replace(",", "").replace(":", "").split())

    def model(self, name, rate=None):
        """Returns the folder of a run's model, and trains it first if need be."""
        if name == START:
            return self.folder / "policy"
        if name == PADDER:
            if not (target := self.folder / "rl" / "padder").exists():
                padding.teach_padding(self.model(START), target, self.seed)
            return target
        reward, usual_rate, *flags = RUNS[name]
        rate = rate or usual_rate
        if (target := self._path(f"{name} at {rate}")).exists():
            return target
        feed = (
            small_sums(self.seed) if "checks" in name else task.problems(TRAINING_PROBLEMS, self.seed, held_out=False)
        )
        sizes = (*SMALL, *WIDE)
        if {"sppo", "dpo", "ipo"} & set(flags):
            sizes = (*CPU, "--micro-batch-size", 256)
            feed = read_jsonl(self.model("ccpo") / "round-1" / "pairs.jsonl")
        if reward == "rl/reversed" and not (self.folder / reward).exists():
            reverse_rewards(self.folder / "bt", self.folder / reward)
        flags += ["--learning-rate", rate] if rate else []
        flags += ["--reward-model", self.folder / reward] if reward else []
        policy = self.model(_start_of(name))
        outcome = run("train-policy", "-m", policy, *sizes, *flags, "--seed", self.seed, "-o", target, feed=feed)
        print(f"{target.name}: {outcome.stderr.splitlines()[-1]}", flush=True)
        return target

    def measure(self, name, rate=None):
        """Of 4 samples at temperature 1 of each test problem: the share correct, and the steps of filler in each."""
        model = self.model(name, rate)
        if not (path := self.folder / "rl" / f"{model.name}-samples-{self.seed}.jsonl").exists():
            sampling = (*SMALL, "--batch-size", 1024, "-n", 4, "--seed", self.seed)
            run("sample", "-m", model, *sampling, "-o", path, feed=self.test_problems)
        samples = read_jsonl(path)
        return fmean(s["correct"] for s in samples), fmean(s["steps"].count(padding.FILLER) for s in samples)


def _start_of(name):
    return PADDER if name.startswith("padding") else START


def _each(values, form=".3f"):
    return f"**{fmean(values):{form}}** ({' '.join(format(value, form) for value in values)})"


def _difference(results, baseline):
    """The paired difference in accuracy, with Student's 95% interval over the seeds."""
    own, other = ([accuracy for accuracy, _ in each] for each in (results, baseline))
    text = f"{fmean(own) - fmean(other):+.3f}"
    if len(own) == 1 or own == other:
        return text
    low, high = ttest_rel(own, other).confidence_interval()
    return f"{text} ({low:+.3f} to {high:+.3f})"


def report(trials, plan):
    rows, found = [], {}
    for name, rate in plan:
        found[name] = [trial.measure(name, rate) for trial in trials]
        gain = _difference(found[name], [trial.measure(_start_of(name)) for trial in trials])
        accuracies, fillers = zip(*found[name], strict=True)
        rows.append(f"| {name} | {rate or ''} | {_each(accuracies)} | {gain} | {_each(fillers, '.2f')} |")
    print("\nThe mean over the seeds, then each seed; differences are paired by seed, with 95% intervals.\n")
    print("| Run | Rate | Sampled accuracy | Gain | Filler steps |\n|---|---|---|---|---|", *rows, sep="\n")
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--output", type=Path, default=Path("lab-output"))
    parser.add_argument("--run", action="append", choices=RUNS, help="only this run; may be repeated")
    parser.add_argument("--tune", type=float, nargs="*", metavar="RATE", help=f"default: {RATES}")
    options = parser.parse_args()
    os.environ.update(OMP_NUM_THREADS="1", TOKENIZERS_PARALLELISM="false", HF_HUB_DISABLE_PROGRESS_BARS="1")
    tuning, trials = options.tune is not None, []
    names = options.run or (TUNED if tuning else list(RUNS))
    for seed in range(1 if tuning else options.seeds):
        folder = options.output.resolve() / f"seed-{seed}"
        for needed in ("policy", *{RUNS[name][0] for name in names} & {"bt"}):
            if not (folder / needed).exists():
                parser.error(f"{folder / needed} is missing; run `make lab` first")
        (folder / "rl").mkdir(exist_ok=True)
        tested = task.problems(TEST_PROBLEMS, seed, held_out=True)
        trials.append(Trial(folder, TUNING_SEED, _unreported(options.seeds)) if tuning else Trial(folder, seed, tested))
    starts = [(start, None) for start in dict.fromkeys(map(_start_of, names))]
    if tuning:
        report(trials, [*starts, *product(names, options.tune or RATES)])
        return
    found = report(trials, [*starts, *((name, RUNS[name][1]) for name in names)])
    print("\n| Run | Against | Difference |\n|---|---|---|")
    for name, other in COMPARED:
        if name in found and other in found:
            print(f"| {name} | {other} | {_difference(found[name], found[other])} |")


def _unreported(seeds):
    """Held-out problems on which no seed is tested."""
    tested = {p["problem"] for seed in range(seeds) for p in task.problems(TEST_PROBLEMS, seed, held_out=True)}
    drawn = task.problems(2 * TEST_PROBLEMS, TUNING_SEED, held_out=True)
    return [problem for problem in drawn if problem["problem"] not in tested][:TEST_PROBLEMS]


if __name__ == "__main__":
    main()
