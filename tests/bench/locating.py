"""Finding the first error on real value curves, and how the pairs of simulated policies spread over depth.

The default search goes through the real command, against a stand-in server. The others run in this process, on the
same draws. The default's constants were chosen on the even rows of SCAN's curves.
"""

import asyncio
from collections import Counter

import numpy as np

from tests.support.curves import Replay, math_aps_curves, scan_curves, verdicts
from tests.support.helpers import DATA
from tests.support.simulated import POLICIES, grow_trees, pairs_of

K, SEEDS = 16, 10
THRESHOLDS = (0, 1 / 16)
# How each condition changes a curve, and the thresholds to try on it.
CONDITIONS = {
    "as they are": ({}, THRESHOLDS[:1]),
    "rates halved": ({"scale": 0.5}, THRESHOLDS[:1]),
    "3% rescued": ({"rescue": 0.03}, THRESHOLDS),
}
METHODS = ("every", "bisect", "two at a time", "adaptive")


async def _two_at_a_time(replay, solution, threshold):
    """Bisects on two rollouts a probe, spends up to K on the candidate, and moves on once that reads as good."""
    steps, outcomes = tuple(solution["steps"]), {}

    async def probe(depth):
        seen = outcomes.setdefault(depth, [])
        seen += [rollout.grade.correct for rollout in await replay.solve(solution, steps[:depth], 2, len(seen))]
        return sum(seen)

    good = 0
    while True:
        bad = min((depth for depth in outcomes if depth > good), default=len(steps))
        while bad - good > 1:
            middle = (good + bad) // 2
            good, bad = (middle, bad) if await probe(middle) else (good, middle)
        while bad < len(steps) and len(outcomes[bad]) < K and sum(outcomes[bad]) <= threshold * K:
            await probe(bad)
        if bad == len(steps) or sum(outcomes[bad]) <= threshold * K:
            return bad - 1
        good = bad


def measure(curves, method, threshold):
    """For each curve, summed over the seeds: right verdicts, probe tokens, and the tokens of every step."""
    replay = Replay(curves * SEEDS)
    if method == "adaptive":
        found = verdicts(replay.by_command("--threshold", threshold), threshold)
    elif method == "two at a time":
        found = [asyncio.run(_two_at_a_time(replay, solution, threshold)) for solution in replay.solutions()]
    else:
        found = verdicts(replay.in_process(locate=method, threshold=threshold), threshold)
    rows = [(found[n] == c.label, replay.spent[n], c.every_step_tokens(K)) for n, c in enumerate(replay.curves)]
    return np.array(rows).reshape(SEEDS, len(curves), 3).sum(axis=0)


def describe(totals):
    """Accuracy and the saving over every step, with 95% intervals from resampling the curves."""
    draws = np.random.default_rng(0).integers(len(totals), size=(2000, len(totals)))
    right, spent, every = np.vstack([totals.sum(axis=0), totals[draws].sum(axis=1)]).T
    figures = right / (SEEDS * len(totals)), every / spent
    accuracy, saving = ((each[0], *np.quantile(each[1:], (0.025, 0.975))) for each in figures)
    return "{:.3f} ({:.2f}-{:.2f}), ".format(*accuracy) + "{:.1f}x ({:.1f}-{:.1f})".format(*saving)


def _locating(folder):
    scan = scan_curves(folder / "scan.jsonl")
    math_aps = math_aps_curves(*sorted(folder.glob("math-aps*.jsonl.gz")))
    print(f"Right step, and fewer probe tokens than every step; k = {K}, {SEEDS} seeds, 95% intervals.\n")
    print(f"| rates | threshold | method | SCAN's {len(scan)} | their odd rows | MATH-APS's {len(math_aps)} |")
    print("|---" * 6 + "|")
    for condition, (change, thresholds) in CONDITIONS.items():
        curves = [curve.changed(**change) for curve in scan + math_aps]
        for threshold in thresholds:
            for method in METHODS:
                totals = measure(curves, method, threshold)
                cells = map(describe, (totals[: len(scan)], totals[1 : len(scan) : 2], totals[len(scan) :]))
                print(f"| {condition} | {threshold} | {method} | {' | '.join(cells)} |", flush=True)


def _fullest(pairs, problems):
    [(depth, most)] = Counter(len(pair["rejected"]) for pair in pairs).most_common(1)
    return f"{most / len(pairs):.0%} at {depth}, of {len(pairs) / problems:.0f}"


def _spreading(problems=40):
    print(f"\nThe fullest of seven steps, and the pairs of a problem; {problems} problems of each policy.\n")
    print("| policy | the paper's rules | its tree, with spread pairs | the defaults |\n" + "|---" * 4 + "|")
    for name, policy in POLICIES.items():
        crowded = grow_trees(policy, problems, locate="bisect", spread=False)
        columns = pairs_of(crowded, spread=False), pairs_of(crowded), pairs_of(grow_trees(policy, problems))
        print(f"| {name} | {' | '.join(_fullest(pairs, problems) for pairs in columns)} |", flush=True)


def main():
    if (folder := DATA / "value-curves").exists():
        _locating(folder)
    else:
        print("locating: skipped, since value-curves/ is not under PPRMCTL_TEST_DATA")
    _spreading()


if __name__ == "__main__":
    main()
