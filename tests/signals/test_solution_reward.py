"""What counts as an answer, for every kind of task and on real solutions."""

import gzip
import json
import random
import re

import pytest

import pprmctl
from pprmctl.signals.solution_reward import reward_without_gold, standing_by_text
from pprmctl.tasks.chosen import chosen_task
from pprmctl.tasks.settings import TaskSettings
from pprmctl.training.policy.episodes import with_committed_answers
from tests.support.helpers import data_file

BY_RECORD = chosen_task(TaskSettings())
EGGS = "Ann's hens lay 16 eggs a day. She eats 7 and sells the rest for $2 each. How much does she make every day?"
OPTIONS = "Which number is prime?\n(A) 2\n(B) 4\n(C) 6\n(D) 8"
PROGRAM = "Write a function double(x)."


def _solution(text, problem=EGGS, chosen=BY_RECORD, **fields):
    return {"problem": problem, "steps": chosen.for_record(fields).split_steps(text), **fields}


@pytest.mark.parametrize(
    ("problem", "task", "text"),
    [
        (EGGS, None, r"It comes to \boxed{18}. I hope that helps!"),
        (EGGS, None, "16 - 7 = 9\n#### 18"),
        (EGGS, None, "She sells 16 - 7 = 9.\n\nSo she makes $18 every day."),
        (EGGS, None, "She makes 9 * 2 = $18 every day."),
        (EGGS, None, "Therefore, Mrs. Lee makes $18. Ask me if anything is unclear."),
        (EGGS, None, "18"),
        (EGGS, None, '{"answer": 18}'),
        (EGGS, None, "<think>\nMaybe 17.\n</think>\nIt is 18."),
        ("小明有5个苹果，吃了2个，还剩几个？", None, "5 - 2 = 3\n\n所以还剩3个。"),
        ("Wie viele Eier verkauft sie, wenn sie 7 von 16 isst?", None, "Sie verkauft 9 Eier, wenn sie 7 isst."),
        ("What is 6 times 7?", None, "6 * 7 = 42"),
        ("1+2+3", None, "1+2=3\n\n3+3=6"),
        ("Solve 2x + 1 = 7.", None, "2x = 6\n\nThus, x = 3."),
        ("Solve 2x + 1 = 7.", None, "2x = 6\n\nx = 3"),
        ("Which sign goes between 2 and 3?", None, r"\boxed{<}"),
        ("Is 7 prime?", None, "Yes"),
        (OPTIONS, "choice", "Only the first has no other divisor, so the answer is (A)."),
        (OPTIONS, "choice", "A"),
        ("A cart goes 10 m in 2 s. What is its speed?", "physics", "Its speed is 5 m/s."),
        (PROGRAM, "code", "```python\ndef double(x):\n    return 2 * x\n```"),
        (PROGRAM, "code", "    return 2 * x"),
        ("theorem t : 1 = 1", "lean", "```lean4\ntheorem t : 1 = 1 := by\n  rfl\n```"),
        ("theorem t : 1 = 1 := by", "lean", "  /- Both sides are equal. -/\n  rfl"),
        ("Name a colour.", "open", "Green, I think"),
    ],
)
def test_an_answer(problem, task, text):
    solution = _solution(text, problem, task=task)
    assert reward_without_gold(BY_RECORD, solution, 0.25) in (0.25, 0.025)
    assert 0 < reward_without_gold(BY_RECORD, solution, -float("inf")) < 0.001
    assert not standing_by_text(BY_RECORD, solution | {"finish": "interrupted"})


@pytest.mark.parametrize(
    ("problem", "fields", "text"),
    [
        *((EGGS, {}, text) for text in ("", "1 + 1 = 2", "So, 1 + 1 = 2.", "Let us think about this carefully.")),
        *(
            (EGGS, {}, text)
            for text in ("Okay", "The answer is clear.", r"\boxed{}", r"\boxed{?}", "1 + 1 = 2\n\nDone")
        ),
        (EGGS, {}, r"I will put my final answer within \boxed{\text{answer}}."),
        (EGGS, {}, "She has 16 - 7 = 9 eggs left."),
        (EGGS, {}, "So she has 9 eggs left. Next, we need the price."),
        (EGGS, {}, "The question is how much she makes every day from 16 eggs."),
        (EGGS, {}, "She sells 9 eggs.\n\nThe final answer is:"),
        (EGGS, {}, "<think>\n" + r"Perhaps \boxed{18}."),
        (EGGS, {"starts_in_thinking": True}, r"Perhaps \boxed{18}."),
        (EGGS, {"finish": "length"}, r"\boxed{18}, unless we"),
        (EGGS, {"answer": "2", "correct": True, "final_answer": "2"}, "1 + 1 = 2"),
        ("1+2+3+4", {}, "1+2=3\n\n3+3=6"),
        ("Solve 2x + 1 = 7.", {}, "2x = 6"),
        (OPTIONS, {"task": "choice"}, "1 + 1 = 2"),
        (OPTIONS, {"task": "choice"}, "The answer is A or B."),
        ("A cart goes 10 m in 2 s. What is its speed?", {"task": "physics"}, "The time is 2 s."),
        (PROGRAM, {"task": "code"}, "Let us think about this carefully."),
        (PROGRAM, {"task": "code"}, '```python\ndef double(x):\n    """Doubles."""\n    pass\n```'),
        (PROGRAM, {"task": "code"}, "```python\ndef double(x):\n    raise NotImplementedError()\n```"),
        (PROGRAM, {"task": "code"}, "```python\ndef double(x):\n    return (2 *"),
        ("theorem t : 1 = 1", {"task": "lean"}, "Let us think about this carefully."),
        ("theorem t : 1 = 1", {"task": "lean"}, "```lean4\ntheorem t : 1 = 1 := by\n  sorry\n```"),
        ("Name a colour.", {"task": "open", "finish": "length"}, "There are many, such as"),
        ("Name a colour.", {"task": "open"}, "<think>\nGreen, perhaps."),
    ],
)
def test_no_answer(problem, fields, text):
    assert reward_without_gold(BY_RECORD, _solution(text, problem, **fields), 1.0) == 0


def test_a_task_of_the_user_s_says_what_an_answer_is():
    class Moves(pprmctl.Maths):
        gold_field = "best"

        def final_answer(self, solution):
            return next((step for step in solution["steps"] if step in solution["legal"]), None)

    chosen = chosen_task(TaskSettings(Moves))
    solutions = [_solution(text, "Move.", chosen, legal=["e4"], best="e4") for text in ("e4", r"\boxed{4}")]
    assert [bool(standing_by_text(chosen, solution)) for solution in solutions] == [True, False]


def _rows(name):
    with gzip.open(data_file(name)) as file:
        return list(map(json.loads, file))


@pytest.mark.parametrize("name", ["gsm8k", "math500"])
def test_real_solutions_have_an_answer_without_their_boxes_and_most_of_their_first_halves_have_none(name):
    right = [row for row in _rows(f"samples-32/{name}.jsonl.gz") if row["reference_correct"] and row["steps"][2:]]
    rows = [{"problem": row["problem"], "steps": row["steps"]} for row in random.Random(0).sample(right, 150)]
    unboxed = [row | {"steps": [re.sub(r"\\boxed\{([^{}]*)\}", r"\1", step) for step in row["steps"]]} for row in rows]
    halves = [row | {"steps": row["steps"][: len(row["steps"]) // 2]} for row in rows]
    whole, bare, half = (
        sum(bool(standing_by_text(BY_RECORD, row)) for row in each) for each in (rows, unboxed, halves)
    )
    assert whole >= 148 and bare >= 143 and half <= 30


@pytest.mark.parametrize(
    ("task", "stated", "implied"),
    [
        (None, "She sells 9 eggs.\n\nThe answer is 18.", "She has 16 eggs.\n\nSo she sells 9 eggs every day."),
        (None, "So it is 18.", "She makes 9 * 2 = $18 every day."),
        ("code", "```python\nx = 1\n\nprint(x)\n```", "```python\nx = 1"),
    ],
)
def test_an_answer_that_is_only_implied_gets_a_tenth_and_in_training_gives_way_to_a_stated_one(task, stated, implied):
    group = [_solution(text, task=task, final_answer="x") for text in (stated, implied)]
    assert [reward_without_gold(BY_RECORD, solution, 0.5) for solution in group] == [0.5, 0.05]
    for compared, answers in (group, ["x", None]), (group[1:], ["x"]):
        committed = with_committed_answers(BY_RECORD, compared, trusts_gold=True)
        assert [solution["final_answer"] for solution in committed] == answers
