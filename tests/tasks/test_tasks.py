"""Tasks: a user's own goes through the whole pipeline, and a step is the same wherever its text comes from."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

import pprmctl
from pprmctl.tasks.chosen import chosen_task, unused_by_task
from pprmctl.tasks.partial_solutions import split_continuation
from pprmctl.tasks.settings import TaskSettings
from pprmctl.training.policy.episodes import StepMapper
from tests.support import task
from tests.support.helpers import CPU, read_jsonl, run, write_jsonl
from tests.support.policy import make_tokenizer

# Nothing in it is what the maths task would do: the prompt, the steps, the answer and the grade.
OWN_TASK = """
import re

import pprmctl


class Parity(pprmctl.Task):
    gold_field = "terms"

    def messages(self, problem):
        return [{"role": "user", "content": "+".join(map(str, problem["terms"]))}]

    def split_steps(self, text):
        return [step for step in re.split(r"\\n\\n(?!\\\\boxed)", text.strip()) if step]

    def final_answer(self, solution):
        box = re.search(r"boxed{(\\d)}$", "".join(solution["steps"]))
        return box and ("even", "odd")[int(box[1]) % 2]

    def grade(self, solution):
        return self.final_answer(solution) == ("even", "odd")[sum(solution["terms"]) % 2]
"""


@pytest.fixture
def parity(tmp_path):
    (tmp_path / "mine.py").write_text(OWN_TASK)
    terms = [[*map(int, problem["problem"].split("+"))] for problem in task.problems(24, 0, held_out=False)]
    write_jsonl(tmp_path / "problems.jsonl", [{"problem": f"{i}:", "terms": each} for i, each in enumerate(terms)])
    return f"{tmp_path / 'mine.py'}:Parity"


def _assert_by_parity(solutions):
    answered = [solution for solution in solutions if solution["final_answer"]]
    assert len(answered) > len(solutions) / 2 and {s["correct"] for s in answered} == {True, False}
    for solution in answered:
        right = int(solution["steps"][-1][-2]) % 2 == sum(solution["terms"]) % 2
        assert solution["correct"] == right and solution.get("answer") is None


def test_a_task_in_the_user_s_own_file_goes_through_the_pipeline(tmp_path, policy, parity):
    own, sampling = ("--task", parity), ("-m", policy, *CPU, "--max-tokens", 48, tmp_path / "problems.jsonl")
    samples = run("sample", *own, *sampling, "-n", 8).records
    _assert_by_parity(samples)
    whole = [sample for sample in samples if sample["final_answer"]]
    assert sum(s["steps"][0].startswith(f"{s['terms'][0]}+{s['terms'][1]}=") for s in whole) > 0.8 * len(whole)
    assert all("\n\n\\boxed" in sample["steps"][-1] for sample in whole if len(sample["steps"]) > 1)

    tree = run("rollout", *own, *sampling, "-k", 8, "--searches", 2).records
    _assert_by_parity(tree)
    assert any(record["branch"] for record in tree)
    pairs = run("select-pairs", *own, feed=tree).records
    assert len(pairs) > 10 and all("terms" in pair for pair in pairs)
    run("train-rm", *own, "-m", policy, *CPU, "-o", tmp_path / "prm", feed=pairs)

    # Under new names, since an evaluation leaves out the problems that the model was trained on.
    ungraded = [{"problem": f"99{s['problem']}", "terms": s["terms"], "steps": s["steps"]} for s in samples]
    scored = run("score", *own, "-m", tmp_path / "prm", *CPU, feed=ungraded).records
    rows = run("eval", "bon", *own, feed=scored).result["results"]
    assert rows[0]["best"] == pytest.approx(sum(sample["correct"] for sample in samples) / len(samples))
    assert [row["n"] for row in rows] == [1, 2, 4, 8] and rows[-1]["majority"] > rows[0]["majority"]
    assert "field `answer` is missing" in run("eval", "bon", feed=scored, status=1).stderr


@pytest.mark.parametrize(
    ("algo", "device"), [("grpo", "cpu"), ("ccpo", "cpu"), pytest.param("ccpo", "cpu,cpu", marks=pytest.mark.slow)]
)
def test_policy_training_keeps_the_fields_that_a_task_needs(tmp_path, policy, prm, parity, algo, device):
    flags = ("--algo", algo, "--device", device, "--backend", "transformers", "--max-tokens", 48, "--max-steps", 1)
    flags += ("--save-samples", 24) if algo == "grpo" else ("--rounds", 1, "--reward-model", prm)
    run("train-policy", "--task", parity, "-m", policy, *flags, tmp_path / "problems.jsonl", "-o", tmp_path / "out")
    _assert_by_parity(read_jsonl(tmp_path / "out" / ("samples.jsonl" if algo == "grpo" else "round-1/solutions.jsonl")))


def test_a_run_does_not_resume_after_its_task_s_file_has_changed(tmp_path, parity):
    solutions = [{"problem": "p", "terms": [1], "steps": [r"\boxed{1}"]}] * 2
    command = ("grade", "--task", parity, "-o", tmp_path / "out")
    run(*command, feed=[solutions[0], {}], status=1)
    (tmp_path / "mine.py").write_text(OWN_TASK.replace("odd", "uneven"))
    assert "--task was" in run(*command, feed=solutions, status=1).stderr
    (tmp_path / "mine.py").write_text(OWN_TASK)
    assert "1 done before resuming" in run(*command, feed=solutions).stderr


@pytest.mark.parametrize(
    ("source", "name", "status", "message"),
    [
        (None, "Mine", 2, "no such file"),
        ("", "Mine", 2, "has no `Mine`"),
        ("Mine = 3", "Mine", 2, "must be a pprmctl.Task"),
        ("import pprmctl\nclass Mine(pprmctl.Task): ...", "Mine", 2, "final_answer"),
        ("1 / 0", "Mine", 1, "ZeroDivisionError"),
    ],
)
def test_a_task_that_cannot_be_loaded_is_explained(tmp_path, source, name, status, message):
    if source is not None:
        (tmp_path / "mine.py").write_text(source)
    assert message in run("grade", "--task", f"mine.py:{name}", cwd=tmp_path, status=status).stderr


class Lines(pprmctl.Task):
    separator = " | "
    system = "Name a colour."

    def final_answer(self, solution):
        return solution["steps"][-1]

    def same_answer(self, first, second):
        return first.lower() == second.lower()


def test_the_reader_the_votes_and_the_exports_follow_the_task():
    solutions = [{"problem": "p", "answer": "red", "response": f"a\n\nb | {word}"} for word in ("Red", "RED", "blue")]
    graded = list(pprmctl.grade(solutions, task=Lines))
    assert [(g["steps"][0], g["correct"]) for g in graded] == [("a\n\nb", True), ("a\n\nb", True), ("a\n\nb", False)]
    assert pprmctl.eval_bon(solutions, task=Lines())["results"][-1]["majority"] == 1
    [row] = pprmctl.export([{"problem": "p", "chosen": "a | b", "rejected": "a | c"}], to="trl-preference", task=Lines)
    assert (row["prompt"][0]["content"], row["chosen"][0]["content"]) == ("Name a colour.", "a | b")


def test_a_subclass_of_maths_keeps_its_grading_unless_it_replaces_it():
    class Strict(pprmctl.Maths):
        def grade(self, solution):
            return len(solution["steps"]) > 1 and super().grade(solution)

    class Terse(pprmctl.Maths):
        system = "Be brief."

    solutions = [{"answer": "(x+1)^2", "steps": [*before, r"\boxed{x^2+2x+1}"]} for before in ([], ["Expand."])]
    found = {kind: [record["correct"] for record in pprmctl.grade(solutions, task=kind)] for kind in (Strict, Terse)}
    assert found == {Strict: [False, True], Terse: [True, True]}


def test_tokens_follow_steps_across_a_separator_that_is_visible():
    tokenizer = make_tokenizer(" ", "|")
    steps, owners = StepMapper(tokenizer, Lines().split_steps)(tokenizer.encode("12 | 1 | 21"))
    assert (steps, owners) == (["12", "1", "21"], [0, 0, 0, 0, 0, 1, 1, 1, 1, 2, 2])


PARAGRAPHS = st.lists(
    st.sampled_from(["a", "b\nc\nd", "1. e\nf", "So:\n\ni", "$$\ng\n\nh\n$$"]), min_size=2, max_size=5
)


@given(PARAGRAPHS, st.integers(1, 4))
def test_a_continuation_is_split_as_the_whole_solution_is(paragraphs, cut):
    maths = pprmctl.Maths()
    assert maths.split_steps("\n\n".join(paragraphs)) == paragraphs
    assert split_continuation(maths, paragraphs[:cut], "\n\n".join(paragraphs[cut:])) == paragraphs[cut:]


def test_a_repaired_paragraph_is_one_step(server, tmp_path):
    make_tokenizer().save_pretrained(tmp_path)
    paragraph = "First line.\nSecond line.\n\\boxed{3}"
    server.answer = lambda _: (200, {"choices": [{"text": paragraph, "finish_reason": "stop"}]})
    wrong = {"problem": "1+2", "answer": "3", "steps": ["Begin.", "1 + 2 = 4"]}
    [repaired] = pprmctl.repair([wrong], model="served", tokenizer=tmp_path, base_url=server.url)
    assert repaired["steps"] == ["Begin.", paragraph]


@pytest.mark.parametrize(
    ("named", "unused"),
    [
        (None, set()),
        (Lines, set()),
        ("physics", {"test_timeout", "test_memory", "prover", "prover_project", "sandbox"}),
        ("lean", {"grade_timeout", "tolerance"}),
    ],
)
def test_only_a_named_task_rules_out_settings_of_grading(named, unused):
    assert set(dict(unused_by_task(TaskSettings(named)))) == unused


@pytest.mark.parametrize(
    ("keywords", "refused"),
    [
        ({"grader": bool, "test_timeout": 9}, "test_timeout"),
        ({"images": "ignore", "fetch_images": True}, "fetch_images"),
    ],
)
def test_a_setting_that_another_makes_idle_is_refused(keywords, refused):
    with pytest.raises(pprmctl.UsageError, match=f"`{refused}=.*has no effect"):
        list(pprmctl.grade([], **keywords))


def test_a_run_stores_whether_its_task_was_named():
    stored = [chosen_task(TaskSettings(each)).stored["--task"] for each in (None, "maths", pprmctl.Maths, Lines)]
    assert stored == [None, "maths", "maths", "Lines"]
