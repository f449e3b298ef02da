"""`join=` finds the right partner, and adds only what is true of the row."""

import pytest

import pprmctl
from pprmctl.records.fields import problem_fields
from tests.support.helpers import run, write_jsonl

NEW, OLD = "Six sevens.\n\nSo 42.", "Six sevens.\n\nSo 48."


@pytest.fixture
def joined(tmp_path):
    def join(rows, partners, **settings):
        return list(pprmctl.data(rows, join=write_jsonl(tmp_path / "joined", partners), **settings))

    return join


def _problems(key, **numbered):
    """Problem n has the answer 10 n, and stands in the file's row 2 - n."""
    return [
        {**dict.fromkeys(numbered, row), key: n, "problem": f"p{n}", "answer": 10 * n}
        for row, n in enumerate((2, 1, 0))
    ]


@pytest.mark.parametrize("own", ["problem_id", "task_id", "question_id", "unique_id"])
@pytest.mark.parametrize("other", ["problem_id", "question_id", "unique_id", "id"])
def test_a_row_number_in_id_never_decides(joined, own, other):
    rows = [{"id": row, own: n, "response": "x"} for row, n in enumerate((0, 2, 1))]
    assert [each["answer"] for each in joined(rows, _problems(other, id=True))] == ["0", "20", "10"]


def test_ids_that_may_count_different_things_are_refused_until_a_map_or_the_text_settles_it(joined):
    rows = [{"id": n, "response": "x"} for n in range(3)]
    with pytest.raises(pprmctl.PprmctlError, match="may count different things"):
        joined(rows, _problems("task_id"), on_error="skip")
    with_text = [{**row, "problem": f"p{row['id']}"} for row in rows]
    for found in (joined(rows, _problems("task_id"), map="problem_id=id"), joined(with_text, _problems("task_id"))):
        assert [each["answer"] for each in found] == ["0", "10", "20"]
    indexed = [{**row, "idx": row["id"]} for row in rows]
    with pytest.raises(pprmctl.PprmctlError, match="map='problem_id=idx'"):
        joined(indexed, _problems("idx", id=True))
    found = joined(indexed, _problems("idx", id=True), map="problem_id=idx")
    assert [each["answer"] for each in found] == ["0", "10", "20"]
    with pytest.raises(pprmctl.PprmctlError, match="no row for the `task_id` 7"):
        joined([{"id": 0, "task_id": 7, "response": "x"}], _problems("task_id", id=True))


@pytest.mark.parametrize(
    "gold", [{"answer": 42}, {"Gold Answer": "42"}, {"answer": "6*7\n#### 42"}, {"solution": r"\boxed{42}"}]
)
def test_the_model_s_answer_in_answer_is_a_conflict_that_cannot_be_skipped(joined, gold):
    rows = [{"id": "a", "answer": answer, "response": f"It is {answer}."} for answer in ("42.0", "48")]
    partners = [{"id": "a", "problem": "6 * 7?", **gold}]
    with pytest.raises(pprmctl.PprmctlError, match=r"`answer` '48'.*final_answer=answer"):
        joined(rows, partners, on_error="skip")
    assert [each["answer"] for each in joined(rows, partners, map="final_answer=answer")] == ["42", "42"]


def test_a_row_s_own_solution_does_not_give_the_gold_answer(joined):
    partners = [{"id": "a", "problem": "p", "solution": r"\boxed{42}"}]
    assert joined([{"id": "a", "solution": r"\boxed{48}"}], partners, map="response=solution")[0]["answer"] == "42"


ABOUT_THE_OLD = {"correct": False, "label": 1, "step_scores": [1, 0], "step_scores_threshold": 0.2, "finish": "length"}
ABOUT_THE_OLD |= {"final_answer": "48", "reward": 0.1, "reference_correct": False, "mine": [1, 0], "Is Correct": False}
CHAT = [{"role": "user", "content": "p"}, {"role": "assistant", "content": OLD, "reasoning_content": "Hm."}]


@pytest.mark.parametrize("key", ["id", "problem_id"])
@pytest.mark.parametrize(
    "old", [{"problem": "p", "steps": OLD.split("\n\n")}, {"problem": "p", "response": OLD}, {"messages": CHAT}]
)
def test_nothing_about_an_older_solution_lands_on_a_new_one(joined, key, old):
    partners = [{key: "a", "answer": "42", "level": 3, **old, **ABOUT_THE_OLD}]
    [new] = joined([{key: "a", "response": NEW}], partners)
    assert new.keys() == {"id", "problem_id", "problem", "answer", "level", "response", "steps"}
    assert new["steps"] == NEW.split("\n\n")
    for same in ({"response": OLD}, {}):
        assert ABOUT_THE_OLD.items() <= joined([{key: "a", **same}], partners)[0].items()


def test_a_program_in_a_benchmark_s_own_column_is_not_replaced_by_an_older_one(joined):
    problem = {"task_id": "HumanEval/0", "prompt": "def f():", "entry_point": "f", "test": "pass"}
    older = pprmctl.data([{**problem, "solution": "return 1", "plus_status": "fail"}])
    for partners in (older, pprmctl.data([problem])):
        [new] = joined([{"task_id": "HumanEval/0", "solution": "return 2"}], partners)
        assert (new["steps"], new["task"], "plus_status" in new) == (["return 2"], "code", False)


def test_the_results_of_another_run_give_only_their_gold_answers(tmp_path):
    results = write_jsonl(tmp_path / "results", [{"problem_id": 7, "answer": "42", "correct": False}])
    outcome = run("eval", "accuracy", "--json", "--join", results, feed=[{"problem_id": 7, "response": NEW}])
    assert outcome.result["accuracy"] == 1


def test_scores_and_labels_join_the_same_solutions_by_id_with_their_sources(joined):
    rows = [
        {"id": n, "problem_id": 1 - n // 2, "problem": "p", "steps": [str(n)], "sources": {"step_checks": "verify"}}
        for n in range(4)
    ]
    scores = [{"id": n, "step_values": [n / 4], "label": -1, "sources": {"step_values": "rollout m"}} for n in range(4)]
    found = joined(rows, scores[::-1])
    assert [each["step_values"] for each in found] == [[0], [0.25], [0.5], [0.75]]
    assert found[0]["sources"] == {"step_checks": "verify", "step_values": "rollout m"}
    assert joined(found, scores) == found
    assert [each["steps"] for each in joined(scores, rows)] == [["0"], ["1"], ["2"], ["3"]]
    with pytest.raises(pprmctl.PprmctlError, match=r"`label` -1.* has 0"):
        joined(found, [{"id": 0, "label": 0}])
    with pytest.raises(pprmctl.PprmctlError, match="two different ones have its `problem_id` 1"):
        joined(rows, [{"problem_id": 1, "label": 0}])


def test_a_new_sample_inherits_no_other_tool_s_verdict_on_the_solution_that_it_was_asked_from():
    problem = {"problem_id": 1, "problem": "p", "level": 3, "gold_label": "x", "rating": 800}
    assert problem_fields({**problem, "steps": ["a"], "reference_correct": True, "rm_score": 2.5}) == problem
