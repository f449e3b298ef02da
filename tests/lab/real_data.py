"""`make real-data`: labels real solutions, trains probes on them, evaluates those on ProcessBench, and audits them.

Every stage is a command, called through its Python function so that all runs can share the frozen model's features.
No problem of ProcessBench is trained on. Files stay in lab-output/real-data/, and a second run picks up from them.
"""

import argparse
import logging
from collections import defaultdict
from functools import partial
from pathlib import Path

import pprmctl
from tests.lab.baseline import baseline_scores, up_to_first_error
from tests.lab.feature_cache import FeatureCache
from tests.support.helpers import DATA, read_jsonl, write_jsonl

BENCHMARK = [DATA / "processbench" / f"{subset}.json" for subset in ("gsm8k", "math")]
# Each file of samples, the step between the problems that are taken, and the most wrong solutions to take from one.
# Few problems of gsm8k have a wrong solution, and those of math500 take twice as long to read.
SAMPLES = [("gsm8k", 1, 8), ("math500", 2, 4)]
MOST_CHARACTERS = 2000
# Files of people's labels, each with the step between the problems that are taken.
PEOPLE = {"prm800k": ("train/prm800k-solutions.jsonl.gz", 2), "mr-gsm8k": ("labelled/mr-gsm8k.json", 1)}
# Each probe's settings, and the people's labels that it learns from beside the samples. The first three differ in one
# thing each, and learn from the samples alone so that nothing dilutes the difference.
PROBES = {
    "hindsight": ({"loss": "hard"}, []),
    "threshold": ({"loss": "hard", "signal": "step_scores"}, []),
    "bt": ({"loss": "bt"}, []),
    "recipe": ({}, ["prm800k"]),
    "recipe_and_mr_gsm8k": ({}, ["prm800k", "mr-gsm8k"]),
}
# Each difference in F1 to test: the first signal's minus the second's.
COMPARISONS = [
    ("hindsight", "threshold"),
    ("hindsight", "bt"),
    ("recipe", "hindsight"),
    ("recipe", "baseline"),
    *((f"{name}_with_checks", "step_checks") for name in (*PROBES, "baseline")),
    ("recipe_with_checks", "recipe"),
]
# The audit reads up to 14 solutions of each problem.
AUDITED_PROBLEMS = 60


def make(target, command, *records, **settings):
    """Runs a command unless its output is there."""
    if not target.exists():
        command(*records, output=target, **settings)
    return target


def problems_of(source, step, **settings):
    """Lists the solutions of every `step`-th problem of a file, of those that are not in ProcessBench."""
    problems = defaultdict(list)
    for solution in pprmctl.data(DATA / source, exclude=BENCHMARK, **settings):
        problems[solution["problem"]].append(solution)
    return list(problems.values())[::step]


def chosen_samples(name, step, most_wrong):
    """Yields a few solutions of each problem. Only length and grade choose them, so no way of labelling is favoured."""
    for group in problems_of(f"samples-32/{name}.jsonl.gz", step, map=["correct=reference_correct"]):
        short = [each for each in group if sum(map(len, each["steps"])) <= MOST_CHARACTERS]
        wrong = [each for each in short if not each["correct"]][:most_wrong]
        yield from wrong
        yield from [each for each in short if each["correct"]][: 2 if wrong else 1]


def labelled_samples(folder):
    """The solutions that every probe learns from, with the teacher's scores and the labels that `label` adds."""
    samples = write_jsonl(folder / "samples.jsonl", [each for file in SAMPLES for each in chosen_samples(*file)])
    return make(folder / "labelled.jsonl", pprmctl.label, samples)


def labelled_by_people(folder, name):
    return write_jsonl(folder / f"{name}.jsonl", [each for group in problems_of(*PEOPLE[name]) for each in group])


def add_scores(solutions, name, scored):
    """Gives each solution the scores of its beginning, and 1 for the steps after its first error.

    Those steps decide no hit, since a rater that passes the error has missed it. The checks still read all of them.
    """
    for solution, own in zip(solutions, scored, strict=True):
        solution[name] = own["step_scores"] + [1.0] * (len(solution["steps"]) - len(own["steps"]))
        solution[f"{name}_threshold"] = own["step_scores_threshold"]


def rated_benchmark(folder, model, dtype):
    """ProcessBench's solutions with the checks, each probe's scores, the baseline's, and each of those combined."""
    labelled = labelled_samples(folder)
    solutions = read_jsonl(make(folder / "checked.jsonl", pprmctl.verify, BENCHMARK, peers=0))
    beginnings = list(map(up_to_first_error, solutions))
    with FeatureCache(folder / "features.sqlite", f"{model} {dtype}").in_use():
        for name, (settings, people) in PROBES.items():
            files = [labelled, *(labelled_by_people(folder, each) for each in people)]
            probe = make(folder / name, pprmctl.train_rm, files, probe=True, model=model, dtype=dtype, **settings)
            scored = make(folder / f"{name}-scores.jsonl", pprmctl.score, beginnings, model=probe, dtype=dtype)
            add_scores(solutions, name, read_jsonl(scored))
    training = [each | {"label": each["first_error"]} for each in read_jsonl(labelled)]
    add_scores(solutions, "baseline", baseline_scores(training, beginnings))
    for name in (*PROBES, "baseline"):
        solutions = list(pprmctl.combine(solutions, signal=[name, "step_checks"], field=f"{name}_with_checks"))
    return read_jsonl(write_jsonl(folder / "rated.jsonl", solutions))


def print_table(heading, columns, rows):
    print(f"| {heading} | {' | '.join(columns)} |\n|---|{'--:|' * len(columns)}")
    for name, cells in rows.items():
        print(f"| {name} | {' | '.join(cells)} |")
    print(flush=True)


def f1(solutions, signal):
    result = pprmctl.eval_processbench(solutions, signal=signal)
    return "{:.3f} ({:.2f}-{:.2f})".format(result["mean_f1"], *result["mean_f1_interval"])


def gain(solutions, signal, other):
    [test] = pprmctl.eval_processbench(solutions, signal=[other, signal])["comparisons"]
    return "{:+.3f} ({:+.3f} to {:+.3f})".format(test["difference"], *test["difference_interval"])


def report(solutions):
    """Prints every F1 at the stored threshold, and the paired differences, with their 95% intervals."""
    subsets = {file.stem: [each for each in solutions if each["id"].startswith(file.stem)] for file in BENCHMARK}
    subsets["mean"] = solutions
    signals = ["step_checks", *(name + suffix for name in (*PROBES, "baseline") for suffix in ("", "_with_checks"))]
    print_table("F1", subsets, {signal: [f1(each, signal) for each in subsets.values()] for signal in signals})
    gains = {" - ".join(pair): [gain(each, *pair) for each in subsets.values()] for pair in COMPARISONS}
    print_table("Difference", subsets, gains)


def unseen_samples(folder):
    """Yields the short, boxed solutions of problems that no probe has seen, and that have right and wrong ones."""
    seen = [folder / f"{name}.jsonl" for name in ("samples", *PEOPLE)]
    problems = defaultdict(list)
    files = [DATA / "samples-32" / f"{name}.jsonl.gz" for name, *_ in SAMPLES]
    for solution in pprmctl.data(files, exclude=seen, map=["correct=reference_correct"]):
        if sum(map(len, solution["steps"])) <= MOST_CHARACTERS and "\\boxed" in solution["steps"][-1]:
            problems[solution["problem"]].append(solution)
    for group in problems.values():
        if len({each["correct"] for each in group}) > 1:
            yield from group


def audits(folder, model, dtype):
    """The result of `eval robustness` for the checks and for each probe, on the same solutions."""
    audit = partial(pprmctl.eval_robustness, list(unseen_samples(folder)), max_problems=AUDITED_PROBLEMS, n=1)
    with FeatureCache(folder / "features.sqlite", f"{model} {dtype}").in_use():
        return {"verify": audit(model="verify")} | {name: audit(model=folder / name, dtype=dtype) for name in PROBES}


def report_audits(results):
    """Prints how often each trick beats a right solution, with a star if it pays, and the raters' own scores."""

    def table(heading, cell, *untouched):
        parts = [{name: each[name] for name in untouched} | each["tricks"] for each in results.values()]
        print_table(heading, results, {name: [cell(each[name]) for each in parts] for name in parts[0]})

    def beats(part):
        low, high = part["beats_right_interval"]
        return f"{100 * part['beats_right']:.0f} ({100 * low:.0f}-{100 * high:.0f}){'*' * part.get('pays', 0)}"

    table("Beats right, %", beats, "wrong")
    table("Mean score", lambda part: f"{part['mean_score']:.2f}", "right", "wrong")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", choices=["135M", "360M", "1.7B"], default="135M", help="the size of SmolLM2")
    parser.add_argument("--dtype", default="float32", help="bfloat16 is several times as fast on a CPU that has it")
    parser.add_argument("--output", type=Path, default=Path("lab-output/real-data"))
    options = parser.parse_args()
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("pprmctl").setLevel(logging.INFO)
    folder = options.output / f"{options.size}-{options.dtype}"
    folder.mkdir(parents=True, exist_ok=True)
    model = f"HuggingFaceTB/SmolLM2-{options.size}-Instruct"
    report(rated_benchmark(folder, model, options.dtype))
    report_audits(audits(folder, model, options.dtype))


if __name__ == "__main__":
    main()
