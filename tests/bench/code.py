"""`grade` against `evalplus.evaluate` on HumanEval+, on the clock, with the same number of cores.

Each runs twice: first with an empty cache, when it must also run the reference solutions.
"""

import gzip
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from pprmctl.isolation.pool import usable_cores
from tests.support.helpers import DATA, PPRMCTL, read_jsonl

PROBLEMS, SAMPLES = DATA / "code/HumanEvalPlus.jsonl.gz", DATA / "code/samples/humanevalplus-llama3-8b.jsonl"


def timed(command, folder):
    """The seconds on the clock. EvalPlus ends up to 20 s late, so its figure is taken when it prints its score."""
    variables = {"HUMANEVAL_OVERRIDE_PATH": str(folder / "problems.jsonl"), "PYTHONUNBUFFERED": "1"}
    variables |= {"XDG_CACHE_HOME": str(folder), "HF_ASSETS_CACHE": str(folder / "assets")}
    started, scored = time.perf_counter(), None
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, cwd=folder, env=os.environ | variables, **streams) as process:
        for line in process.stdout:
            scored = time.perf_counter() if b"pass@1" in line else scored
    assert process.returncode == 0, command
    return (scored or time.perf_counter()) - started


def main():
    if not (PROBLEMS.exists() and SAMPLES.exists()):
        return print("skipped: HumanEval+ is not under PPRMCTL_TEST_DATA")
    with tempfile.TemporaryDirectory() as name:
        folder, cores = Path(name), str(usable_cores())
        (folder / "problems.jsonl").write_bytes(gzip.decompress(PROBLEMS.read_bytes()))
        print(f"HumanEval+, 164 samples, {cores} cores   evalplus    grade  ratio")
        for cache in ("empty", "warm"):
            shutil.copyfile(SAMPLES, folder / f"{cache}.jsonl")
            flags = ("--dataset", "humaneval", "--samples", f"{cache}.jsonl", "--parallel", cores)
            theirs = timed([sys.executable, "-m", "evalplus.evaluate", *flags], folder)
            flags = (f"{cache}.jsonl", "--join", "problems.jsonl", "--grade-workers", cores, "-o", f"{cache}.out")
            ours = timed([*PPRMCTL, "grade", *flags], folder)
            print(f"{cache + ' cache':34}{theirs:7.1f} s {ours:6.1f} s {theirs / ours:5.1f}x")
        graded = read_jsonl(folder / "warm.out")
        same = sum(each["correct"] == (each["base_status"] == each["plus_status"] == "pass") for each in graded)
        base, both = (sum(each[field] is True for each in graded) for field in ("base_correct", "correct"))
        return print(f"{base} pass the base inputs and {both} all; {same} of {len(graded)} verdicts are the published")
