"""Records whose calibration can be worked by hand."""

from pprmctl.filtering.conformal.guarantee import GuaranteeCheck

# Their first errors enter at risks 0.1 to 0.9, so alpha 0.3 takes the third: 0.3.
NINE = [
    {"id": f"s{tenths}", "problem": f"p{tenths}", "steps": ["a", "b"], "step_scores": [1, tenths / 10], "label": 1}
    for tenths in range(1, 10)
]


def check_guarantee(calibration, solutions):
    """Raises what `filter` would, if the calibration's guarantee clearly fails for the solutions."""
    check = GuaranteeCheck(calibration)
    for solution in solutions:
        check.add(solution)
    check.conclude()
