"""Scored solutions, for the tests of what a command says about its input and its progress."""

SCORED = [
    {"id": index, "problem": f"p{index}", "steps": ["a", "b"], "label": 1, "correct": False, "step_scores": [0.9, 0.1]}
    for index in range(4)
]
