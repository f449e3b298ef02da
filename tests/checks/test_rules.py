"""What `verify` confirms, refutes and leaves alone."""

import pytest

from pprmctl.checks.step_checks import check_steps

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
    r"$(1, 2, 3) \cdot (4, 5, 6) = 32$",
    r"$(1, 0, 0) \times (0, 1, 0) = (0, 0, 1)$",
    r"$2\begin{pmatrix} 1 \\ 2 \end{pmatrix} - \begin{pmatrix} 0 \\ 1 \end{pmatrix} = (2, 3)$",
    r"$\sum_{i=1}^{4} i^2 = 30$",
    r"$\max(3, 8) - \min(3, 8) = 5$",
    "4 - --3 = 1",
    "$(x^2)^3 = x^6$",
    "$x + x = 2x$",
    "The inverse of 3 modulo 7 is 5.",
    r"$4x + 1 \equiv 2 \pmod 7 \implies x \equiv 2 \pmod 7$",
    r"We have \[ 2(x + 3) - x \] Simplifying, we get \[ x + 6 \]",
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
    ("C = (4 - 9 + 2) = (-3 + 2) = -1", "4 - 9 + 2 is -3, but -3 + 2 is -1"),
    ("T = (3 * -2 - 1) = (-7 - 1) = -8", "3 x (-2) - 1 is -7, but -7 - 1 is -8"),
    ("5 + 6 + 2 = 13 + 2 = 15", "5 + 6 + 2 is 13, but 13 + 2 is 15"),
    ("A = (2 * 3 * 4) = (2 * 3) = 6", "2 x 3 x 4 is 24, but 2 x 3 is 6"),
    ("A = (5 - 8) = (-3) = 3", "-3 is not 3"),
    (r"\[ k = \frac{90}{20} = 4 \]", "90/20 is 4.5, not 4"),
    (r"$3 \cdot 20^\circ + 4^\circ = 70^\circ$", "3 x 20° + 4° is 64, not 70°"),
    (r"Try 4: $4^2 + 7 = 25$, so it is not a solution.", "4^2 + 7 is 23, not 25"),
    (r"At 2 it is $8 - 6 - 2 \neq 0$.", "8 - 6 - 2 does equal 0"),
    (r"$(5, 1) - (2, -3) = (3, -2)$", "1 - (-3) is 4, not -2"),
    (r"We get $6 \cdot 7 + 3 = 45$, which is not a multiple of 9.", "45 is a multiple of 9"),
    ("Both 36 and 58 are divisible by 4.", "58 is not divisible by 4"),
    ("Since 51 and 85 are coprime, we stop.", "gcd(51, 85) is 17"),
    (r"Clearly, $7 \mid 100$.", "7 does not divide 100"),
    (r"The prime factorization of 360 is $2^2 \times 3^2 \times 5$.", "the factors multiply to 180, not 360"),
    ("The primes less than 12 are 2, 3, 5, 7, 9 and 11.", "9 is not prime"),
    ("So 50 leaves a remainder of 3 when divided by 8.", "50/8 leaves 2, not 3"),
    ("There are 5 choices (1, 3, 7, 9).", "4 are listed, not 5"),
    (r"$3x \equiv 4 \pmod 7 \implies x \equiv 5 \pmod 7$", "x ≡ 5 does not follow from 3*x ≡ 4 modulo 7"),
    (r"We have \[ 2(x + 3) - x \] Simplifying, we get \[ x + 5 \]", "2*(x + 3) - x is not the same as x + 5"),
    (r"By the identity $\cos 2t = 1 - \sin^2 t$, we go on.", "cos(2*t) is not the same as 1 - sin(t)^2"),
    (
        r"\[ x^2 - 4x + 4 + y^2 = 9, \] \[ x^2 + y^2 - 4x + 4 = 0 \]",
        "x^2 + y^2 - 4*x + 4 = 0 does not follow from x^2 - 4*x + 4 + y^2 = 9",
    ),
    (
        r"We have $x^2 - 5x + 6 = 0$. Factoring, $(x - 2)(x - 4) = 0$.",
        "(x - 2)*(x - 4) = 0 is not the same equation as x^2 - 5*x + 6 = 0",
    ),
    (r"We have $x^2 - 5x + 6 = 0$. The roots are $x = 2$ and $x = 4$.", "x = 4 does not solve x^2 - 5*x + 6 = 0"),
    (
        r"We have $2x + y = 7$ and $y = x + 1$. Substituting this into the first, we get $3x + 2 = 7$.",
        "3*x + 2 = 7 does not follow from putting y = x + 1 into 2*x + y = 7",
    ),
    (
        r"We have $2x + y = 7$ and $x - y = 2$. Adding the equations, we get $3x = 5$.",
        "3*x = 5 does not follow from adding 2*x + y = 7 and x - y = 2",
    ),
    (
        r"We have $2x + y = 7$ and $x - y = 2$. Solving this system, we get $x = 2$ and $y = 3$.",
        "x - y = 2 does not hold at x = 2 and y = 3",
    ),
    (r"For $n = 3$, $n^2 + n = 15$.", "with n = 3, n^2 + n is 12, not 15"),
    (
        r"Now $2(x + 1)^2 > x + 9$. Expanding, $2x^2 + 2x + 2 > x + 9$.",
        "2*(x + 1)^2 is not the same as 2*x^2 + 2*x + 2",
    ),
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
    "5 + 5 = 10 + 5 = 15",
    "2 + 3 + 4 = 9 * 2 = 18",
    r"$17 \div 5 = 3$ is the quotient.",
    r"Is $5^2 + 6^2 = 8^2$?",
    "Its value is\n- 2^3 + 9 = 1",
    r"Then $5 \mid 12$, a contradiction.",
    "We check whether 91 is prime.",
    "There are 10 choices: 0, 1, 2, ..., 9.",
    "Then $f(4) = 3$ (even).",
    r"We have \[ \frac{x + 1}{x^2 + 2x} \] Factoring the denominator gives \[ x(x + 2) \]",
    # Two roots, or a plus-minus.
    r"\[ x = \frac{5 + 1}{2} \] \[ x = \frac{5 - 1}{2} \]",
    r"\[ y = -2, \quad y = 1 + \sqrt{3}, \quad y = 1 - \sqrt{3} \]",
    r"This gives two roots: \[ y = \frac{-3 + 7}{4} \] \[ y = -\frac{5}{2} \]",
    r"\[ x = \frac{4 \pm 2}{2} = 2 + 1 = 2 - 1 \]",
    r"\[ x^2 = 4 \] \[ x = \sqrt{4} \] \[ x = -2 \]",
    r"\[ x = \pm 2 \pm 1 = 1 \]",
    r"\[ x = \frac{2k \pm 2}{-2} = -k \pm 1 \]",
    # An inequality that is only tested.
    r"Checking: $2 + 3 > 6$, so these sides form no triangle.",
    r"This gives $9 \le 7$, which rules the case out.",
    r"Hence $4 \cdot 4 \le 15$; so $n = 4$ is excluded.",
    r"Since $7 \cdot 2 \le 13$ is violated, we stop.",
    r"- $1 + 2 > 5$ ✗",
]


@pytest.mark.parametrize("step", HOLDING)
def test_a_true_claim_passes(step):
    assert check_steps("", [step]) == [(1, None, False)]


@pytest.mark.parametrize(("step", "reason"), FAILING)
def test_a_false_claim_fails_with_its_reason(step, reason):
    assert check_steps("", [step]) == [(0, reason, False)]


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
    assert checks[1] == (0, "with a = 30, a + 8 is 38, not 34", False)


def test_a_function_is_held_to_the_problems_formula():
    problem = "Let $f(x) = x^2 + 1$. Find $f(3)$."
    assert values("$f(3) = 10$", problem=problem) == [1]
    assert check_steps(problem, ["$f(3) = 7$"]) == [(0, "for f(3), 3^2 + 1 is 10, not 7", False)]


def test_an_operation_that_the_problem_defines_is_not_multiplication():
    assert values("$2 * 3 = 11$", problem="Define $a * b = a + 3b$.") == [None]


@pytest.mark.parametrize(
    "steps",
    [
        ("Here $a$ is odd, so $k = 3$.", "Here $a$ is even, so $k = 4$."),
        ("In the acute triangle, $h = 12 - 5$.", "In the obtuse triangle, we get $h = 17$."),
        ("Odd $n$ gives $S = 3 + 4$.", "Even $n$ gives $S = 12$."),
        ("The top has $y = 7$.", "The foot has $y = 0$.", "It has $y = 0$ throughout."),
        ("Thus $5^2 < 24$.", "So we drop this candidate."),
    ],
)
def test_a_later_step_may_open_another_case(steps):
    assert 0 not in values(*steps)


@pytest.mark.parametrize(
    ("problem", "step"),
    [
        ("Let $x^2 = x + 1$.", "$S = x^3 + x = x^2 + 2x$"),
        ("Let $e^x + x = 2$.", "$T = e^{2x} + x = (2 - x)^2 + x$"),
        ("Let $ab = 100$.", r"\[ a + 2\sqrt{ab} + b = 64 \implies a + 2\sqrt{100} + b = 64 \]"),
        ("Let $r$ be a root of $x^3 - x - 1$.", "$T = r^4 + r = r^2 + 2r$"),
        ("The numbers $a, b, c$ have product 1.", r"$T = \frac1a + \frac1b + \frac1c = ab + bc + ca$"),
        ("Take a triangle.", r"$T = \tan A + \tan B + \tan C = \tan A \tan B \tan C$"),
        ("", "Since $a$ is 0 or 1, we have $T = a^2 + ab = a + ab$."),
    ],
)
def test_a_rewrite_may_use_a_relation_given_earlier(problem, step):
    assert values(step, problem=problem) != [0]


def test_a_slip_fails_although_a_relation_is_given():
    assert values("$T = (r + 1)^2 = r^2 + r + 1$", problem="Let $r$ be a root of $x^3 - x - 1$.") == [0]


def test_a_standard_inequality_is_tested_within_the_constraints():
    step = r"By AM-GM, $a^2 + b^2 \ge a + b$."
    [check] = check_steps("", [step])
    assert check.failure.startswith("a^2 + b^2 ≥ a + b is false at a = ")
    for problem in ("Let $ab = 1$.", r"Let $a \ge b \ge 1$.", "Two numbers have sum 2."):
        assert values(step, problem=problem) == [None]
    assert values(r"By AM-GM, $a + b \ge 2\sqrt{ab}$.") == [None]


def test_a_wrong_copy_of_the_problems_equation_fails():
    [check] = check_steps("Solve $x^2 + 3x - 10 = 0$.", ["The given equation is $x^2 + 3x + 10 = 0$."])
    assert check.failure == "x^2 + 3*x + 10 = 0 does not follow from the problem's x^2 + 3*x - 10 = 0"


def test_a_variable_may_take_another_value():
    assert values("It meets $y = 2$.", "It lies below the line $y = 9$.") == [None, None]
    assert values(r"So $t = 40^\circ$.", "Recall $t = 40$.") == [None, None]
    assert values("Try $r = 4$.", "Try $r = 6$.") == [None, None]
    assert values("$2r = 8$, so $r = 4$.", "Part b says $3r + 1 = 19$, so $r = 6$.") == [1, 1]
