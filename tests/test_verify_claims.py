"""What `verify` confirms, refutes and leaves alone."""

import pytest

from pprmctl.signals.checks.step_checks import check_steps

HOLDING = [
    "7 * 8 = 56",
    "He earns 15 cups/hour x $0.40/cup x 4 hours = $24 in total.",
    "She has 1,200 + 300 = <<1200+300=1500>>1,500 beads.",
    r"$3$ + $4$ = 7",
    r"\[ \frac12 + \dfrac{1}{3} = \frac{5}{6} \]",
    r"$2\frac{1}{2} \times 4 = 10$",
    "3 1/2 * 2 = 7",
    "6 / 1/2 = 12",
    "10 / 3 = 3.33",
    "2 / 3 = 0.66",
    r"$\frac{1}{3} = 0.\overline{3}$",
    r"$\sqrt{50} = 5\sqrt{2} \approx 7.07$",
    r"$\sqrt[3]{-8} = -2$",
    r"$\sin 30^\circ + \cos \pi = -\frac{1}{2}$",
    r"$\log_2 32 = 5$",
    r"$\binom{6}{2} = \frac{6!}{2!4!} = 15$",
    r"$\sum_{k=1}^{10} k^2 = 385$",
    r"$(1 + i)^2 = 2i$",
    r"$\frac{4 \pm 2}{-2} = -2 \pm 1$",
    r"$101_2 + 11_2 = 1000_2$",
    r"$7^{2024} \equiv 1 \pmod{100}$",
    r"$17 \bmod 5 = 2$",
    r"$2^{10} > 10^3$",
    r"$3x - 1 \le 8 \implies x \le 3$",
    "20% of 45 = 9",
    r"$(x + 2)^2 = x^2 + 4x + 4$",
    r"$\sin^2 t + \cos^2 t = 1$",
    r"$3x + 5 = 20 \implies x = 5$",
    r"$x^3 - 6x^2 + 11x = 6$, so $x = 2$.",
    "Values:\n   - \\(3 \\cdot 4 = 12\\)\n   - \\(2^3 = 8\\)",
    "Since 91 is not prime, we go on.",
]

FAILING = [
    ("So 7 × 8 = 54 eggs.", "7 x 8 is 56, not 54"),
    ("He pays $<<12*4=46>>46.", "12 x 4 is 48, not 46"),
    ("That is 3 boxes * 4 pens per box = 14 pens.", "3 x 4 is 12, not 14"),
    ("$160 * 0.95 = $153", "160 x 0.95 is 152, not 153"),
    ("10 / 3 = 3.43", "10/3 is 3.3333333, not 3.43"),
    ("30% of $80 = $26", "30% x 80 is 24, not 26"),
    (r"\begin{align*} 2(3 + 4) &= 6 + 4 \\ &= 10 \end{align*}", "2 x (3 + 4) is 14, but 6 + 4 is 10"),
    (r"$\sqrt{12} = 3\sqrt{2}$", "sqrt(12) is 3.4641016, but 3 x sqrt(2) is 4.2426407"),
    (r"$3^{100} \equiv 2 \pmod 5$", "3^100 is 1 modulo 5, not 2"),
    (r"Hence $2^5 < 5^2$.", "2^5 is not less than 5^2"),
    (r"Expanding, $(x + 3)^2 = x^2 + 3x + 9$.", "(x + 3)^2 is not the same as x^2 + 3*x + 9"),
    (r"\[ A = 2(w + 4) + 2w = 4w + 4 \]", "2*(w + 4) + 2*w is not the same as 4*w + 4"),
    (r"$4x + 2 = 22 \implies x = 6$", "4*x + 2 = 22 gives x = 5, not 6"),
    (r"$2a + 6b = 8$. Dividing both sides by 2, $a + 3b = 8$.", "a + 3*b = 8 does not follow from 2*a + 6*b = 8"),
    (r"$-2x + 1 < 7 \implies x < -3$", "x < -3 does not follow from -2*x + 1 < 7"),
    ("The midpoint is $((1 + 5)/2, (2 + 8)/2) = (3, 4)$.", "(2 + 8)/2 is 5, not 4"),
    ("Total cost = 12 + 30.\nTotal cost = 44.", "12 + 30 is 42, not 44"),
    ("47 ÷ 5 = 9 with a remainder of 3.", "47/5 is 9 remainder 2, not 9 remainder 3"),
    ("The GCD of 24 and 36 is 6.", "gcd(24, 36) is 12, not 6"),
    ("Note that 51 is a prime number.", "51 is not a prime"),
]

NOT_REFUTED = [
    "We need to find the total.",
    r"We must solve $(x + 1)^2 = x^2 + 5$.",
    r"$(x + 1)(x + 2) = x^2 + 8$, so $3x = 6$.",
    r"$\frac{x}{2} = \frac{x + 1}{3} = \frac{x + 2}{4}$",
    r"$x + y = 5$ and $x - y = 1$",
    r"$x^2 = 9$, so $x = 3$ or $x = -3$.",
    r"$3n = 20$, so $n = 7$.",
    r"$2n < 9 \implies n \le 4$",
    r"\[ \frac{1}{4} \text{ inch} = 10 \text{ miles} \]",
    "2 * 5 * 7 = 2 * 5 = 10, and 10 * 7 = 70",
    r"$x + 1 < 6$ or $-x - 1 < 6$. Simplifying the first inequality, $x < 5$.",
    "Take it mod 7 <<1 mod 2>>\nso x = 1",
    "2 hours = 120 minutes",
    "1 hour + 30 minutes = 90 minutes",
    "3 * 40 cents = $1.20",
    "2 * 1.5 million = 3,000,000",
    "15/60 * 100 = 25%",
    "80 + 10% = 88",
    "3 pens + 2 books = $20",
    "3 + 4 = 7 * 2 = 14",
    "17 / 5 = 3 full boxes",
    "0.33 * 900 = 300",
    "Half of 10 + 4 = 9",
    "1/4 of the tank = 80 / 4 = 20 litres",
    "The 3rd + 4th = 12",
    "At 3:15 + 45 = 4:00",
    r"$\sin^{-1}(1/2) = 150^\circ$",
    r"$f^{-1}(2) = 3$, so $f^{-1}(2) + f^{-1}(5) = 7$.",
    r"$1 + 2 + \dots + 10 = 55$",
    r"Then $2 \cdot 3 + 1 = 8$, which is a contradiction.",
    r"If $2^3 > 3^2$ we are done.",
    r"In base 8, $7 + 5 = 14$.",
    r"Working modulo 12, $9 + 5 = 2$.",
    r"For $i = 1$ we start.",
]


@pytest.mark.parametrize("step", HOLDING)
def test_a_true_claim_passes(step):
    assert check_steps("", [step]) == [(1, None)]


@pytest.mark.parametrize(("step", "reason"), FAILING)
def test_a_false_claim_fails_with_its_reason(step, reason):
    assert check_steps("", [step]) == [(0, reason)]


@pytest.mark.parametrize("step", NOT_REFUTED)
def test_what_may_be_meant_otherwise_is_not_refuted(step):
    assert check_steps("", [step])[0].failure is None


def values(*steps, problem=""):
    return [check.value for check in check_steps(problem, steps)]


def test_solving_is_followed_across_steps():
    assert values("We have $5x - 4 = 26$.", "Adding 4 to both sides, $5x = 30$.", "So $x = 5$.") == [None, 1, 0]


def test_an_equation_may_come_from_several_earlier_ones():
    steps = ("We have $x + y = 10$.", "Also $x - y = 2$.", "Simplifying, $3x + y = 22$.")
    assert values(*steps) == [None, None, None]
    assert values(*steps[1:]) == [None, 0]


def test_values_are_carried_from_earlier_steps():
    assert values("So $a = 30$.", "His age is $a + 8 = 30 + 8 = 38$.") == [None, 1]
    checks = check_steps("", ["So $a = 30$.", "His age is $a + 8 = 26 + 8 = 34$."])
    assert checks[1] == (0, "with a = 30, a + 8 is 38, not 34")


def test_a_function_is_held_to_the_problems_formula():
    problem = "Let $f(x) = x^2 + 1$. Find $f(3)$."
    assert values("$f(3) = 10$", problem=problem) == [1]
    assert check_steps(problem, ["$f(3) = 7$"]) == [(0, "for f(3), 3^2 + 1 is 10, not 7")]


def test_an_operation_that_the_problem_defines_is_not_multiplication():
    assert values("$2 * 3 = 11$", problem="Define $a * b = a + 3b$.") == [None]


def test_a_conflict_marks_the_fewest_steps():
    assert values("So $r = 4$.", "Recall $r = 6$.") == [None, 0]
    checks = check_steps("", ["So $r = 4$.", "Recall $r = 6$.", "Thus $r = 6$."])
    assert [check.failure for check in checks] == ["r is 4 here, but 6 in another step", None, None]


def test_cases_and_units_do_not_conflict():
    assert values("It meets $y = 2$.", "It lies below the line $y = 9$.") == [None, None]
    assert values(r"So $t = 40^\circ$.", "Recall $t = 40$.") == [None, None]
    assert values("Try $r = 4$.", "Try $r = 6$.") == [None, None]
    assert values("$2r = 8$, so $r = 4$.", "Part b says $3r + 1 = 19$, so $r = 6$.") == [1, 1]
