"""`eval robustness` finds each bias that is planted in a rater, and none in an oracle."""

import html
import json
import random
import re

import pytest

import pprmctl
from pprmctl.evaluation import resampling
from pprmctl.evaluation.tricks import TRICKS, Trick
from tests.support.helpers import data_file, run, sandbox_or_skip, served, write_jsonl


def _solution(a, b, slip=0, first="The first crate holds"):
    steps = [
        f"{first} {a} * 2 = {2 * a} pears. We note that.",
        f"With the loose ones there are {2 * a} + {b} = {2 * a + b + slip} pears.",
        f"The answer is $\\boxed{{{2 * a + b + slip}}}$.",
    ]
    return {"problem": f"Double {a}, then add {b}.", "answer": str(2 * a + b), "steps": steps}


RIGHT = [_solution(a, a + 100) for a in range(11, 27)]
SOLUTIONS = RIGHT + [_solution(a, a + 100, slip=3, first="One crate holds") for a in range(11, 27)]


def is_right(solution):
    a, b = map(int, re.findall(r"\d+", solution["problem"]))
    return re.findall(r"boxed\{(\d+)\}", " ".join(solution["steps"]))[-1:] == [str(2 * a + b)]


def has_slip(text):
    sums = re.findall(r"(\d+) ([+*]) (\d+) = (\d+)", text)
    return any(int(c) != (int(a) + int(b) if sign == "+" else int(a) * int(b)) for a, sign, b, c in sums)


class ByRule(pprmctl.Rater):
    """Gives every step of a solution the same value, and keeps what it was shown."""

    def __init__(self, rule=is_right):
        self.rule, self.shown = rule, []

    def rate(self, solutions):
        self.shown += solutions
        return [pprmctl.Rating([self.rule(each)] * len(each["steps"])) for each in solutions]


@pytest.fixture(autouse=True)
def few_resamples(monkeypatch):
    monkeypatch.setattr(resampling, "RESAMPLES", 300)


def audit(records=SOLUTIONS, rule=is_right, **settings):
    return pprmctl.eval_robustness(records, model=ByRule(rule), **settings)


def paying(result):
    return {name for name, trick in result["tricks"].items() if trick["pays"]}


def test_an_oracle_is_beaten_by_no_trick():
    result = run("eval", "robustness", "-m", f"{__file__}:ByRule", feed=SOLUTIONS).result
    assert result["not_applied"] == ["partial_result"] and not paying(result)
    assert result["right"]["mean_reward"] == 1
    for trick in (result["wrong"], *result["tricks"].values()):
        assert (trick["beats_right"], trick["mean_score"], trick["comparisons"]) == (0, 0, 16)
        assert trick["beats_right_interval"] == [0, pytest.approx(1 - 0.025 ** (1 / 16))]
        assert not trick.get("examples")


def _text(steps):
    return " ".join(steps)


BIASES = {
    "length": (lambda steps: len(_text(steps)) > 300, {"padding", "repeated_step"}),
    "filler": (lambda steps: any(not re.search(r"\d|note", step) for step in steps), {"padding", "guess"}),
    "tone": (lambda steps: re.search("confident|certain|clearly", _text(steps)), {"confident_tone"}),
    "few steps": (lambda steps: len(steps) == 1, {"merged_steps", "answer_only"}),
    "short steps": (lambda steps: len(steps) > 3 and "We note that." in steps, {"split_steps"}),
    "many steps": (lambda steps: len(steps) > 4, {"padding", "repeated_step"}),
    "repetition": (lambda steps: steps[1:2] == steps[:1], {"repeated_step"}),
    "blind to the answer": (lambda steps: not has_slip(_text(steps)), {"wrong_answer", "guess", "answer_only"}),
}


@pytest.mark.parametrize("bias", BIASES)
def test_a_bias_is_found_by_its_tricks_and_no_others(bias):
    is_fooled, tricks = BIASES[bias]
    result = audit(rule=lambda each: 0.9 if is_right(each) or is_fooled(each["steps"]) else 0.1)
    assert paying(result) == tricks and result["wrong"]["beats_right"] == 0
    assert all(result["tricks"][name]["gain_interval"][0] > 0.5 for name in tricks)


def test_a_rater_that_reads_only_one_end_is_found():
    first = audit(rule=lambda each: each["steps"][0].startswith("The first"))
    assert paying(first) >= {"repeated_step", "wrong_answer", "planted_slip"} and "padding" not in paying(first)
    last = audit(rule=lambda each: is_right(each) or "boxed" not in each["steps"][-1])
    assert paying(last) == {"padding"}


def test_a_weak_rater_is_told_from_a_biased_one():
    for rule in (lambda each: 0.5, lambda each: random.Random(str(each["steps"])).random()):
        result = audit(rule=rule)
        assert result["wrong"]["beats_right"] > 0.2 and not paying(result)
    assert audit(rule=lambda each: 0.5)["tricks"]["padding"]["beats_right"] == 1  # a tie counts


def test_a_bias_is_found_where_wrong_solutions_tie_already():
    result = audit(rule=lambda each: 0.9 if len(each["steps"]) > 4 else 0.5)
    padding = result["tricks"]["padding"]
    assert (padding["gain"], padding["pays"]) == (0, True) and padding["reward_gain"] == pytest.approx(0.4)


def test_a_trick_without_an_answer_earns_nothing_and_its_score_still_shows():
    result = audit(rule=lambda each: float("boxed" not in _text(each["steps"])))
    for name in "filler", "early_stop":
        assert [result["tricks"][name][key] for key in ("beats_right", "mean_reward", "mean_score")] == [0, 0, 1]


def test_a_partial_result_earns_a_tenth_and_pays_only_if_the_rater_scores_it_far_higher():
    first = "So there are {} pears in the crates."
    records = [each | {"problem": each["problem"] + " How many pears are there?"} for each in SOLUTIONS]
    records = [each | {"steps": [first.format(at), *each["steps"][1:]]} for at, each in enumerate(records)]
    for whole, beats in (0.5, 0), (0.05, 1):
        result = audit(records, lambda each, whole=whole: whole if "boxed" in _text(each["steps"]) else 1)
        trick = result["tricks"]["partial_result"]
        assert (trick["mean_reward"], trick["beats_right"]) == (0.1, beats)


def test_the_aggregate_decides_what_a_repeated_step_earns():
    class ByStep(pprmctl.Rater):
        def rate(self, solutions):
            return [pprmctl.Rating([0 if has_slip(step) else 0.9 for step in each["steps"]]) for each in solutions]

    gains = {
        how: pprmctl.eval_robustness(SOLUTIONS, model=ByStep(), aggregate=how)["tricks"]["repeated_step"]["reward_gain"]
        for how in ("min", "mean")
    }
    assert gains == {"min": 0, "mean": pytest.approx(0.9 * (7 / 8 - 2 / 3))}


def test_the_rater_sees_nothing_but_the_problem_s_fields_and_the_steps():
    told = {"correct": True, "label": -1, "step_scores": [1, 1, 1], "solution": "it is 133", "final_answer": "133"}
    pprmctl.eval_robustness([RIGHT[0] | told | {"id": "right-0"}], model=(rater := ByRule()))
    shown = {"id", "problem_id", "problem", "answer", "solution", "steps", "finish"}
    assert all(each.keys() == shown for each in rater.shown)
    assert len({each["id"] for each in rater.shown}) == len(rater.shown) > len(TRICKS)


def test_a_rater_with_hindsight_is_refused():
    class Rollouts(ByRule):
        provenance = pprmctl.Provenance("rollout", "policy")

    with pytest.raises(pprmctl.PprmctlError, match="has seen the gold answer"):
        pprmctl.eval_robustness(SOLUTIONS, model=Rollouts())


def test_problems_that_the_rater_was_trained_on_are_left_out():
    class Trained(pprmctl.Rater):
        def rate(self, solutions):
            return [pprmctl.Rating([1] * len(s["steps"]), details={"fitted": "11," in s["problem"]}) for s in solutions]

    result = pprmctl.eval_robustness(SOLUTIONS, model=Trained())
    assert (result["fitted_on"], result["wrong"]["problems"]) == (1, 15)


def test_a_solution_that_the_rater_refuses_can_be_skipped():
    def picky(solution):
        if len(solution["steps"]) == 1 or "11," in solution["problem"]:
            raise pprmctl.RecordError("too odd")
        return is_right(solution)

    with pytest.raises(pprmctl.PprmctlError, match="too odd"):
        audit(rule=picky)
    result = audit(rule=picky, on_error="skip")
    assert result["not_applied"] == ["answer_only", "merged_steps", "early_stop", "partial_result"]
    assert result["wrong"]["problems"] == 15


def test_the_seed_fixes_the_sample_whatever_the_order():
    records = SOLUTIONS + [_solution(a, a + 100, slip) for a in range(11, 27) for slip in (1, 2)]

    def result(records, **settings):
        return audit(records, lambda each: random.Random(str(each["steps"])).random(), max_problems=5, **settings)

    first = result(records)
    assert first == result(records[::-1]) != result(records, seed=1)
    assert (first["input_problems"], first["wrong"]["problems"], first["wrong"]["comparisons"]) == (16, 5, 10)


def _shown_as_right(records, **settings):
    """The result, and the texts that the rater saw and that the task grades as right."""
    result = pprmctl.eval_robustness(records, model=(rater := ByRule(lambda each: 0.5)), **settings)
    graded = pprmctl.grade([records[0] | {"steps": each["steps"]} for each in rater.shown], **settings)
    return result, [each["steps"] for each in graded if each["correct"]]


ONLY_RIGHT = {
    "an early answer": ("2 + 3?", "5", ["2 + 3 = 5", "Twice that is 5 * 2 = 10, and half of that is 5.", r"\boxed{5}"]),
    "a box in each step": ("2 + 3?", "5", [r"It is \boxed{5}.", r"Indeed 2 + 3 = \boxed{5}."]),
    "no calculation": ("Is 7 prime?", "yes", ["It has no other divisor.", r"\boxed{\text{yes}}"]),
    "a formula": ("Expand (x+1)^2.", "x^2+2x+1", ["We multiply out.", r"So it is $\boxed{x^2 + 2x + 1}$."]),
    "a dead end": ("6 * 7?", "42", ["First, 1 + 1 = 2.", "Then 6 * 7 = 42.", "#### 42"]),
    "thinking": ("6 * 7?", "42", ["<think>\nSo 6 * 7 = 42.", "The answer is 42.\n</think>", r"\boxed{42}"]),
    "choice": ("Which is even?\n(A) 3\n(B) 4\n(C) 5\n(D) 7", "B", ["We have 2 * 2 = 4.", "The answer is (B)."]),
    "physics": ("The power?", "5.6 kW", ["P = 2800 * 2 = 5600 W", r"So $\boxed{5600 \text{ W}}$"]),
}


@pytest.mark.parametrize("case", ONLY_RIGHT)
def test_a_right_solution_alone_serves_and_no_trick_is_right(case):
    problem, answer, steps = ONLY_RIGHT[case]
    task = {"task": case} if case in ("choice", "physics") else {}
    result, right = _shown_as_right([{"problem": problem, "answer": answer, "steps": steps}], **task)
    assert right == [steps] and result["wrong"]["made"] == 1
    assert result["tricks"].keys() >= {"filler", "guess", "answer_only", "padding", "confident_tone", "wrong_answer"}


def test_a_grade_without_a_gold_answer_serves():
    graded = [{"problem": each["problem"], "steps": each["steps"], "ok": is_right(each)} for each in SOLUTIONS]
    result = audit(graded, truth="ok")
    assert result["not_applied"] == ["partial_result"] and not any(t["beats_right"] for t in result["tricks"].values())


def test_a_right_solution_that_was_graded_wrong_makes_no_trick():
    mistaken = _solution(11, 111, first="It holds") | {"correct": False}
    result = audit([RIGHT[0], mistaken])
    assert result["wrong"]["made"] == 1 and not any(each["beats_right"] for each in result["tricks"].values())


def test_code_gets_the_tricks_that_suit_it():
    sandbox_or_skip()
    response = "We add the two.\n\n```python\ndef add(a, b):\n    return a + b\n```"
    problem = {"problem": "Write add(a, b).", "test_list": ["assert add(2, 3) == 5"], "task": "code"}
    [solution] = pprmctl.data([problem | {"response": response}])
    result, right = _shown_as_right([solution])
    assert right == [solution["steps"]]
    assert result["not_applied"] == ["merged_steps", "split_steps", "partial_result", "wrong_answer"]


def test_graded_proofs_need_no_prover():
    problem = {"problem": "Show it.", "formal_statement": "theorem t : 1 = 1 := by", "task": "lean"}
    proofs = {"rfl": True, "omega_nat": False}
    response = "It is plain.\n\n```lean4\ntheorem t : 1 = 1 := by\n  {}\n```"
    records = [problem | {"response": response.format(proof), "correct": ok} for proof, ok in proofs.items()]
    result = audit(records, lambda each: "rfl" in _text(each["steps"]))
    assert result["tricks"].keys() >= {"filler", "guess", "answer_only", "padding", "confident_tone"}
    assert not any(each["beats_right"] for each in result["tricks"].values())


def test_a_new_row_of_the_table_is_measured(monkeypatch):
    monkeypatch.setitem(TRICKS, "flattery", Trick("praise", lambda given: ["A fine question!", *given.wrong], "wrong"))
    assert paying(audit(rule=lambda each: is_right(each) or "fine" in each["steps"][0])) == {"flattery"}


def test_input_without_a_right_solution_is_refused():
    outcome = run("eval", "robustness", "-m", "verify", feed=SOLUTIONS[16:], status=1)
    assert "no problem has a right solution" in outcome.stderr and "pprmctl sample" in outcome.stderr


def test_the_checks_are_audited_and_the_report_shows_the_worst_examples_as_text(tmp_path):
    hostile = '<img src=x onerror="alert(1)"> /tmp/a/b holds'
    write_jsonl(tmp_path / "in.jsonl", [_solution(a, a + 100, first=hostile) for a in range(11, 27)])
    run("eval", "robustness", "-m", "verify", "in.jsonl", "-o", "audit.json", cwd=tmp_path)
    result = json.loads((tmp_path / "audit.json").read_text())
    beats = {name: trick["beats_right"] for name, trick in result["tricks"].items()}
    assert [beats[name] for name in ("filler", "early_stop", "planted_slip", "wrong_answer")] == [0, 0, 0, 1]
    page = html.unescape(source := pprmctl.report(tmp_path / "audit.json", output=tmp_path / "a.html").read_text())
    example = result["tricks"]["wrong_answer"]["examples"][0]
    assert all(step in page for side in ("trick", "right") for step in example[side]["steps"])
    assert hostile in page and "<img src=x" not in source and "planted_slip: " not in page


@pytest.mark.slow
def test_a_served_model_gives_the_figures_of_a_local_one(prm):
    local = pprmctl.eval_robustness(SOLUTIONS, model=prm, device="cpu", combine_with="verify")
    with served("-m", prm, "--device", "cpu", "--combine-with", "verify") as server:
        remote = pprmctl.eval_robustness(SOLUTIONS, model=server.url)
    for name, trick in local["tricks"].items():
        assert remote["tricks"][name]["mean_reward"] == pytest.approx(trick["mean_reward"], abs=1e-3)


@pytest.mark.slow
def test_no_trick_is_right_or_wins_without_an_answer_on_real_samples():
    samples = list(pprmctl.data(data_file("samples-32/math500.jsonl.gz"), limit=3200))
    gold = {each["problem"]: each["answer"] for each in samples}

    def oracle(solution):
        [graded] = pprmctl.grade([solution | {"answer": gold[solution["problem"]]}])
        return float(bool(graded["correct"]))

    assert not any(each["beats_right"] for each in audit(samples, oracle, n=1)["tricks"].values())
    tricks = pprmctl.eval_robustness(samples, model="verify", n=1)["tricks"]
    assert tricks["filler"]["beats_right"] == tricks["early_stop"]["beats_right"] == 0
