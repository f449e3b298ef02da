"""The losses, the schedule, the calibration and the threshold, against values worked by hand."""

import math

import numpy as np
import pytest
import torch

from pprmctl.training.reward.gradient_training import rate_factor
from pprmctl.training.reward.losses import bradley_terry, cross_entropy
from pprmctl.training.reward.validation import area_under_curve, best_threshold, fit_calibration


def test_losses_by_hand():
    # ln(1 + e^-3) = 0.048587, and 0.01 x (2 - 1)^2 on top.
    assert bradley_terry(torch.tensor(2.0), torch.tensor(-1.0), 0.01).item() == pytest.approx(0.058587, abs=1e-6)
    assert bradley_terry(torch.tensor(-500.0), torch.tensor(500.0), 0).item() == 1000
    # sigmoid(ln 3) = 0.75: -ln 0.75, -ln 0.25, and 0.2 of the one with 0.8 of the other.
    losses = cross_entropy(torch.full((3,), math.log(3)), torch.tensor([1, 0, 0.2]))
    assert losses.tolist() == pytest.approx([0.287682, 1.386294, 1.166572], abs=1e-6)


def test_the_schedule_by_hand():
    assert [rate_factor(step, 6, 0.3) for step in range(6)] == pytest.approx(
        [0.5, 1, 1, 0.853553, 0.5, 0.146447], abs=1e-6
    )
    assert rate_factor(0, 1, 0.05) == 1


def test_calibration_recovers_a_known_curve_and_never_reverses_the_ranking():
    generator = np.random.default_rng(0)
    rewards = generator.normal(5, 2, 50_000)
    good = generator.random(len(rewards)) < 1 / (1 + np.exp(-(0.7 * rewards - 3)))
    fitted = fit_calibration(rewards, good)
    assert (fitted.scale, fitted.shift) == pytest.approx((0.7, -3), rel=0.04)
    assert fit_calibration(-rewards, good).scale > 0
    # Two separable points meet Platt's targets of 1/3 and 2/3.
    assert fit_calibration(np.array([-1.0, 1.0]), np.array([False, True])).probability(1) == pytest.approx(2 / 3)
    assert fit_calibration(np.zeros(2), np.array([False, True])).probability(0) == pytest.approx(0.5)
    assert fit_calibration(rewards, np.ones(len(rewards), bool)) is None


def test_auc_by_hand():
    assert area_under_curve(np.array([3.0, 1, 1, 2]), np.array([True, True, False, False])) == (1 + 1 + 0.5 + 0) / 4
    assert np.isnan(area_under_curve(np.array([np.nan, 1]), np.array([True, False])))


def test_the_threshold_has_the_best_f1_and_is_not_drawn_to_a_lucky_spike():
    errors, sound = [(-6.0, 9.0), (-5.0, 9.0), (-4.0, -9.0)], [(-math.inf, -1.0), (-math.inf, 0.0)]
    threshold, f1 = best_threshold(errors + sound)
    assert -4 < threshold < -2 and f1 == pytest.approx(0.8)
    assert -4 < best_threshold([*errors, (-1.002, -1.001), *sound])[0] < -2
    assert best_threshold(errors) is best_threshold(sound) is best_threshold([(1.0, 2.0), (-math.inf, 0.0)]) is None
