"""Each step that the filter drops says why, and the reason is true."""

import random
import re
from collections import Counter

import pprmctl
from pprmctl.filtering.conformal.calibration import read_calibration

# The risks are 1 - i/16, and the second smallest, 0.5, is the threshold.
LABELLED = [{"problem": f"p{i}", "steps": ["a"], "step_scores": [i / 16], "label": 0} for i in range(1, 10)]


def test_every_dropped_step_has_a_true_reason_and_no_kept_one_has_any():
    calibration, generator, kinds = (
        read_calibration(pprmctl.calibrate(LABELLED, alpha=0.2)),
        random.Random(0),
        Counter(),
    )
    for index in range(200):
        scores = generator.choices([0.9, 0.9, 0.5, 0.499, 0.2, 0, None], k=4)
        found = calibration.apply({"id": index, "problem": "q", "steps": list("abcd"), "step_scores": scores})
        assert [step for step, reason in enumerate(found["drop_reasons"]) if reason is None] == found["kept"]
        for step, (reason, score) in enumerate(zip(found["drop_reasons"], scores, strict=True)):
            true_if = {
                "it has no value": score is None,
                "its value is 0": score == 0,
                "its risk, 0.80, is above the threshold, 0.50": score == 0.2,
                "its risk, 0.501, is above the threshold, 0.500": score == 0.499,
                "its risk equals the threshold": score == 0.5,
                f"it needs step {step - 1}": step - 1 not in found["kept"] and (score or 0) >= 0.5,
            }
            if reason:
                [kind] = (start for start in true_if if reason.startswith(start))
                assert true_if[kind], found
                kinds[re.sub(r"step \d", "", kind)] += 1
    assert len(kinds) == 6
