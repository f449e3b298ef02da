"""A rater without a language model, which shows how much of an F1 comes from guessing where errors usually are."""

import math

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold, cross_val_predict

from pprmctl.training.reward.validation import best_threshold


def up_to_first_error(solution):
    """Later steps change no prediction of a model that reads from left to right, and would take a third of the time."""
    kept = {field: solution[field] for field in ("id", "problem", "label")}
    return kept | {"steps": solution["steps"][: solution["label"] + 1 or None]}


def _positions_and_digits(solution):
    steps = (step.partition(": ")[2] if step.startswith("Step ") else step for step in solution["steps"])
    return [[math.log1p(index), math.log1p(sum(map(str.isdigit, step)))] for index, step in enumerate(steps)]


def baseline_scores(training, solutions):
    """A logistic regression on each step's position and digit count, with a threshold chosen as `train-rm` does."""
    training = list(map(up_to_first_error, training))
    rows = [row for solution in training for row in _positions_and_digits(solution)]
    sound = [index != each["label"] for each in training for index in range(len(each["steps"]))]
    problems = [each["problem"] for each in training for _ in each["steps"]]
    folds = {"groups": problems, "cv": GroupKFold(10), "method": "decision_function"}
    ends = np.cumsum([len(each["steps"]) for each in training])
    held_out = np.split(cross_val_predict(LogisticRegression(), rows, sound, **folds), ends[:-1])
    windows = [
        (-math.inf, min(own)) if each["label"] < 0 else (own[-1], min(own[:-1], default=math.inf))
        for each, own in zip(training, held_out, strict=True)
    ]
    threshold, model = 1 / (1 + math.exp(-best_threshold(windows)[0])), LogisticRegression().fit(rows, sound)
    scores = (model.predict_proba(_positions_and_digits(solution))[:, 1].tolist() for solution in solutions)
    return [
        {**solution, "step_scores": own, "step_scores_threshold": threshold}
        for solution, own in zip(solutions, scores, strict=True)
    ]
