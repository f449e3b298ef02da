"""What the physics checks add to `verify` on Mr-Ben's physics. They were designed on the first half of its problems."""

from hashlib import sha256

import pprmctl
from tests.support.helpers import DATA

FILE = DATA / "train/mr-ben-physics.jsonl.gz"


def halves():
    """The solutions of the problems that were in view, and of those that were not."""
    records = list(pprmctl.read_records(FILE))
    return [[r for r in records if sha256(r["problem"].encode()).digest()[0] % 2 == half] for half in (0, 1)]


def figures(records, task):
    checked = pprmctl.verify(records, task=task, peers=0, workers=1)
    return pprmctl.eval_processbench(checked, signal="step_checks")


def main():
    if not FILE.exists():
        return print("skipped: Mr-Ben's physics is not under PPRMCTL_TEST_DATA")
    print(f"{'':22}first errors found   sound unflagged      F1")
    for name, records in zip(("in view", "held out"), halves(), strict=True):
        for task in ("maths", "physics"):
            [found] = figures([{**record, "subset": "all"} for record in records], task)["subsets"].values()
            cells = (
                f"{round(found[f'{kind}_accuracy'] * found[f'n_{kind}'])} of {found[f'n_{kind}']}"
                for kind in ("error", "correct")
            )
            print(f"{name:10}{task:12}{next(cells):>18}{next(cells):>18}{found['f1']:8.3f}")
    return None
