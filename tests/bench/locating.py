"""Finding the first error: tokens and accuracy of each --locate, on a simulated completer whose truth is known.

The wrong solutions have the step lengths and first errors of ProcessBench's, and success rates from 0.15 to 0.85.
"""

import asyncio
import random

from pprmctl.records.signals import Signal
from pprmctl.records.tree import CHARACTERS_PER_TOKEN
from pprmctl.signals.rollouts.simulation import SimulatedSolver
from pprmctl.signals.rollouts.tree_search import search_problem
from pprmctl.signals.settings import QSettings, SearchSettings
from pprmctl.tasks.solutions import read_records
from tests.helpers import DATA

THRESHOLDS = (0, 1 / 16, 2 / 16, 3 / 16)
K = 16


def shapes(files):
    wrong = (record for record in read_records(*files) if record["label"] >= 0)
    return [([round(len(step) / CHARACTERS_PER_TOKEN) + 1 for step in r["steps"]], r["label"]) for r in wrong]


def locate(cases, rescue, spread=0.0, seed=0, **options):
    """The share found, the tokens of the probes, and those of the root samples, which every method pays alike."""

    async def one(index, lengths, error):
        rate = random.Random(f"{seed} {index}").uniform(0.15, 0.85)
        solver = SimulatedSolver(lengths, rate, rescue, seed * 10**6 + index, sum(lengths), spread)
        # A step's text is as long as the step, since the search takes its costs from that.
        steps = [
            s.ljust(size) if i < len(lengths) - 1 else s.rjust(size)
            for i, (s, size) in enumerate(zip(solver.written((), error, False, 0), lengths, strict=True))
        ]
        given = {"id": index, "problem": "", "answer": "1", "steps": steps}
        [record] = await search_problem([given], solver, settings, QSettings())
        found = Signal("step_values", settings.threshold, monte_carlo=True).first_bad(record["step_values"])
        return found == error, solver.spent - K * sum(lengths), K * sum(lengths)

    async def every_case():
        return [await one(index, *case) for index, case in enumerate(cases)]

    settings = SearchSettings(k=K, **options)
    hits, probes, roots = map(sum, zip(*asyncio.run(every_case()), strict=True))
    return hits / len(cases), probes, roots


def main():
    files = [DATA / "processbench" / name for name in ("gsm8k.json", "math.json")]
    if not all(file.exists() for file in files):
        print("locating: skipped, since ProcessBench is not under PPRMCTL_TEST_DATA")
        return
    cases = shapes(files)
    for rescue, spread in ((0, 0), (0.03, 0), (0.03, 0.5)):
        runs = {"posterior": (*locate(cases, rescue, spread, locate="posterior"), 0)}
        for method in ("every", "bisect"):
            runs[method] = max((*locate(cases, rescue, spread, locate=method, threshold=t), t) for t in THRESHOLDS)
        _, baseline, roots, _ = runs["every"]
        for method, (share, tokens, _, threshold) in runs.items():
            print(
                f"{len(cases)} solutions, rescue {rescue:.0%}, rates varying by {spread:.0%}, {method} at threshold "
                f"{threshold:.2f}: right step {share:.3f}, {baseline / tokens:.2f}x fewer tokens than every step "
                f"({(baseline + roots) / (tokens + roots):.2f}x with the root's {K} samples)"
            )


if __name__ == "__main__":
    main()
