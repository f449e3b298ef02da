"""`--task physics`: answers as quantities, and the checks of dimensions, conversions and balances."""

from hypothesis import given
from hypothesis import strategies as st

import pprmctl
from pprmctl.signals.checks.physics.laws import check_physics
from pprmctl.tasks.physics.answers import same_quantity
from tests.bench.physics import figures, halves
from tests.helpers import data_file, run

SAME = [
    *(("5.6 kW", answer) for answer in ("5600 W", r"5.6 \times 10^{3}\,\text{W}", "P = 5.6 kilowatts", "5.6e3 J/s")),
    ("0.837c", "2.51e8 m/s"),
    ("-0.0147 kJ", "−14.7 J"),
    ("20°C", "293.15 K"),
    ("0 °C", "32 °F"),
    (r"30^\circ", r"\frac{\pi}{6}\text{ rad}"),
    ("50 Hz", "314 rad/s"),
    ("9.8 m/s^2", r"a = 9.81\ \mathrm{m\,s^{-2}}"),
    (r"5\mu C", r"5\times10^{-6}\text{ C}"),
    ("1.2 m", "1.23 m"),
    ("5 J/(kg·K)", r"5 \frac{J}{kg K}"),
    (r"2\,\text{k}\Omega", "2,000 ohms"),
    ("1/2 m", "50 cm"),
    ("25%", "0.25"),
    ("5 N to the left", "5 N"),
]
DIFFERENT = [
    *(("5.6 kW", answer) for answer in ("5.6 W", "5.6 kJ", "5.6", "5.7 kW", "5600 kW")),
    ("-0.0147 kJ", "14.7 J"),
    ("20°C", "20 K"),
    ("50 Hz", "50 rad/s"),
    ("2 m", "2.3 m"),
    ("2 mm", "2 Mm"),
    ("3 m/s", "3 m/s^2"),
    ("5 N to the left", "5 N right"),
]


def test_answers_are_compared_as_quantities():
    assert [pair for pair in SAME if same_quantity(*pair) is not True] == []
    assert [pair for pair in DIFFERENT if same_quantity(*pair) is not False] == []


@given(st.floats(1e-3, 1e3), st.sampled_from([("km", "m", 1e3), ("h", "s", 3600), ("eV", "J", 1.602176634e-19)]))
def test_a_quantity_equals_itself_in_another_unit_and_nothing_a_twentieth_away(size, units):
    gold, (_, other, factor) = f"{size:.5g} {units[0]}", units
    assert same_quantity(gold, f"{size * factor:.5g} {other}") is True
    assert same_quantity(gold, f"{1.06 * size * factor:.5g} {other}") is False


def test_grade_finds_the_unit_and_takes_a_tolerance_options_and_formulas():
    options = "How fast?\n(A) 0.491 m/s\n(B) 0.493 m/s"
    cases = [
        ("p", "5.6 kW", r"So \boxed{5600} W.", True),
        ("p", "5.6 kW", "The answer is 5.62 kW.", True),
        ("Give it in kW.", "5.6 kW", r"\boxed{5.6}", True),
        ("Give it in W.", "5.6 kW", r"\boxed{5.6}", False),
        (options, "A", r"\boxed{A}", True),
        (options, "A", r"\boxed{49.1 \text{ cm/s}}", True),
        (options, "A", r"\boxed{0.493 m/s}", False),
        ("p", r"\frac{mv^2}{r}", r"\boxed{v^2 m / r}", True),
    ]
    records = [{"problem": problem, "answer": gold, "response": text} for problem, gold, text, _ in cases]
    found = run("grade", "--task", "physics", feed=records).records
    assert [each["correct"] for each in found] == [case[-1] for case in cases]
    assert (found[0]["final_answer"], found[0]["task"]) == ("5600 W", "physics")
    assert [each["correct"] for each in pprmctl.grade(found[:2], tolerance=0.001)] == [True, False]
    assert next(pprmctl.grade(found[:1], task="maths"))["correct"] is False


def test_equal_quantities_vote_together_and_tasks_may_be_mixed():
    texts = ("5600 W", "5.6 kW", "7 kW")
    votes = [{"problem": "p", "task": "physics", "answer": "5.6 kW", "response": rf"\boxed{{{t}}}"} for t in texts]
    other = {"problem": "q", "task": "code", "answer": "1/2", "response": "It is 0.5."}
    assert pprmctl.eval_bon([*votes, other])["results"][-1]["majority"] == 1


FAULTS = {
    "F = (2 kg)(3 m/s^2) = 6 J.": "has the dimensions kg m s^-2 on the left, and kg m^2 s^-2 on the right",
    "So 72 km/h = 25 m/s.": "72 km/h is 20 m/s, not 25 m/s",
    "A = 5 cm² = 0.05 m²": "is 0.0005",
    "T = 27°C = 310 K": "is 300.1 K",
    "The total is x = 5 m + 3 s.": "adds terms with the dimensions m and s",
    "With m = 2 kg, v = 3 m/s and E = 9 J, we have E = mv.": "E = mv has the dimensions",
    r"\[ K = \frac{1}{2} (2\,\text{kg}) (3\,\mathrm{m/s})^2 = 18\,\text{J} \]": "is 9 J, not 18 J",
    "By conservation of momentum, (2 kg)(3 m/s) + (1 kg)(0 m/s) = (3 kg)(2.5 m/s).": "is not (3 kg)(2.5 m/s)",
    "Momentum is conserved. The total momentum before is 12 kg·m/s. The total momentum after is 10 kg·m/s.": (
        "momentum is said to be conserved, but is 12 kg·m/s before and 10 kg·m/s after"
    ),
    "By conservation of energy, E_i = 50 J and E_f = 0.04 kJ.": "energy is said to be conserved",
}
SOUND = [
    *("F = ma = (2 kg)(3 m/s^2) = 6 N", "Converting, 72 km/h = 20 m/s.", "T = 27°C = 300 K", "ω = 50 Hz = 314 rad/s"),
    *("Q = (0.5 kg)(4186 J/kg·K)(10°C) = 20,930 J", "Q = 0.5 kg × 4.186 × 10 K = 20930 J", "20% of 50 J = 10 J"),
    *("f = 1/0.5 s = 2 Hz", "d = 1/2 m = 50 cm", "a = 2 g = 19.6 m/s^2", "W = (10 N)(2 m) cos(60°) = 10 J"),
    *("The weight of 5 kg = 49 N.", "With t = 2 s and x = 12 m, we have x = 3t^2.", "5 kW = 5 W would be wrong."),
    "By conservation of energy, E_i = 50 J and E_f = 40 J, and 10 J is lost as heat.",
]


def failures(text):
    return [verdict.reason for _, verdict in check_physics("", [text]) if not verdict.holds]


def test_the_checks_find_each_kind_of_fault_and_pass_what_is_sound():
    assert [text for text, reason in FAULTS.items() if reason not in "".join(failures(text)[:1])] == []
    assert {text: failures(text) for text in SOUND if failures(text)} == {}


@given(
    st.lists(st.sampled_from([*"=()/^-√π.", " kg", " m", "°C", "2", "0", "1e999", "10^", "9" * 40, " sin", r"\frac{"]))
)
def test_no_text_makes_a_check_or_a_comparison_raise(pieces):
    text = "".join(pieces)
    assert all(failures(text)) and same_quantity(text, "2 m") in (True, False, None)


def test_verify_checks_physics_only_for_that_task():
    record = {"problem": "p", "steps": ["The mass is 2 kg.", "F = (2 kg)(3 m/s^2) = 6 J."]}
    [checked] = run("verify", "--task", "physics", feed=[record]).records
    assert checked["step_checks"] == [None, 0] and 0 not in next(pprmctl.verify([record]))["step_checks"]


def test_on_unseen_problems_the_checks_find_more_errors_and_leave_97_percent_of_sound_solutions():
    data_file("train/mr-ben-physics.jsonl.gz")
    held_out = [{**record, "subset": "all"} for record in halves()[1]]
    maths, physics = (figures(held_out, task)["subsets"]["all"] for task in ("maths", "physics"))
    assert physics["error_accuracy"] > maths["error_accuracy"] and physics["correct_accuracy"] >= 0.97


def test_a_subclass_may_build_on_the_rules_of_physics():
    class Grading(pprmctl.Physics):
        def grade(self, solution):
            return super().grade(solution)

    class Comparing(pprmctl.Physics):
        def same_answer(self, first, second):
            return super().same_answer(first, second)

    solution = {"problem": "p", "answer": "5.6 kW", "steps": [r"\boxed{5,600 W}"]}
    assert [next(pprmctl.grade([solution], task=task))["correct"] for task in (Grading, Comparing)] == [True, True]
