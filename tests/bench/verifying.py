"""`verify` on labelled solutions: the errors that it finds, its false alarms, and what it adds to a reward model.

Each file is split by a hash of the problem, because most rules were developed without a look at one third.
`python -m tests.bench.verifying rules` counts instead what each rule finds in all the labelled data.
"""

import gzip
import hashlib
import json
import random
import re
import sys
import time
from collections import defaultdict
from statistics import harmonic_mean, mean, quantiles

from pprmctl.checks.physics import check_physics
from pprmctl.checks.reading.context import Context
from pprmctl.checks.reading.history import History
from pprmctl.checks.step_checks import SOLUTION_RULES, STATEMENT_RULES, STEP_RULES, check_steps, readable_steps
from pprmctl.tasks.solutions import read_records
from tests.support.helpers import DATA, read_jsonl

FILES = ("processbench/gsm8k.json", "processbench/math.json", "labelled/mr-gsm8k.json", "train/mr-ben-math.jsonl.gz")
PHYSICS = "train/mr-ben-physics.jsonl.gz"
MORE_FILES = [f"train/{name}.jsonl.gz" for name in ("stepverify", "prm800k-solutions", "prmbench-train-part")]
SCORES = "prm-scores/qwen-prm-7b.jsonl"


def is_sealed(record):
    letters = re.sub(r"[^a-z0-9]", "", record["problem"].lower())
    return int(hashlib.sha256(letters.encode()).hexdigest(), 16) % 3 == 0


def first_error(values):
    return next((index for index, value in enumerate(values) if value is not None and value < 0.5), -1)


def accuracies(outcomes):
    """On wrong solutions and on sound ones, from pairs of (label, prediction)."""
    return [mean(label == found for label, found in outcomes if (label < 0) == sound) for sound in (False, True)]


def f1_with_interval(outcomes):
    draw = random.Random(0)
    resampled = [harmonic_mean(accuracies(draw.choices(outcomes, k=len(outcomes)))) for _ in range(300)]
    low, *_, high = quantiles(resampled, n=40)
    return f"{harmonic_mean(accuracies(outcomes)):.3f} ({low:.2f}-{high:.2f})"


def report(name, part, rows, scores):
    outcomes = [(record["label"], first_error(checks)) for record, checks in rows]
    line = f"{name:28}{part:12}{len(rows):5}  {f1_with_interval(outcomes)} {accuracies(outcomes)[1]:9.1%}"
    if scored := [(record["label"], scores[record["id"]], checks) for record, checks in rows if record["id"] in scores]:
        alone = [(label, first_error(values)) for label, values, _ in scored]
        lower = [
            (label, first_error(0 if check == 0 else value for value, check in zip(values, checks, strict=True)))
            for label, values, checks in scored
        ]
        line += f"{len(scored):7}  {f1_with_interval(alone)}  {f1_with_interval(lower)}"
    print(line)


def main():
    if not all((DATA / name).exists() for name in (*FILES, SCORES)):
        print("verifying is skipped: its files are not under PPRMCTL_TEST_DATA")
        return
    scores = {record["id"]: record["step_scores"] for record in read_jsonl(DATA / SCORES)}
    print(f"{'':40} rows  {'F1 (95%)':18}unflagged scored  {'Qwen alone':19}Qwen with the checks")
    for name in FILES:
        records = list(read_records(DATA / name))
        started = time.process_time()
        rows = [(each, [check.value for check in check_steps(each["problem"], each["steps"])]) for each in records]
        seconds = time.process_time() - started
        report(name, "development", [row for row in rows if not is_sealed(row[0])], scores)
        report("", "sealed", [row for row in rows if is_sealed(row[0])], scores)
        report(f"  {1000 * seconds / len(rows):.1f} CPU ms a solution", "all", rows, scores)


def native_rows(name):
    return map(json.loads, gzip.decompress((DATA / name).read_bytes()).splitlines())


def labelled_solutions():
    """Yields (problem, steps, first error, whether it is physics). A candidate step and its prefix are one solution."""
    for name in (*FILES, PHYSICS, *MORE_FILES):
        yield from ((row["problem"], row["steps"], row["label"], name == PHYSICS) for row in read_records(DATA / name))
    for row in native_rows("prmbench/prmbench.jsonl.gz"):
        steps, label = row["modified_process"], min(row["error_steps"], default=0) - 1
        if "prm_test" in row["idx"] and label < len(steps):  # the other rows are in prmbench-train-part
            yield row["modified_question"], steps, label, False
    for name in ("forks", "siblings"):
        for row in native_rows(f"train/prm800k-{name}.jsonl.gz"):
            for candidate in row["candidates"]:
                label = -1 if candidate["label"] else len(row["prefix"])
                yield row["problem"], [*row["prefix"], candidate["text"]], label, False


def verdicts(problem, steps, is_physics):
    """Yields (rule, step, verdict) for each rule on its own."""
    context = Context(problem, steps)
    history = History(context)
    for position, entry in enumerate(history.entries):
        yield from ((rule, entry.step, rule(history, position, context)) for rule in STATEMENT_RULES)
    for step in range(len(steps)):
        yield from ((rule, step, verdict) for rule in STEP_RULES for verdict in rule(step, context))
    for rule in SOLUTION_RULES:
        yield from ((rule, *found) for found in rule(history, context))
    if is_physics:
        yield from ((check_physics, *found) for found in check_physics(steps))


def rules():
    """Solutions often share steps, so a step of a problem counts once."""
    located, alone, false_alarms = defaultdict(set), defaultdict(set), defaultdict(set)
    for problem, steps, label, is_physics in labelled_solutions():
        failing = defaultdict(set)
        for rule, step, verdict in verdicts(problem, readable_steps(steps), is_physics):
            if verdict and not verdict.holds:
                failing[step].add(rule.__name__)
        for step, names in failing.items():
            for name in names:
                if label < 0 or step < label:
                    false_alarms[name].add((problem, steps[step]))
                elif step == label == min(failing):
                    located[name].add((problem, steps[step]))
                    if len(names) == 1:
                        alone[name].add((problem, steps[step]))
    print(f"{'':24} located   alone  false alarms")
    for name in (rule.__name__ for rule in (*STATEMENT_RULES, *STEP_RULES, *SOLUTION_RULES, check_physics)):
        print(f"{name:24}{len(located[name]):8}{len(alone[name]):8}{len(false_alarms[name]):14}")


if __name__ == "__main__":
    (rules if sys.argv[1:] == ["rules"] else main)()
