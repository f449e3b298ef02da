"""The published F1 of well-known models on ProcessBench, to stand beside a run on the whole benchmark."""

from collections.abc import Sequence
from statistics import fmean

from pprmctl.evaluation.reduction import PROCESSBENCH_COUNTS
from pprmctl.reports.tables import Cell, Report, Result, runs_of

# In percent, on each subset and then their mean. Qwen's table has them all, and repeats those of the benchmark's paper.
PUBLISHED = {
    "o1-mini (judge)": (93.2, 88.9, 87.2, 82.4, 87.9),
    "Qwen2.5-Math-PRM-72B": (87.3, 80.6, 74.3, 71.1, 78.3),
    "Qwen2.5-Math-PRM-7B": (82.4, 77.6, 67.5, 66.3, 73.5),
    "QwQ-32B-Preview (judge, 8 votes)": (88.0, 78.7, 57.8, 61.3, 71.5),
    "GPT-4o-0806 (judge)": (79.2, 63.6, 51.4, 53.5, 61.9),
    "Qwen2.5-72B-Instruct (judge, 8 votes)": (76.2, 61.8, 54.6, 52.2, 61.2),
    "Qwen2.5-Math-7B-PRM800K": (68.2, 62.6, 50.7, 44.3, 56.5),
    "Skywork-PRM-7B": (70.8, 53.6, 22.9, 21.0, 42.1),
    "Skywork-PRM-1.5B": (59.0, 48.0, 19.3, 19.2, 36.4),
    "Math-Shepherd-PRM-7B": (47.9, 29.5, 24.8, 23.8, 31.5),
    "EurusPRM-Stage2": (47.3, 35.7, 21.2, 20.9, 31.3),
    "Qwen2.5-Math-7B-Math-Shepherd": (62.5, 31.6, 13.7, 7.7, 28.9),
    "RLHFlow-PRM-Mistral-8B": (50.4, 33.4, 13.8, 15.8, 28.4),
    "RLHFlow-PRM-Deepseek-8B": (38.8, 33.8, 16.9, 16.9, 26.6),
}
_NOTES = (
    "sources: Table 3 of the ProcessBench paper (arXiv 2412.06559), and Table 7 of Qwen's report on its PRMs (arXiv "
    "2501.07301)",
    "their protocol: a two-class reward model goes by its likelier class, one with scalar rewards, such as Skywork's, "
    "by the threshold that is best on gsm8k, and a judge by the step that it names; `--threshold official` does that",
)
# The key under which `eval seeds` keeps the mean figures of runs on the whole benchmark.
_OVER_SEEDS = "whole_processbench"


def _is_whole(run: Result) -> bool:
    """A user's own file may share the names of the subsets, but hardly their counts."""
    counts = {name: (part.get("n_error"), part.get("n_correct")) for name, part in run.get("subsets", {}).items()}
    return counts == PROCESSBENCH_COUNTS and not run.get("reduced")


def _whole_runs(result: Result) -> dict[str, list[float]]:
    """Each run's F1 on the subsets and their mean, if all the runs are on the whole benchmark."""
    runs = runs_of(result)
    if not all(map(_is_whole, runs)):
        return {}
    return {
        run.get("name", ""): [*(run["subsets"][name]["f1"] for name in PROCESSBENCH_COUNTS), run["mean_f1"]]
        for run in runs
    }


def whole_runs_over_seeds(results: Sequence[Result]) -> Result:
    """Returns what the mean of several results must keep, if published figures are to stand beside it."""
    if not all(seeds := [_whole_runs(result) for result in results]):
        return {}
    means = {name: [*map(fmean, zip(*(seed[name] for seed in seeds), strict=True))] for name in seeds[0]}
    return {_OVER_SEEDS: means}


def published_reports(result: Result) -> list[Report]:
    """Ranks a result among the published ones, if it is of the whole of ProcessBench. Any other gets no table."""
    if not (runs := result.get(_OVER_SEEDS) or _whole_runs(result)):
        return []
    ours = {f"this run: {name}" if name else "this run": [100 * f1 for f1 in run] for name, run in runs.items()}
    ranked = sorted([*ours.items(), *PUBLISHED.items()], key=lambda row: -row[1][-1])
    rows: list[list[Cell]] = [[name, *(f"{f1:.1f}" for f1 in figures)] for name, figures in ranked]
    notes: list[str | None] = [*_NOTES]
    if tuned := {run.get("tuned_on") for run in runs_of(result)} - {None, "gsm8k"}:
        notes.append(f"this run's threshold is tuned on {tuned.pop()}, which no published one is")
    return [
        Report("Beside the published F1 on ProcessBench, in percent", ["", *PROCESSBENCH_COUNTS, "mean"], rows, notes)
    ]
