"""Reading and writing records against `jq -c .`; and each command without a model at ten times the input.

Times are CPU seconds of the command and its workers, and memory is the peak of the largest of them. Starting is most of
the time at the default size; an argument such as 3200 sets the number of solutions in the smaller input.
"""

import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support.helpers import DATA, PPRMCTL

PER_PROBLEM = 16
# `eval coverage` needs 38 problems at its least alpha.
COPIED, SMALL = 30_000, 640
COMMANDS = [
    "data",
    "grade",
    "select-pairs",
    "export --to trl-stepwise",
    "export --to verl",
    "filter --calibration calibration.json",
    "calibrate",
    "eval processbench",
    "eval bon",
    "eval accuracy",
    "eval coverage",
    "eval graph",
]
# These take milliseconds a solution, so they get an eighth of the input.
SLOW_COMMANDS = ["verify", "build-graph", "show"]
# The peak of a process starts at that of its parent, so a small one starts the command.
_METER = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(used.ru_utime + used.ru_stime, used.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10))
"""


def measure(command, folder):
    """CPU seconds and peak MiB."""
    environment = {**os.environ, "OMP_NUM_THREADS": "1"}
    done = subprocess.run(
        [sys.executable, "-S", "-c", _METER, *command], cwd=folder, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return tuple(map(float, done.stdout.split()))


def write_solutions(path, count):
    """ProcessBench's MATH solutions, with the fields that `sample`, `score` and `build-graph` would add."""
    real, generator = json.loads((DATA / "processbench" / "math.json").read_bytes()), random.Random(0)
    with path.open("w", encoding="utf-8") as file:
        for index in range(count):
            number, own = index // PER_PROBLEM, generator.choice(real)
            steps, answer = own["steps"], str(generator.randrange(2))
            chain = [[step - 1] if step else [] for step in range(len(steps))]
            record = {
                "id": f"math-{number}/{index % PER_PROBLEM}",
                "problem_id": f"math-{number}",
                "problem": f"{number}. {real[number % len(real)]['problem']}",
                "answer": "1",
                "steps": [*steps[:-1], rf"{steps[-1]} So it is \boxed{{{answer}}}."],
                "branch": 0,
                "tokens": sum(map(len, steps)) // 3,
                "finish": "stop",
                "final_answer": answer,
                "correct": answer == "1",
                "label": own["label"],
                "step_scores": [generator.random() for _ in steps],
                "parents": chain,
                "gold_parents": chain,
                "sources": {"step_scores": "score prm/"},
            }
            print(json.dumps(record, ensure_ascii=False, separators=(",", ":")), file=file)


def against_jq(folder):
    write_solutions(folder / "copied.jsonl", COPIED)
    print(f"{COPIED:,} solutions, {(folder / 'copied.jsonl').stat().st_size / 1e6:.0f} MB")
    print(f"{'':14}{subprocess.check_output(['jq', '--version'], text=True).strip():>8} pprmctl data")
    for label, redirection, flags in (("to /dev/null", "", []), ("to a file", "> jq.jsonl", ["-o", "out.jsonl"])):
        baseline, _ = measure(["sh", "-c", f"jq -c . copied.jsonl {redirection}"], folder)
        seconds, _ = measure([*PPRMCTL, "data", "copied.jsonl", *flags], folder)
        print(f"{label:14}{baseline:6.2f} s {seconds:10.2f} s  {baseline / seconds:.2f}x jq's speed")


def at_ten_times(folder, commands, small):
    """The last two columns are what one more record costs."""
    for name, count in (("small", small), ("large", 10 * small)):
        write_solutions(folder / f"{name}.jsonl", count)
    print(f"\n{f'{small:,} and {10 * small:,} solutions':38}{'seconds':>13} ratio {'MiB':>9}  ratio   µs each  B each")
    for words in commands:
        (time, memory), (more_time, more_memory) = (
            measure([*PPRMCTL, *words.split(), f"{name}.jsonl"], folder) for name in ("small", "large")
        )
        print(
            f"{words:38}{time:6.2f} {more_time:6.2f} {more_time / time:5.1f} {memory:4.0f} {more_memory:4.0f}"
            f" {more_memory / memory:6.2f} {(more_time - time) / 9 / small * 1e6:9.0f}"
            f" {(more_memory - memory) / 9 / small * 2**20:7.0f}",
            flush=True,
        )


def main(small=SMALL):
    if not (DATA / "processbench" / "math.json").exists():
        print("skipped: processbench/math.json is not under PPRMCTL_TEST_DATA")
        return
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        against_jq(folder) if shutil.which("jq") else print("skipped the comparison: jq is not installed")
        write_solutions(folder / "small.jsonl", small)
        measure([*PPRMCTL, "calibrate", "small.jsonl", "-o", "calibration.json"], folder)
        at_ten_times(folder, COMMANDS, small)
        at_ten_times(folder, SLOW_COMMANDS, small // 8)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
