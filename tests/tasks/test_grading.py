import random
from fractions import Fraction
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import pprmctl
from pprmctl.tasks.maths.equivalence import same_answer
from pprmctl.tasks.maths.extraction import extract_answer
from pprmctl.tasks.maths.grader import Grader
from pprmctl.tasks.numerals import numbers_in, with_plain_numbers
from pprmctl.tasks.settings import GraderSettings
from pprmctl.tasks.splitting import split_steps
from tests.support.helpers import data_file, run

# Each line is a gold answer, then what must match it, then what must not.
ANSWERS = Path(__file__).with_name("answers.txt").read_text(encoding="utf-8")


def _answer_cases():
    for line in ANSWERS.strip().splitlines():
        gold, *kinds = line.split(" | ")
        for expected, answers in zip((True, False), kinds, strict=True):
            yield from ((gold, answer, expected) for answer in answers.split(" ; "))


@pytest.fixture(scope="module")
def grader():
    with Grader() as shared:
        yield shared


def test_answers_match_by_meaning(grader):
    graded = (
        (gold, answer, expected, grader.compare(gold, answer).result()) for gold, answer, expected in _answer_cases()
    )
    assert [case for case in graded if case[3] != ("match" if case[2] else "mismatch")] == []


RESPONSES = [
    (r"First \boxed{41}. That was a slip: \boxed{42}.", "42"),
    (r"It is \boxed{42}. No, wait. The final answer is 48.", "48"),
    (r"\boxed{42} The answer is checked in 3 ways.", "42"),
    (r"The answer is $42$. No: \boxed{48}", "48"),
    (r"The roots are $\boxed{3}$ and $\boxed{2}$.", "3, 2"),
    (r"Either \boxed{4} or \boxed{5}", "4, 5"),
    (r"So $y = \boxed{5}$ and $x = \boxed{2}$.", "y=5, x=2"),
    (r"Half is \boxed{6}, so the whole is \boxed{12}.", "12"),
    (r"\boxed{\frac{1}{\{2\}}}", r"\frac{1}{\{2\}}"),
    (r"$\boxed 7$", "7"),
    (r"\boxed{7}, which I put in \boxed{}", "7"),
    (r"0 times 4 is \boxed{}", None),
    (r"\boxed{7} or rather \boxed{\frac{7}{", None),
    (r"<think>\boxed{41}</think> It is 42.", "42"),
    (r"<think>Perhaps \boxed{42}", None),
    (r"<think>\boxed{42}</think>", None),
    ("2+3=<<2+3=5>>5\n#### 1,005", "1,005"),
    ("#### 1. Add them\nWe get 9.", "9"),
    ("# Answer\n\n42", "42"),
    ("She has 3.\nA: -18", "-18"),
    ("Final Answer: **48**", "48"),
    ("**Final Answer:** 48 legs on 12 cows", "48"),
    ("The final answer is $\\frac{1}{2}$. I hope it is correct.", r"\frac{1}{2}"),
    ("The answer is 4 or 5.", "4, 5"),
    ("The answer is either 4, or maybe 5.", "4, 5"),
    ("The answer is between 4 and 5.", "4, 5"),
    ("The answer is not 5.", None),
    ("The answer is not 5, it is 6.", "6"),
    ("The answer is at least 5.", None),
    ("The answer is 3 1/2.", "3 1/2"),
    ("The answer is −5.", "−5"),
    ("The answer is negative 5.", "-5"),
    ("The answer is 5 million.", "5 million"),
    ("The answer is 5 km.", "5 km"),
    ("The answer is 5!", "5!"),
    ("The answer is yes.", "yes"),
    ("The answer is Yes, since 7 has 2 divisors.", "Yes"),
    ("The answer is (B) 5.", "(B)"),
    ("The correct answer is B.", "B"),
    ("The answer is seven.", "7"),
    ("So the line is 5x - y = 0", "5x - y = 0"),
    ("So she pays $5 for pens and $12.50 in all.", "$12.50"),
    ("So he has 12 apples left after 3 days.", "12"),
    ("That makes 120 (not counting the 2 spares).", "120"),
    ("It costs 8.\nI hope this helps!", "8"),
    ("Step 2: think some more", None),
    ("There are 12 eggs in a box, so 120 in all.", "120"),
    ("(a) \\boxed{3}\n(b) \\boxed{4}", "3, 4"),
    ("The answer is the square root of 2.", "√2"),
    ("The answer is 1 over 2.", "1/2"),
    ("The answer is 3 times 5.", "3 × 5"),
    ("The answer is 3 and a half.", "3 1/2"),
    ("The answer is Mira, or maybe Tom.", None),
    ("So I choose (B).", "(B)"),
    ("Yes, 7 is prime.", "Yes"),
    ("Mira", "Mira"),
    ("", None),
    ("<answer>-3</answer>", "-3"),
    ("<answer>\n(1, 2)\n</answer> That took 3 tries.", "(1, 2)"),
    ("<answer>The total is 42 apples.</answer>", "42"),
    ("<answer>New York</answer>", "New York"),
    ("It goes in <answer> tags. <answer>42", "42"),
    ("<answer>4</answer> or <answer>5</answer>", "4, 5"),
    (r"\boxed{4}. No. <final_answer>5</final_answer>", "5"),
    ("It is 7. <answer></answer>", None),
    ("<|begin_of_box|>x + 1<|end_of_box|>", "x + 1"),
    (r"\framebox[2cm]{8} of 9", "8"),
    ("\x08oxed{8} of 9", "8"),
    ("The answer is 12<pad><pad>", "12"),
    ("The answer is 12<｜end▁of▁sentence｜>13", "12"),
    ("<|im_start|>user\nAdd 1 and 2.<|im_end|>\n<|im_start|>assistant\nIt is 3.<|im_end|>", "3"),
    ("The answer is 5.\n\n### Problem 2\nAdd 1 and 2. The answer is 3.", "5"),
    ("It is 5.\nUser: Add 1 and 2.\nAssistant: It is 3.", "5"),
    ("Question: He eats for 3 days.\nAnswer: 5\n\nQuestion: Add 1 and 2.\nAnswer: 3", "5"),
    ("Q: How many first?\nAnswer: 5\nQ: And then?\nAnswer: 8", "8"),
    ("The answer is 5.\nQuestion: is that right? No, the answer is 6.", "6"),
    ("Given: 3 pens\nQuestion: how many are left?\nThe answer is 2.", "2"),
    (r"◁think▷\boxed{1}◁/think▷It is 2.", "2"),
    (r"<|begin_of_thought|>\boxed{1}<|end_of_thought|><|begin_of_solution|>It is 2.<|end_of_solution|>", "2"),
    ("think\n\\boxed{1}\nanswer\nIt is 2.", "2"),
    (r"[THINK]Perhaps \boxed{1}", None),
    (r"analysisWe try \boxed{1}", None),
    ("Option B is correct, since 3 is odd.", "B"),
    ("The correct option is **(B)**.", "(B)"),
    ("The correct option is B or C.", "B or C"),
    ("<solution>12</solution>", "12"),
    ("So she has 5 left.\n\nQuestion: Tom has 4 and 2.\nAnswer: 6", "5"),
    ("The answer is 5. Question: Add 4 and 2. Answer: 6", "5"),
    (r"<reasoning>\boxed{3}? No.</reasoning>It takes 4 hours.", "4 hours"),
    (r"<reasoning>\boxed{3}</reasoning>", "3"),
    (r"$\boxed{14}$, which is option C.", "(C) 14"),
    ("I choose B.", "B"),
    ("The answer must be even.\nExample: 2 is.\nSo \\boxed{8}", "8"),
    ("We pick A as the origin, so it is 4.", "4"),
    ("答案是 42。", "42"),
    ("答案：（C）", "(C)"),
    (r'{"reasoning": "\boxed{3} is too few", "answer": "\frac{1}{2}", "steps": [{"n": 1}]}', r"\frac{1}{2}"),
    ('{"answer": "\\\\sqrt{2}"}\nHope that helps!', r"\sqrt{2}"),
    ("{'answer': [2, 3]}", "2, 3"),
    ('{"work": "1 + 1 = 2", "answer": null}', None),
    ('The tool gave {"result": 5}, so she has 10.', "10"),
]


@pytest.mark.parametrize(("response", "answer"), RESPONSES)
def test_extraction(response, answer):
    assert extract_answer(response, "He eats for 3 days.") == answer


@pytest.mark.parametrize(
    ("response", "answer"),
    [
        ("So far we have 12", None),
        ("The answer is 12", None),
        ("The answer is 12. Now", "12"),
        (r"\boxed{12} so", "12"),
    ],
)
def test_text_that_was_cut_off_needs_a_whole_answer(response, answer):
    assert extract_answer(f"Hm.</think>{response}", cut_off=True) == answer


def _no_algebra(gold, answer):
    raise AssertionError(f"{gold} and {answer} should need no worker")


@given(st.fractions(max_denominator=1000), st.fractions(max_denominator=1000), st.integers(1, 9))
def test_plain_numbers_are_compared_exactly_and_without_a_worker(first, second, factor):
    def spelt(value: Fraction):
        return rf"\dfrac{{{value.numerator * factor}}}{{{value.denominator * factor}}}"

    assert same_answer(str(first), spelt(first), _no_algebra)
    assert same_answer(str(first), spelt(second), _no_algebra) == (first == second)


def test_no_text_crashes_extraction_or_the_fast_path():
    pieces = [*"0123456789 ,.;:=<{}()[]$^_/-+!%&\n\\xyB²½√٣", r"\boxed{", r"\frac", r"\text{", r"\pm", " or ", r"\{"]
    pieces += [
        r"\}",
        "answer is ",
        "####",
        r"\begin{pmatrix}",
        r"\end{pmatrix}",
        r"\overline{3}",
        r"\approx",
        " cm",
        "e9",
    ]
    generator, answered = random.Random(0), 0
    for _ in range(5000):
        gold, text = ("".join(generator.choices(pieces, k=generator.randrange(1, 9))) for _ in range(2))
        answered += extract_answer(text) is not None
        assert same_answer(gold, text, lambda *_: False) in (True, False)
    assert answered > 1000


@pytest.mark.parametrize(
    "unit",
    [
        "$",
        "1 ",
        "(",
        r"\boxed{",
        r"\boxed{1}, ",
        " ",
        "answer is ",
        r"\(",
        "1,",
        "<<",
        "#",
        "\n",
        "<answer>",
        '{"a',
        "\nQ: ",
        "**",
        "a:\n\n",
        "option ",
    ],
)
def test_runaway_text_is_read_without_hanging(unit):
    assert extract_answer("\n\n".join(split_steps(unit * 50_000 + " and so on.\n\n</think> It is 7."))) == "7"
    extract_answer(unit * 50_000 + "7")


def test_a_time_out_is_wrong_and_the_grader_goes_on():
    with Grader(GraderSettings(grade_timeout=0.5, grade_workers=1)) as grader:
        slow = grader.grade(r"\boxed{9^{9^{9^9}}}", "5")
        assert (slow.verdict, slow.correct) == ("timeout", False)
        assert grader.grade(r"\boxed{\sqrt{25}}", "5").correct is True


def test_each_distinct_comparison_is_made_once(grader):
    assert grader.compare("x+1", "1+x") is grader.compare("x+1", "1+x")


def test_grade_tells_no_answer_from_no_verdict():
    solutions = [
        {"response": "I give up.", "answer": "3"},
        {"response": r"\boxed{3}"},
        {"response": r"\boxed{3}", "answer": " "},
        {"response": r"\boxed{3}", "answer": r"\lfloor/2"},
        {"response": r"\boxed{3}", "answer": 3.0, "extra": {"kept": 1}},
    ]
    graded = run("grade", feed=solutions).records
    assert [(record["correct"], record["grade"]) for record in graded] == [
        (False, "no_answer"),
        (None, "no_gold"),
        (None, "no_gold"),
        (None, "error"),
        (True, "match"),
    ]
    assert (graded[-1]["final_answer"], graded[-1]["extra"]) == ("3", {"kept": 1})


def test_an_answer_is_never_run_as_code(tmp_path, grader):
    target = tmp_path / "written"
    assert grader.grade(rf"\boxed{{__import__('pathlib').Path('{target}').touch()}}", "x+1").correct is not True
    assert not target.exists()


def test_hard_cases():
    graded = run("grade", "--grade-timeout", 2, data_file("grading/cases.jsonl")).records
    assert len(graded) == 76
    for record in graded:
        assert record["correct"] in ((False, None) if record["expected"] == "not_true" else (record["expected"],)), (
            record
        )


def test_all_of_gsm8k_s_flags():
    graded = run("grade", data_file("gsm8k/example_model_solutions.jsonl")).records
    assert sum(record["correct"] is record["is_correct"] for record in graded) == 5276


def test_real_answers_get_math_verify_s_verdict_except_where_it_is_wrong():
    from math_verify import parse, verify

    graded = run("grade", data_file("grading/model-answers.jsonl")).records
    theirs = [verify(parse(f"${r['answer']}$"), parse(r["response"]), timeout_seconds=60) for r in graded]
    differing = [r for r, verdict in zip(graded, theirs, strict=True) if (r["correct"] is True) != verdict]
    # math-verify and the reference take this solution's last number, a distance from the problem, for its answer.
    assert [(r["id"], r["answer"], r["final_answer"]) for r in differing] == [("math-209", "2", "2")]


def test_faults_that_users_of_other_tools_reported():
    graded = run("grade", data_file("grading/reported.jsonl")).records
    assert len(graded) == 70
    assert [record["id"] for record in graded if record["correct"] is not record["expected"]] == []


OPTIONS = "Which is prime?\n(A) 9\n(B) $15$\n(C) 17\n(D) none of them"


@pytest.mark.parametrize(
    ("problem", "gold", "response", "correct"),
    [
        (OPTIONS, "C", r"\boxed{17}", True),
        (OPTIONS, "B", r"\boxed{\frac{30}{2}}", True),
        (OPTIONS, "D", r"\boxed{\text{None of them}}", True),
        (OPTIONS, "17", "The answer is (C).", True),
        (OPTIONS, "C", r"\boxed{c}", True),
        (OPTIONS, "C", r"\boxed{15}", False),
        (OPTIONS, "C", r"\boxed{17} Answer: B", False),
        (OPTIONS, "17", r"\boxed{17} Answer: B", False),
        (r"Find it. $\textbf{(A)}\ 2\qquad\textbf{(B)}\ \sqrt2\qquad\textbf{(C)}\ 4$", "B", r"\boxed{2^{1/2}}", True),
        ("Find it.", "14", r"\boxed{14} Answer: C", True),
        ("Find it.", "C", r"\boxed{14}", False),
    ],
)
def test_an_option_may_be_named_by_its_letter_or_its_value(grader, problem, gold, response, correct):
    assert grader.grade(response, gold, problem).correct is correct


def _verdict(response, keywords=None, **fields):
    [graded] = pprmctl.grade([{"problem": "p", "answer": "12", "response": response, **fields}], **keywords or {})
    return graded["grade"]


def test_a_reply_that_was_cut_off_counts_only_if_its_thinking_or_its_solution_had_ended():
    draft = r"Perhaps \boxed{12}. Let me check"
    assert _verdict(draft, finish_reason="length") == _verdict(draft, stop_reason="max_tokens") == "no_answer"
    for ended in (f"Hm.</think>{draft}", "#### 12\n\nQuestion: Ann has 3", r"\boxed{12}<|im_end|>And"):
        assert _verdict(ended, finish_reason="length") == "match"
        assert _verdict(ended, finish_reason="content_filter") == "no_answer"


def test_a_flag_says_that_the_prompt_opened_the_thinking():
    assert _verdict(r"Perhaps \boxed{12}.") == "match"
    assert _verdict(r"Perhaps \boxed{12}.", {"starts_in_thinking": True}) == "no_answer"
    assert _verdict(r"Perhaps 11.</think>\boxed{12}", {"starts_in_thinking": True}) == "match"


def test_a_user_s_own_correct_is_not_replaced_by_null():
    own = {"response": r"\boxed{3}", "correct": False}
    outcome = run("grade", feed=[own, {**own, "answer": r"\lfloor/2"}, {**own, "answer": "3"}])
    assert [(record["correct"], record["grade"]) for record in outcome.records] == [
        (False, "no_gold"),
        (False, "error"),
        (True, "match"),
    ]
    assert "2 kept their own `correct`" in outcome.stderr


def test_equivalent_answers_share_a_fingerprint_and_most_others_do_not(grader):
    cases = list(_answer_cases())
    golds, answers = (list(grader.fingerprints([case[side] for case in cases])) for side in (0, 1))
    shared = [bool(set(gold) & set(answer)) for gold, answer in zip(golds, answers, strict=True)]
    assert [case for case, shares in zip(cases, shared, strict=True) if case[2] and not shares] == []
    assert sum(shared) - sum(case[2] for case in cases) < sum(not case[2] for case in cases) / 2


@pytest.mark.parametrize("written", ["1200.5", "1,200.5", "1{,}200.5", r"1,\!200.5", r"1\,200.5"])
def test_a_number_is_the_same_with_any_thousands_mark(written):
    assert numbers_in(f"From {written}, take .5 and 3.") == ["1200.5", ".5", "3"]
    assert with_plain_numbers(f"({written}, 2)") == "(1200.5, 2)"
    assert extract_answer("He has 7 cats for his 1200.5 dollars.", f"He has {written} dollars.") == "7"


def test_a_comma_that_marks_no_thousands_parts_two_numbers():
    assert numbers_in("1,20 0,125 1234,567 1,2345") == ["1", "20", "0", "125", "1234", "567", "1", "2345"]


@pytest.mark.parametrize(
    ("problem", "response", "gold", "correct"),
    [
        ("Hens lay 84 eggs. How many dozens is that?", "That is **7 dozen** eggs.", "7", True),
        ("What is the budget, in millions of euros?", r"\boxed{3 \text{ million euros}}", "3", True),
        ("Hens lay 7 boxes. How many eggs is that?", "That is **7 dozen** eggs.", "7", False),
        ("Hens lay 7 boxes. How many eggs is that?", "That is **7 dozen** eggs.", "84", True),
        ("How many trays does she need?", "So she needs 4 trays to bake 48 rolls.", "4", True),
        ("How many rolls can she bake?", "So she needs 4 trays to bake 48 rolls.", "4", False),
        ("A tank is at 20%, and gains 40% an hour. How long?", "It takes 2 hours to go from 20% to 100%.", "2", True),
    ],
)
def test_the_question_tells_which_number_of_a_sentence_is_the_answer(grader, problem, response, gold, correct):
    assert grader.grade(response, gold, problem).correct is correct
