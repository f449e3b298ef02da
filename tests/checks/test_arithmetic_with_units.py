"""`verify --task physics`: conversions, and arithmetic with units."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

import pprmctl
from pprmctl.checks.physics import check_physics
from tests.support.helpers import data_file, run

FAULTS = {
    "So 72 km/h = 25 m/s.": "72 km/h is 20 m/s, not 25 m/s",
    "A = 5 cm² = 0.05 m²": "is 0.0005",
    "T = 27°C = 310 K": "is 300.1 K",
    r"\[ K = \frac{1}{2} (2\,\text{kg}) (3\,\mathrm{m/s})^2 = 18\,\text{J} \]": "is 9 J, not 18 J",
    "By conservation of momentum, (2 kg)(3 m/s) + (1 kg)(0 m/s) = (3 kg)(2.5 m/s).": "is not (3 kg)(2.5 m/s)",
}
SOUND = [
    *("F = ma = (2 kg)(3 m/s^2) = 6 N", "Converting, 72 km/h = 20 m/s.", "T = 27°C = 300 K", "ω = 50 Hz = 314 rad/s"),
    *("Q = (0.5 kg)(4186 J/kg·K)(10°C) = 20,930 J", "Q = 0.5 kg × 4.186 × 10 K = 20930 J", "20% of 50 J = 10 J"),
    *("f = 1/0.5 s = 2 Hz", "d = 1/2 m = 50 cm", "a = 2 g = 19.6 m/s^2", "W = (10 N)(2 m) cos(60°) = 10 J"),
    *("The weight of 5 kg = 49 N.", "With t = 2 s and x = 12 m, we have x = 3t^2.", "5 kW = 5 W would be wrong."),
]


def failures(text):
    return [verdict.reason for _, verdict in check_physics([text]) if not verdict.holds]


@pytest.mark.parametrize(("text", "reason"), FAULTS.items())
def test_a_fault_fails_with_its_reason(text, reason):
    assert reason in failures(text)[0]


@pytest.mark.parametrize("text", SOUND)
def test_what_is_sound_does_not_fail(text):
    assert failures(text) == []


def test_equal_numbers_do_not_pass_in_unlike_dimensions():
    assert list(check_physics(["F = (2 kg)(3 m/s^2) = 6 J."])) == []


@given(
    st.lists(st.sampled_from([*"=()/^-√π.", " kg", " m", "°C", "2", "0", "1e999", "10^", "9" * 40, " sin", r"\frac{"]))
)
def test_no_text_makes_a_check_raise(pieces):
    assert all(failures("".join(pieces)))


def test_verify_checks_physics_only_for_that_task():
    record = {"problem": "p", "steps": ["The mass is 2 kg.", "So 72 km/h = 25 m/s."]}
    [checked] = run("verify", "--task", "physics", feed=[record]).records
    assert checked["step_checks"] == [None, 0] and 0 not in next(pprmctl.verify([record]))["step_checks"]


def test_the_checks_find_more_labelled_errors_and_leave_97_percent_of_sound_solutions():
    records = [
        {**record, "subset": "all"} for record in pprmctl.read_records(data_file("train/mr-ben-physics.jsonl.gz"))
    ]
    checked = (pprmctl.verify(records, task=task, peers=0, workers=1) for task in ("maths", "physics"))
    maths, physics = (pprmctl.eval_processbench(each, signal="step_checks")["subsets"]["all"] for each in checked)
    assert physics["error_accuracy"] > maths["error_accuracy"] and physics["correct_accuracy"] >= 0.97
