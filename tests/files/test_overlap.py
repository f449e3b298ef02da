"""Whether two texts are the same problem."""

import pytest

from pprmctl.files.overlap import ProblemSet


@pytest.mark.parametrize(
    ("known", "other", "same"),
    [
        (r"Find $\dfrac{1}{2} \times x$.", r"find \(\frac12\cdot x\)", True),
        (r"Is $\left( a \leq b \right)$?", "Is (a ≤ b) ?", True),
        ("Tom’s 1,000  well-fed cats\r\nsleep.", r"Tom's $1{,}000$ well fed \text{cats} sleep", True),
        (r"What is $\frac{3}{4}$ of 8?", "What is 3/4 of 8?", True),
        ("What is 1.5 + 2?", "What is 15 + 2?", False),
        ("What is x - 2?", "What is x + 2?", False),
        ("What is 2?", "What is 2? And what is 3?", False),
        ("A train goes 60 miles in two hours. How many miles does it go in five hours?", None, True),
    ],
)
def test_overlap_ignores_spelling_but_not_meaning(known, other, same):
    assert ProblemSet([known]).holds(other or f"Solve this. {known} Box your answer.") == same
