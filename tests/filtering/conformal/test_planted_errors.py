"""Does the graph keep more sound steps than the chain? Public labels stop at the first error, so we plant errors.

Each public solution with a gold graph gets, half the time, one wrong step; its gold descendants are unsound too, and
all other steps are sound. A step's score is drawn from a public reward model's scores for first errors, or for sound
steps. `pytest -s` prints the table.
"""

import random

import pytest

from pprmctl.evaluation.coverage import evaluate_coverage
from pprmctl.filtering.conformal.calibration_set import CalibrationSet
from pprmctl.filtering.graph.edge_weights import GraphBuilder, read_weights
from pprmctl.filtering.graph.parents import ancestors
from pprmctl.filtering.settings import RiskSettings
from pprmctl.records.signals import Signal
from tests.support.helpers import data_file, read_jsonl

COPIES = 10


def planted(solutions, scored):
    sound = [value for row in scored for value in row["step_scores"][: None if row["label"] < 0 else row["label"]]]
    wrong = [row["step_scores"][row["label"]] for row in scored if row["label"] >= 0]
    generator = random.Random(0)
    for solution in solutions:
        above = ancestors(solution["gold_parents"])
        for copy in range(COPIES):
            error = generator.randrange(len(above)) if generator.random() < 0.5 else None
            yield solution | {
                "id": f"{solution['id']}/{copy}",
                "problem_id": solution["id"],
                "step_labels": [int(error not in {step, *own}) for step, own in enumerate(above)],
                "step_scores": [generator.choice(wrong if step == error else sound) for step in range(len(above))],
            }


@pytest.mark.parametrize("model", ["qwen", "skywork"])
def test_the_graph_keeps_more_than_the_chain_where_every_steps_truth_is_known(model):
    solutions = [row for name in ("gsm8k", "math") for row in read_jsonl(data_file(f"graphs/{name}.jsonl"))]
    built = map(GraphBuilder(read_weights()).add_parents, solutions)
    records = list(planted(built, read_jsonl(data_file(f"prm-scores/{model}-prm-7b.jsonl"))))
    gold = [{**record, "parents": record["gold_parents"]} for record in records]
    settings = [RiskSettings("chain"), RiskSettings(), RiskSettings(beta=0.7), RiskSettings("cascade")]
    for name, own in (("built", records), ("gold", gold)):
        results = evaluate_coverage(CalibrationSet(own, Signal("step_scores")), [0.1], settings)["results"]
        for row in results:
            print(model, name, row["method"], row["beta"], f"{row['coverage']:.3f} / {row['retention']:.3f}")
            assert row["coverage"] > 0.89
        assert name == "built" or results[1]["retention_gain"] > 0
