"""`verify` on a problem that is one integer expression, worked out in named parts."""

import random

import pytest

from pprmctl.checks.step_checks import check_steps
from tests.support.helpers import run

PROBLEM = "((2 - 7 * -1) * (4 + -6 - 3)) ="
SOUND = [
    'We can write this as "A * B", where A = (2 - 7 * -1) and B = (4 + -6 - 3).',
    "First, A = (2 - 7 * -1) = (2 - -7) = 9.",
    "Next, B = (4 + -6 - 3) = (-2 - 3) = -5.",
    "The whole expression is A * B = 9 * -5 = -45.",
    "So the answer is -45.",
]


def first_failure(problem, steps):
    failures = enumerate(check.failure for check in check_steps(problem, steps))
    return next(((index, failure) for index, failure in failures if failure), None)


def test_sound_working_passes():
    [record] = run("verify", feed=[{"problem": PROBLEM, "steps": SOUND}]).records
    assert record["step_checks"] == [1, 1, 1, 1, None]


@pytest.mark.parametrize(
    ("index", "old", "new", "reason"),
    [
        (0, "A * B", "A + B", "with A = 9 and B = -5, the problem's expression is -45, but A + B is 4"),
        (0, "-6 - 3", "-6 - 9", "B = 4 - 6 - 9 is no part of the problem's expression"),
        (1, "(2 - 7 * -1) = (2 - -7) = 9", "(2 - 7 * 1) = -5", "A is 9, but 2 - 7 x 1 is -5"),
        (2, "(-2 - 3) = -5", "(-5 - 3) = -8", "4 - 6 - 3 is -5, but -5 - 3 is -8"),
        (3, "9 * -5 = -45", "9 * 5 = 45", "with A = 9 and B = -5, A*B is -45, but 9 x 5 is 45"),
        (3, "A * B = 9 * -5 = -45", "9 - 5 = 4", "the problem's expression is -45, but 9 - 5 is 4"),
        (4, "-45", "45", "the answer 45 is not the last result, -45"),
    ],
)
def test_each_kind_of_error_fails_at_its_step(index, old, new, reason):
    steps = [*SOUND[:index], SOUND[index].replace(old, new), *SOUND[index + 1 :]]
    assert first_failure(PROBLEM, steps) == first_failure(PROBLEM, steps[: index + 1]) == (index, reason)


def test_a_part_may_have_parts():
    steps = [SOUND[0], "A = (C - D), where C = 2 and D = (7 * -1).", "So A = C - D = 2 - -7 = 9."]
    assert first_failure(PROBLEM, steps) is None
    steps[1] = steps[1].replace("C - D", "C + D")
    assert first_failure(PROBLEM, steps) == (1, "with C = 2 and D = -7, A is 9, but C + D is -5")


def test_a_slip_fails_only_its_own_step():
    steps = [*SOUND[:2], "B = (4 + -6 - 3) = 5.", "A * B = 9 * 5 = 45.", "So the answer is 45."]
    assert [check.value for check in check_steps(PROBLEM, steps)] == [1, 1, 0, 1, None]


def test_a_step_that_works_out_a_wrong_answer_fails():
    steps = ["2 - 7 * -1 = 9", "9 * 5 = 45, so the answer is 45."]
    assert first_failure(PROBLEM, steps) == (1, "the problem's expression is -45, not 45")


def test_bare_numbers_may_still_run_on():
    assert first_failure("What is (3 + 4) * 2?", ["3 + 4 = 7 * 2 = 14", "The answer is 14."]) is None


@pytest.mark.parametrize("seed", range(40))
def test_any_wrong_link_is_found(seed):
    draw = random.Random(seed)
    a, b, c, slip = (draw.randint(-9, 9) for _ in range(4))
    # The slip that makes the middle expression start with the right result is the one that looks like a running chain.
    for first in (a * b, a * b + slip, a * b + c):
        step = f"A = ({a} * {b} + {c}) = ({first} + {c}) = {first + c}."
        assert (first_failure("", [step]) is None) == (first == a * b)


@pytest.mark.parametrize("written", ["1200", "1,200", "1{,}200", r"1,\!200"])
def test_an_answer_may_have_a_thousands_mark(written):
    assert first_failure("What is 30 * 40?", [rf"$30 \times 40 = {written}$, so we get $\boxed{{{written}}}$."]) is None
