"""Stored weights multiply features of a solution's text, so each feature must keep its values.

The solutions spell numbers and symbols in awkward ways. The expected values are those that commit 2c50dd3 computed.
"""

import math

import pytest

import pprmctl
from tests.support.helpers import read_jsonl
from tests.support.stored_inputs import SAMPLES

FEATURES = SAMPLES / "features"
SOLUTIONS = read_jsonl(FEATURES / "solutions.jsonl")
MARGIN = 1e-6


@pytest.mark.parametrize(
    "stored", read_jsonl(FEATURES / "graph-signals.jsonl"), ids="{0[format_version]}-{0[signal]}".format
)
def test_a_signal_of_graph_weights_keeps_its_values(stored):
    """With one weight of 1, a threshold just under a value draws its edge, and one just over it does not."""
    weights = {"format": "pprmctl graph weights", "format_version": stored["format_version"], "similarity": "lexical"}
    weights["weights"] = {stored["signal"]: 1.0}
    for solution, rows in zip(SOLUTIONS, stored["values"], strict=True):
        for threshold in {value + offset for row in rows for value in row for offset in (-MARGIN, MARGIN)}:
            builder = pprmctl.GraphBuilder(pprmctl.read_weights({**weights, "threshold": threshold}))
            expected = [[earlier for earlier, value in enumerate(row) if value > threshold] for row in rows]
            assert builder.add_parents(solution)["parents"] == expected


@pytest.mark.parametrize("stored", read_jsonl(FEATURES / "text-features.jsonl"), ids="{0[feature]}".format)
def test_a_text_feature_of_combination_weights_keeps_its_values(stored):
    """With one weight of 1, a step's log-odds are the feature."""
    weights = {"format": "pprmctl combination weights", "format_version": 1, "text": {stored["feature"]: 1}, "bias": 0}
    weights["signals"] = [{"field": "step_scores", "weight": 0, "missing": 0}]
    scored = [{**solution, "step_scores": [1] * len(solution["steps"])} for solution in SOLUTIONS]
    for record, expected in zip(pprmctl.combine(scored, weights=weights), stored["values"], strict=True):
        log_odds = [math.log(value / (1 - value)) for value in record["step_combined"]]
        assert log_odds == pytest.approx(expected, abs=MARGIN)


def test_a_probe_finds_the_same_numbers_and_operators():
    """Its tokenizer knows every character of the solutions, and its head has a weight for every role."""
    scored = pprmctl.score(SOLUTIONS, model=FEATURES / "probe", device="cpu")
    for record, expected in zip(scored, read_jsonl(FEATURES / "probe-rewards.jsonl"), strict=True):
        assert record["step_rewards"] == pytest.approx(expected["step_rewards"], abs=1e-4)
