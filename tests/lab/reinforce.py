"""`python -m tests.lab.reinforce`: trains the lab's policies by every algorithm, and compares their sampled accuracy.

It needs the policies and reward models of `make lab`. Runs stay in lab-output/seed-N/rl/, and a second call picks up
from them. `--tune` tries the rates below on seed 0 instead; RUNS has the best of each.
"""

import argparse
import os
import shutil
from pathlib import Path
from statistics import fmean, stdev

from safetensors.numpy import load_file, save_file

from tests.helpers import CPU, read_jsonl, run
from tests.lab import task

UPDATES = 30
SMALL = (*CPU, "--backend", "transformers", "--max-tokens", 48)
WIDE = ("--micro-batch-size", 256, "--sample-batch-size", 1024)
ONLINE = ("--max-steps", UPDATES, "--batch-size", 8, "--limit", 240)
SELF_PLAY = ("--algo", "ccpo", "--rounds", 2, "--limit", 240, "--max-steps", UPDATES // 2, "--batch-size", 32)
OFFLINE = ("--max-steps", UPDATES, "--batch-size", 32)
RATES = (1e-4, 3e-4)
# Each run's reward model, rate and other flags. Offline runs train on the pairs of ccpo's first round.
RUNS = {
    "grpo-p": ("bt", 3e-4, "--algo", "grpo-p", *ONLINE),
    "grpo": ("bt", 3e-4, "--algo", "grpo", *ONLINE),
    "rloo": ("bt", 3e-4, "--algo", "rloo", *ONLINE),
    "remax": ("bt", 3e-4, "--algo", "remax", *ONLINE),
    "grpo-p-hard": ("hard", 3e-4, "--algo", "grpo-p", *ONLINE),
    "grpo-hard": ("hard", 3e-4, "--algo", "grpo", *ONLINE),
    "grpo-outcome": (None, 3e-4, "--algo", "grpo", *ONLINE),
    "ccpo": ("bt", 3e-4, *SELF_PLAY, "--eta", 5),
    "ccpo-eta-1000": ("bt", 1e-4, *SELF_PLAY),
    "sppo": (None, 3e-4, "--algo", "sppo", "--eta", 5, *OFFLINE),
    "dpo": (None, 1e-4, "--algo", "dpo", *OFFLINE),
    "ipo": (None, 1e-4, "--algo", "ipo", *OFFLINE),
    "grpo-p-reversed": ("rl/reversed", 3e-4, "--algo", "grpo-p", *ONLINE),
    "ccpo-reversed": ("rl/reversed", 3e-4, *SELF_PLAY, "--eta", 5),
}
TUNED = ("grpo-p", "grpo", "rloo", "remax", "ccpo-eta-1000", "dpo", "ipo")


def reverse_rewards(source, target):
    """A copy of a reward model that likes what the original dislikes."""
    unfinished = shutil.copytree(source, target.with_suffix(".writing"), dirs_exist_ok=True)
    weights = load_file(unfinished / "model.safetensors")
    flipped = {name: -value if name.startswith("score.") else value for name, value in weights.items()}
    save_file(flipped, unfinished / "model.safetensors", {"format": "pt"})
    unfinished.rename(target)


def train(folder, seed, name, rate=None):
    reward, usual_rate, *flags = RUNS[name]
    target = folder / "rl" / f"{name}-{rate or usual_rate:g}"
    if not target.exists():
        source = folder / "train.jsonl"
        if {"sppo", "dpo", "ipo"} & set(flags):
            source = train(folder, seed, "ccpo") / "round-1" / "pairs.jsonl"
        if reward == "rl/reversed" and not (folder / reward).exists():
            reverse_rewards(folder / "bt", folder / reward)
        flags += ["--learning-rate", rate or usual_rate, *(["--reward-model", folder / reward] if reward else [])]
        outcome = run(
            "train-policy", "-m", folder / "policy", *SMALL, *WIDE, *flags, "--seed", seed, source, "-o", target
        )
        print(f"seed {seed}, {target.name}: {outcome.stderr.splitlines()[-1]}", flush=True)
    return target


def measure(folder, seed, model):
    """Of 4 samples at temperature 1 for each held-out problem: the share correct, and the share with no wrong step."""
    path = folder / "rl" / f"{model.name}.jsonl"
    if not path.exists():
        held_out = folder / "held-out.jsonl"
        run("sample", "-m", model, *SMALL, "--batch-size", 1024, "-n", 4, "--seed", seed, held_out, "-o", path)
    samples = read_jsonl(path)
    sound = [task.first_error(sample["problem"], sample["steps"]) == -1 for sample in samples]
    return fmean(sample["correct"] for sample in samples), fmean(sound)


def _row(name, results, start):
    accuracies = [accuracy for accuracy, _ in results]
    gains = [accuracy - before for accuracy, (before, _) in zip(accuracies, start, strict=True)]
    spread = f" ± {stdev(gains):.2f}" if len(gains) > 1 else ""
    each = " ".join(f"{accuracy:.2f}" for accuracy in accuracies)
    sound = fmean(share for _, share in results)
    return f"| {name} | **{fmean(accuracies):.2f}** ({each}) | {fmean(gains):+.2f}{spread} | {sound:.2f} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--output", type=Path, default=Path("lab-output"))
    parser.add_argument("--tune", action="store_true")
    options = parser.parse_args()
    os.environ.update(OMP_NUM_THREADS="1", TOKENIZERS_PARALLELISM="false")
    folders = {seed: options.output.resolve() / f"seed-{seed}" for seed in range(1 if options.tune else options.seeds)}
    if missing := [folder for folder in folders.values() if not (folder / "hard").exists()]:
        parser.error(f"{missing[0]} lacks its reward models; run `make lab` first")
    start = [measure(folder, seed, folder / "policy") for seed, folder in folders.items()]
    rows = [_row("the start", start, start)]
    plan = [(name, rate) for name in TUNED for rate in RATES] if options.tune else [(n, RUNS[n][1]) for n in RUNS]
    for name, rate in plan:
        results = [measure(folder, seed, train(folder, seed, name, rate)) for seed, folder in folders.items()]
        rows.append(_row(f"{name} at {rate:g}", results, start))
    print("\nThe mean over the seeds, then each seed; the gain and its standard deviation.\n")
    print("| Run | Sampled accuracy | Gain | No wrong step |\n|---|---|---|---|", *rows, sep="\n")


if __name__ == "__main__":
    main()
