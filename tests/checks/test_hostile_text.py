"""No text may hang `verify`, exhaust its memory or raise."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pprmctl.checks.step_checks import LONGEST_SOLUTION, check_steps
from pprmctl.records.counts import Count, counting
from tests.support.fuzzing import FRAGMENTS, check

QUICK = settings(max_examples=100, deadline=None, derandomize=True, database=None)

HOSTILE = {
    "tower": "$9^{9^{9^{9^{9}}}} = 1$",
    "tower in a congruence": r"$2^{3^{4^{5^{6}}}} \equiv 1 \pmod{7}$",
    "irrational tower": r"$\pi^{\pi^{\pi^{\pi^{\pi}}}} = 1$",
    "factorials": "((99!)!)! = 1",
    "binomial": r"$\binom{10^9}{500000000} = 1$",
    "nested sums": r"$\sum_{k=1}^{999999} \sum_{j=1}^{999999} \prod_{m=1}^{999999} m = 1$",
    "polynomial": "Expanding, $" + "(a+b+c+d+u+v)^{12}" * 9 + " = (a+b+c+d+u+v)^{99999}$",
    "brackets": "(" * 3000 + "1" + ")" * 3000 + " = 2",
    "fractions": "$" + r"\frac{1}{" * 140 + "2" + "}" * 140 + " = 3$",
    "divisions": "1" + "/2" * 140 + " = 3",
    "signs": "-" * 7000 + "1 = 2",
    "digits": "9" * 7000 + " + 1 = 2",
    "open delimiters": r"\[ = " * 1500,
    "dollars": "$1 = " * 1500,
    "spaces": "The gcd of 1" + " " * 7000 + "=",
    "spaces in prose": "Since 12" + " " * 3500 + "is divisible by 5" + " " * 3500 + "+ 1 has a remainder",
    "lists": "The divisors of 999999937 are 1, " + "1, " * 2000,
    "vectors": "$" + r"\begin{pmatrix}" * 400 + "1" + r"\end{pmatrix} = 2$",
    "congruences": r"$x^{12} \equiv 1 \pmod{1999} \implies " * 40 + "1$",
    "brackets alone": "(" * 290 + "1 + 2" + ")" * 290,
    "a sum that is too long for one piece": "1 + " * 20_000 + "1 = 20001",
}


@pytest.mark.parametrize("name", HOSTILE)
def test_hostile_text_is_not_refuted(name):
    assert check_steps(HOSTILE[name], [HOSTILE[name]])[0].value != 0
    check(HOSTILE[name])


def test_steps_past_the_length_limit_are_checked_on_their_own():
    step, within = "We add them, and 1 + 1 = 2 comes out of it.".ljust(99), LONGEST_SOLUTION // 100
    with counting() as counts:
        assert [check.value for check in check_steps("", [step] * (within + 50))] == [1] * (within + 50)
    assert +counts == {Count.STEPS_PAST_LIMIT: 50}


def test_steps_that_use_up_the_work_limit_hide_no_later_error():
    with counting() as counts:
        found = check_steps("", [*[r"$\sum_{k=1}^{2000} k = 2001000$"] * 200, "7 * 8 = 54"])
    assert (found[0].value, found[-1].value) == (1, 0) and counts[Count.STEPS_PAST_LIMIT]


def test_text_is_never_executed(tmp_path):
    check_steps("", [f"<<__import__('pathlib').Path('{tmp_path}/made').touch()=1>>"])
    assert not list(tmp_path.iterdir())


@QUICK
@given(st.lists(st.sampled_from(FRAGMENTS) | st.text(max_size=2), max_size=60))
def test_any_text_gives_a_valid_result(fragments):
    check("".join(fragments))


FORMS = (
    *(
        "A + B",
        "A - B",
        r"A \cdot B",
        r"\frac{A}{B}",
        "(A)^{B}",
        r"\sqrt{A}",
        r"\sqrt[B]{A}",
        "(A)!",
        "|A|",
        r"A \pm B",
    ),
    *(r"\binom{A}{B}", r"\log_{B}(A)", r"\tan(A)", r"\arcsin(A)", r"\lfloor A \rfloor", r"(A \bmod B)", r"\gcd(A, B)"),
    *(r"(\sum_{k=1}^{B} A)", "(A, B)", r"(A)\%", r"(A)^\circ", r"\exp(A)", "-(A)"),
)
EXPRESSIONS = st.recursive(
    st.sampled_from(["0", "1", "2", "0.33", "x", "x", "y", "i", r"\pi", "10^{140}", "10^{-170}", "9" * 190, "x^{11}"]),
    lambda inner: st.builds(
        lambda form, a, b: form.replace("A", a).replace("B", b), st.sampled_from(FORMS), inner, inner
    ),
    max_leaves=4,
)
RELATIONS = st.sampled_from(["=", "=", "=", r"\approx", "<", r"\equiv"])


@QUICK
@given(st.lists(st.tuples(EXPRESSIONS, RELATIONS, EXPRESSIONS), min_size=1, max_size=3))
def test_any_formula_gives_a_valid_result(statements):
    check("\0" + "\0".join(f"Simplifying, ${' '.join(statement)}$." for statement in statements))


def _joined(pair):
    (left, first), operator, (right, second) = pair
    value = {"+": first + second, "-": first - second, r"\cdot": first * second}[operator]
    return f"({left} {operator} {right})", value


SUMS = st.recursive(
    st.integers(0, 999).map(lambda value: (str(value), value)),
    lambda inner: st.tuples(inner, st.sampled_from(["+", "-", r"\cdot"]), inner).map(_joined),
    max_leaves=8,
)


@QUICK
@given(SUMS, st.integers(-3, 3))
def test_whole_number_arithmetic_agrees_with_python(expression, slip):
    text, value = expression
    assert check_steps("", [rf"\({text} + 1 = {value + 1 + slip}\)"])[0].value == (slip == 0)


@QUICK
@given(*[st.integers(1, 30)] * 3)
def test_a_quadratic_is_held_to_its_roots(first, second, claimed):
    step = rf"\(x^2 - {first + second}x + {first * second} = 0 \implies x = {claimed}\)"
    assert check_steps("", [step])[0].value == (claimed in (first, second))
