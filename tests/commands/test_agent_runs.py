"""The commands on agents' runs."""

import pytest

import pprmctl
from pprmctl.files.overlap import problem_digest
from pprmctl.models.reward.packing.encoding import InputFormat, StepEncoder
from pprmctl.records.fields import Row
from pprmctl.training.reward.dataset import Dataset
from pprmctl.training.reward.examples import ExampleMaker
from tests.support.agent_runs import CLOSING, FOUND, MESSAGES, RUN, STEPS, SURE, calling, said, with_observation
from tests.support.helpers import CPU, run

RASH = RUN | {"steps": [STEPS[0], CLOSING], "observations": [FOUND, "I never agreed."], "label": 1}


@pytest.mark.parametrize(
    ("closing", "fields", "correct"),
    [
        (said("assistant", r"It is \boxed{12}."), {"answer": "12"}, True),
        (said("assistant", "It is 13."), {"answer": "12"}, False),
        (calling("It is 12.", ("b", "find", {"order": 12})), {"answer": "12"}, False),
        (said("assistant", "The answer is Lima."), {"answer": "Quito"}, False),
        (said("assistant", "Quito, founded in 1534, is the one."), {"answer": "Quito"}, None),
        (said("assistant", r"It is \boxed{12}."), {"answer": "12", "success": False}, False),
        (said("assistant", "Done."), {"success": True}, True),
    ],
)
def test_a_run_keeps_its_own_outcome_or_is_graded_by_its_closing_message(closing, fields, correct):
    [graded] = pprmctl.grade([{"messages": [*MESSAGES[:-1], closing], **fields}])
    assert graded["correct"] is next(pprmctl.grade([graded]))["correct"] is correct


def test_a_user_s_agent_task_grades_by_its_own_rule():
    class Consenting(pprmctl.Agent):
        gold_field = None

        def grade(self, solution):
            return SURE in solution["observations"]

    assert [each["correct"] for each in pprmctl.grade([RUN, RASH], task=Consenting)] == [True, False]


def test_the_run_s_success_is_the_grade_of_label():
    runs = [{"messages": MESSAGES, "success": success, "step_scores": [0.9, 0.6, 0.9]} for success in (True, False)]
    assert [each["first_error"] for each in pprmctl.label(runs)] == [-1, 1]


def test_a_pair_has_what_came_back_before_its_last_steps_and_nothing_later():
    [pair] = pprmctl.select_pairs([RUN | {"label": -1, "messages": MESSAGES}, RASH | {"messages": MESSAGES}])
    assert (pair["chosen"], pair["rejected"]) == (STEPS[:2], RASH["steps"])
    assert pair["chosen_observations"] == pair["rejected_observations"] == [FOUND, None]
    assert pair.keys().isdisjoint({"observations", "messages"}) and f"> {FOUND}" in pprmctl.show([pair])


def test_equal_steps_after_different_observations_are_different_states():
    refused = with_observation(RUN, 1, "No.") | {"label": 2}
    [pair] = pprmctl.select_pairs([RUN | {"label": -1}, refused])
    assert pair["chosen"] == pair["rejected"] == STEPS
    assert (pair["chosen_observations"][1], pair["rejected_observations"][1]) == (SURE, "No.")


@pytest.mark.parametrize("loss", ["hard", "bt", "outcome"])
def test_only_steps_are_training_examples(smol_tokenizer, loss):
    tokenizer = smol_tokenizer
    runs = [RUN | {"label": -1, "correct": True, "id": 0}, RASH | {"correct": False, "id": 1}]
    made = ExampleMaker(loss, None, None).make(runs, StepEncoder(tokenizer, InputFormat("", "", "\n"), 999))
    texts = [tokenizer.decode(ids).strip() for ids in made.tree.tokens]
    assert {texts[node] for node in made.rated_nodes} <= set(STEPS) and made.examples
    assert all(FOUND in texts[made.tree.paths[example.nodes[0]][2]] for example in made.examples[-1:])
    assert not any("never agreed" in text for text in texts)


def test_the_trials_of_one_task_are_on_one_side_of_the_validation_split(smol_tokenizer):
    trials = [RASH | {"problem_id": n // 4, "problem": f"Refund it, {n}."} for n in range(16)]
    encoder = StepEncoder(smol_tokenizer, InputFormat("", "", "\n"), 999)
    dataset = Dataset(([Row(each, "")] for each in trials), ExampleMaker("hard", None, None), encoder, 0.25, 0)
    held_out = dataset.problem_digests()[1]
    tasks = [each["problem_id"] for each in trials if problem_digest(each["problem"]) in held_out]
    assert tasks == tasks[:1] * 4 != []


def test_runs_go_from_pairs_to_a_filter(tmp_path, tiny_qwen):
    runs = [each | {"problem": f"Refund order {n}."} for n in range(12) for each in (RUN | {"label": -1}, RASH)]
    pairs = run("select-pairs", feed=runs[:8]).records
    (tmp_path / "held.jsonl").write_text(run("data", feed=runs[8:12]).stdout)
    training = ("--max-steps", 2, "--learning-rate", 1e-3, "--held-out", tmp_path / "held.jsonl")
    run("train-rm", "-m", tiny_qwen, *CPU, *training, "-o", tmp_path / "prm", feed=pairs)
    scored = run("score", "-m", tmp_path / "prm", *CPU, feed=runs[12:]).records
    assert run("eval", "processbench", feed=scored).result["agents"]["n"] == 12
    graphs = list(pprmctl.build_graph(pprmctl.combine(pprmctl.verify(scored))))
    assert graphs[0]["parents"] == [[], [0], [1]]
    kept = [each["filtered"] for each in pprmctl.filter(graphs, calibration=pprmctl.calibrate(graphs, alpha=0.3))]
    assert all(own == each["steps"][: len(own)] for own, each in zip(kept, graphs, strict=True))


def test_stats_and_show_tell_observations_from_steps():
    long = with_observation(RUN, 0, "\x1b[31m" + "x" * 995)
    assert pprmctl.stats([long, RUN])["observations"]["total"] == 1000 + len(FOUND) + 2 * len(SURE)
    assert pprmctl.stats([long, RUN])["duplicates"] == 0
    shown = pprmctl.show([long])
    assert f"> {SURE}" in shown and "[760 characters left out]" in shown and "\x1b" not in shown
    tree = pprmctl.show([RUN | {"label": -1}, RASH], tree=True)
    assert (tree.count("Looking."), tree.count(CLOSING), tree.count("✗")) == (1, 2, 1)


@pytest.mark.parametrize(
    "command",
    ["rollout -m absent", "search -m absent --reward-model verify", "train-policy -m absent -o out --algo dpo"],
)
def test_a_command_that_samples_refuses_the_task_before_it_looks_for_its_model(tmp_path, command):
    assert "has no environment" in run(*command.split(), "--task", "agent", status=2, cwd=tmp_path).stderr


@pytest.mark.parametrize(
    "command",
    ["rollout", "sample", "search --reward-model verify", "repair", "train-policy -o out", "eval accuracy"],
)
def test_it_refuses_a_run_as_well(tmp_path, policy, command):
    feed = [{"messages": MESSAGES, "answer": "12"}]
    assert "has no environment" in run(*command.split(), "-m", policy, *CPU, feed=feed, status=1, cwd=tmp_path).stderr


def test_export_refuses_to_drop_observations():
    with pytest.raises(pprmctl.PprmctlError, match="would lose its observations"):
        list(pprmctl.export([RASH], to="trl-stepwise"))


def rated(labels, scores, **fields):
    messages = [said("user", str(scores)), *(said("assistant", "Go on.") for _ in labels)]
    return {"messages": messages, "step_labels": dict(enumerate(labels, 1)), "step_scores": scores, **fields}


def test_the_benchmarks_metrics_and_baselines_are_those_worked_by_hand():
    runs = [
        rated([1, 0, 1], [0.9, 0.9, 0.9]),  # 2 steps, and a neutral one; no error, rightly
        rated([1, -1, -1, 1], [0.9, 0.2, None, None]),  # 3 steps; found
        rated([1, -1], [0.9, 0.6]),  # 1 step; missed, but lowest
        rated([1, 1, -1], [0.1, 0.9, 0.2]),  # 2 steps; flagged too early
    ]
    done = run("eval", "processbench", feed=runs)
    found, names = done.result["agents"], ("step", "lenient_step", "first_error", "blame")

    def figures(row):
        return [row[f"{name}_accuracy"] for name in names]

    assert figures(found) == pytest.approx([8 / 12, 9 / 12, 2 / 4, 2 / 3])
    assert figures(found["baselines"]["every_step_right"]) == pytest.approx([7 / 12, 8 / 12, 1 / 4, 0])
    assert figures(fixed := found["baselines"]["same_position"]) == pytest.approx([8 / 12, 8 / 12, 2 / 4, 2 / 3])
    assert (fixed["position"], found["agent_accuracy"], found["neutral_steps"]) == (1, None, 1)
    table = run("eval", "processbench", "--markdown", feed=runs).stdout
    assert "| every step right | 58.3 " in table and "| always step 1 | 66.7 " in table and "blamed agent" not in table


def test_who_and_when_s_step_is_compared_as_a_number_and_its_agent_by_name():
    history = [said("WebSurfer" if n % 11 == 1 else "Planner", "Go on.") for n in range(13)]
    log = {"history": history, "mistake_step": "1", "mistake_agent": "Websurfer"}
    logs = [log | {"question": f"Q{n}", "step_scores": [float(step != n) for step in range(13)]} for n in (1, 12, 2)]
    found = pprmctl.eval_processbench(logs)["agents"]
    assert (found["blame_accuracy"], found["agent_accuracy"]) == pytest.approx((1 / 3, 2 / 3))
