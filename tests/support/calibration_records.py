"""Records whose calibration can be worked by hand."""

# Their first errors enter at risks 0.1 to 0.9, so alpha 0.3 takes the third: 0.3.
NINE = [
    {"id": f"s{tenths}", "problem": f"p{tenths}", "steps": ["a", "b"], "step_scores": [1, tenths / 10], "label": 1}
    for tenths in range(1, 10)
]
