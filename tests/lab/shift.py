"""Measures whether `filter` refuses the solutions that it must, and accepts those of its calibration's own kind.

    python -m tests.lab.shift [--cache FOLDER] [--refine] [--splits N] [pairs] [parts] [fresh]

It prints the refusals of docs/results.md, from the data under PPRMCTL_TEST_DATA. `--cache` keeps `verify`'s output.
"""

import argparse
import random
import tempfile
from collections import Counter, defaultdict
from itertools import filterfalse, permutations
from operator import itemgetter
from pathlib import Path
from statistics import fmean

import pprmctl
from pprmctl.filtering.conformal.calibration import fit_calibration
from pprmctl.filtering.conformal.calibration_set import CalibrationSet
from pprmctl.filtering.conformal.refinement import shipped_weights
from pprmctl.filtering.conformal.truth import known_sound
from pprmctl.filtering.settings import RiskSettings
from pprmctl.records.fields import problem_key
from pprmctl.records.signals import Signal
from tests.support.calibration_records import check_guarantee
from tests.support.helpers import DATA, read_jsonl
from tests.support.labelled_graphs import read_rows

ALPHAS = (0.05, 0.1, 0.2)
TEXTS = [
    *("processbench/gsm8k.json", "processbench/math.json", "labelled/mr-gsm8k.json", "prmbench/prmbench.jsonl.gz"),
    *(f"train/{name}.jsonl.gz" for name in ("stepverify", "mr-ben-math", "mr-ben-physics", "prmbench-train-part")),
    *(f"train/prm800k-{name}.jsonl.gz" for name in ("solutions", "forks", "siblings")),
]
PARTED_BY = {
    "processbench/math.json": "generator",
    "train/mr-ben-math.jsonl.gz": "generator",
    "prmbench/prmbench.jsonl.gz": "subset",
}
HIDDEN = ("label", "step_labels", "correct")
# The problems to calibrate on and to filter. None is half of them, or all the rest.
SIZES = [(None, None), (None, 20), (None, 1), (30, None)]


def continued(name):
    """Makes a solution of each prefix and each of its labelled next steps."""
    for row in read_rows(name):
        for candidate in row["candidates"]:
            label = -1 if candidate["label"] == 1 else len(row["prefix"])
            yield {"problem": row["problem"], "steps": [*row["prefix"], candidate["text"]], "label": label}


def verified(name, cache):
    path = cache / f"{Path(name).name.partition('.')[0]}.jsonl"
    if not path.exists():
        pprmctl.verify(continued(name) if "forks" in name or "siblings" in name else DATA / name, output=path)
    return read_jsonl(path)


def grouped(records, key):
    groups = defaultdict(list)
    for record in records:
        groups[key(record)].append(record)
    return groups


def by_subset(rows, field):
    scored = ({**row, "step_scores": row[field]} for row in rows if row[field])
    return grouped(scored, itemgetter("subset"))


def stored_scores():
    """Returns ProcessBench's four subsets as each rater scored them."""
    rows = read_rows("raters/processbench-1000.jsonl.gz")
    found = {name: by_subset(rows, name) for name in rows[0] if name not in ("id", "subset", "label")}
    for name in ("prm-scores/qwen-prm-7b.jsonl", "prm-scores/skywork-prm-7b.jsonl"):
        found[name] = by_subset(read_rows(name), "step_scores")
    return found


def parts_of(texts):
    """Returns sets that lie closer together: one source's solutions, by their model or their kind of error."""
    found = {name: grouped(texts.get(name, ()), itemgetter(field)) for name, field in PARTED_BY.items()}
    return {name: {part: rows for part, rows in parts.items() if len(rows) >= 80} for name, parts in found.items()}


def calibrated(records, alpha, refine):
    verifies = "step_consistency" in records[0]
    signal = Signal("step_consistency" if verifies else "step_scores")
    data = CalibrationSet(records, signal, weights=shipped_weights() if refine else None)
    return fit_calibration(data, alpha, RiskSettings("chain"))


def is_refused(calibration, records):
    try:
        check_guarantee(calibration, records)
    except pprmctl.PprmctlError:
        return True
    return False


def is_covered(calibration, record):
    sound = known_sound(record, None, len(record[calibration.signal]))
    return all(sound[step] for step in calibration.kept(record))


def print_pairs(title, families, refine):
    """A pair fails if its coverage is over 0.1 short. The check sees neither labels nor grades."""
    for alpha in ALPHAS:
        tally = Counter()
        for family, sets in families.items():
            calibrations = {name: calibrated(records, alpha, refine) for name, records in sets.items()}
            for first, second in permutations(sets, 2):
                coverage = fmean(is_covered(calibrations[first], record) for record in sets[second])
                bare = (record | dict.fromkeys(HIDDEN) for record in sets[second])
                fails, refused = coverage < 1 - alpha - 0.1, is_refused(calibrations[first], bare)
                tally.update({"pairs": 1, "fail": fails, "fail and are refused": fails and refused, "refused": refused})
                if fails and not refused:
                    print(f"  not refused: {family}, {first} on {second}, coverage {coverage:.3f}")
        print(f"{title}, alpha {alpha}:", ", ".join(f"{number:d} {what}" for what, number in tally.items()), flush=True)


def print_fresh(title, families, refine, splits):
    """The labels stay, so that both tests can raise a false alarm."""
    generator = random.Random(0)
    sets = [list(grouped(records, problem_key).values()) for sets in families.values() for records in sets.values()]
    for calibrating, filtering in SIZES:
        refusals = []
        for problems in sets:
            n, own = calibrating or len(problems) // 2, []
            for _ in range(splits):
                generator.shuffle(problems)
                calibration = calibrated([each for problem in problems[:n] for each in problem], 0.1, refine)
                own.append(is_refused(calibration, (each for problem in problems[n:][:filtering] for each in problem)))
            refusals.append(sum(own))
        sizes = f"{calibrating or 'half'} and {filtering or 'the rest'}"
        print(f"{title}, {sizes}: {sum(refusals)} of {splits * len(sets)} refused, {max(refusals)} at most", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("experiments", nargs="*", default=["pairs", "parts", "fresh"])
    parser.add_argument("--cache", type=Path, help="a folder that keeps the verified solutions")
    parser.add_argument("--refine", action="store_true", help="refine verify's signal")
    parser.add_argument("--splits", type=int, default=20, help="random splits of each set, for each pair of sizes")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        texts = {name: verified(name, arguments.cache or Path(folder)) for name in TEXTS}
    if arguments.refine:  # its weights were fitted on most of two sets
        unseen = {name: list(filterfalse(shipped_weights().saw, records)) for name, records in texts.items()}
        texts = {name: records for name, records in unseen.items() if len(records) >= 200}
    kinds = {"verify": {"verify": texts}} | ({} if arguments.refine else {"stored scores": stored_scores()})
    for title, families in kinds.items():
        if "pairs" in arguments.experiments:
            print_pairs(title, families, arguments.refine)
        if "fresh" in arguments.experiments:
            print_fresh(title, families, arguments.refine, arguments.splits)
    if "parts" in arguments.experiments:
        print_pairs("parts of one source", parts_of(texts), arguments.refine)


if __name__ == "__main__":
    main()
