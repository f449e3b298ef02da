"""`make agents`: a yes-no judge and a probe on 29 real runs of tau-bench, against AgentRx's annotated failures.

The folder that is given keeps the work, so a second run only prints the figures.
"""

import argparse
import subprocess
from pathlib import Path

import pprmctl
from tests.lab.feature_cache import FeatureCache
from tests.support.helpers import DATA, PPRMCTL, SMOL, read_jsonl, write_jsonl

JUDGE, FOLDS = "HuggingFaceTB/SmolLM2-360M-Instruct", 4
DTYPE = "bfloat16"


def make(path, *arguments):
    if not path.exists():
        subprocess.run([*PPRMCTL, *map(str, arguments), "-o", path], check=True)
    return path


def judged(folder, runs):
    return make(folder / "judged.jsonl", "judge", "-m", JUDGE, "--style", "yes-no", "--batch-size", 2, runs)


def on_one_scale(record):
    """Shifts the odds so that the fold's own threshold is at a half, and drops the name of the fold's model."""
    threshold = record.pop("step_scores_threshold", 0.5)
    odds = (score / max(1 - score, 1e-12) * (1 - threshold) / threshold for score in record["step_scores"])
    return record | {"step_scores": [each / (1 + each) for each in odds], "sources": None}


def probed(folder, runs):
    """Each run is scored by a probe, and at a threshold, that were fitted on the other folds.

    The commands run in this process, so that the frozen model reads each run once, and not once for every fold.
    """
    records, scored = read_jsonl(runs), []
    with FeatureCache(folder / "features.sqlite", f"{SMOL} {DTYPE}").in_use():
        for fold in range(FOLDS):
            if not (probe := folder / f"probe-{fold}").exists():
                others = [record for number, record in enumerate(records) if number % FOLDS != fold]
                pprmctl.train_rm(others, model=SMOL, probe=True, task="agent", dtype=DTYPE, output=probe)
            rated = list(pprmctl.score(records, model=probe, dtype=DTYPE, backend="transformers"))
            scored += map(on_one_scale, rated[fold::FOLDS])
    return write_jsonl(folder / "probed.jsonl", scored)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", choices=("judged", "probed"))
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    failures = ("--join", DATA / "agents/tau-retail-failures.jsonl.gz")
    runs = make(options.folder / "runs.jsonl", "data", DATA / "agents/tau-retail.jsonl.gz", *failures)
    for part in (judged, probed):
        if options.only in (None, part.__name__):
            rated = part(options.folder, runs)
            subprocess.run([*PPRMCTL, "eval", "processbench", "--markdown", rated], check=True)


if __name__ == "__main__":
    main()
