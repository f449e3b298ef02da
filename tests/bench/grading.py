"""`grade` against plain math-verify in a loop, in CPU seconds of whole processes, so for equal cores.

The public files have 4 or 8 solutions a problem, so each is also repeated to make 16. That repeats answers as rollouts
do, but whole texts too; only answers are cached, by both sides.
"""

import sys
import tempfile
from itertools import groupby, islice
from pathlib import Path

from pprmctl.tasks.solutions import read_records
from tests.bench.records import measure
from tests.support.helpers import DATA, PPRMCTL, read_jsonl, write_jsonl

PLAIN = """
import json, sys
from math_verify import parse, verify
with open(sys.argv[1]) as solutions, open("plain.jsonl", "w") as verdicts:
    for line in solutions:
        record = json.loads(line)
        correct = verify(parse(f"${record['answer']}$"), parse("\\n\\n".join(record["steps"])))
        print(json.dumps({**record, "correct": correct}), file=verdicts)
"""
# The file, how many of its problems, and the solutions of each.
CASES = {
    "GSM8K": ("gsm8k/example_model_solutions.jsonl", 800, 16),
    "MATH": ("best-of-n/math-100x8.jsonl", 100, 16),
    "MATH, 64 a problem": ("best-of-n/math-100x8.jsonl", 100, 64),
    "hard, 1 a problem": ("grading/model-answers.jsonl", 808, 1),
}
# It makes each side load all that it needs, and little else.
SYMBOLIC = {"problem": "p", "answer": "x + 1", "steps": [r"\boxed{1 + x}"]}


def rollouts(file, problems, each):
    for _, group in islice(groupby(read_records(DATA / file), lambda record: record["problem"]), problems):
        solutions = list(group)
        for index in range(each):
            record = solutions[index % len(solutions)]
            yield {**{name: record[name] for name in ("problem_id", "problem", "answer", "steps")}, "id": index}


def seconds(folder, records):
    """Those of math-verify, and ours."""
    write_jsonl(folder / "in.jsonl", records)
    plain, _ = measure([sys.executable, "-c", PLAIN, "in.jsonl"], folder)
    ours, _ = measure([*PPRMCTL, "grade", "--grade-workers", "1", "in.jsonl", "-o", "ours.jsonl"], folder)
    return plain, ours


def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        plain_start, our_start = seconds(folder, [SYMBOLIC])
        print(f"{'':20}solutions  math-verify   grade   ratio  same verdict")
        print(f"{'starting':20}{1:9} {plain_start:10.1f} s {our_start:5.1f} s {plain_start / our_start:6.1f}x")
        for label, (file, problems, each) in CASES.items():
            if not (DATA / file).exists():
                print(f"{label:20}skipped: {file} is not under PPRMCTL_TEST_DATA")
                continue
            plain, ours = seconds(folder, rollouts(file, problems, each))
            verdicts = [[record["correct"] for record in read_jsonl(folder / f"{n}.jsonl")] for n in ("plain", "ours")]
            count, same = len(verdicts[0]), sum(one == other for one, other in zip(*verdicts, strict=True))
            print(f"{label:20}{count:9,} {plain:10.1f} s {ours:5.1f} s {plain / ours:6.1f}x {same / count:13.1%}")


if __name__ == "__main__":
    main()
