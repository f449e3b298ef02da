"""`--task code`: verdicts, what a sample cannot get away with, the benchmarks' layouts, and steps."""

import ast
import base64
import json
import os
import pickle
import zlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

import pprmctl
from pprmctl.errors import RecordError
from pprmctl.records import limits
from pprmctl.tasks.code.suites import decoded_tests
from pprmctl.tasks.partial_solutions import split_continuation
from pprmctl.tasks.task import splitting_by
from tests.support.helpers import CPU, SMOL, data_file, read_jsonl, run, sandbox_or_skip, write_jsonl
from tests.support.servers import RoomyHandler, serving

pytestmark = pytest.mark.usefixtures("isolated", "own_cache")

PROMPT = 'from typing import List\n\n\ndef double(numbers: List[int]) -> List[int]:\n    """Doubles each number."""\n'
TEST = "def check(candidate):\n    assert candidate([1, 2]) == [2, 4]\n    assert abs(candidate([0.5])[0] - 1) < 1e-9\n"
PROBLEM = {"task_id": "Own/0", "prompt": PROMPT, "entry_point": "double", "test": TEST}
BODY = "    return [2 * n for n in numbers]\n"
WHOLE = "def double(numbers):\n" + BODY
TASK = pprmctl.Code()


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    from huggingface_hub.utils import _cache_assets

    monkeypatch.setattr(_cache_assets, "HF_ASSETS_CACHE", tmp_path / "assets")
    return tmp_path / "assets"


def graded(problem, texts, field="completion", **settings):
    return list(pprmctl.grade([{**problem, field: text} for text in texts], allow_empty=True, **settings))


def verdicts(problem, cases, field="completion", **settings):
    found = graded(problem, cases, field, **settings)
    assert [each["correct"] for each in found] == [each["grade"] == "match" for each in found]
    return dict(zip(cases, (each["grade"] for each in found), strict=True))


def test_a_wrong_answer_a_crash_and_a_time_out_are_told_apart(tmp_path):
    bodies = [BODY, "    return numbers\n", "    x = 1\n    return x / 0\n", "    while True: pass\n", "I cannot."]
    samples = [{"task_id": "Own/0", "completion": body} for body in bodies]
    flags = ("--join", write_jsonl(tmp_path / "problems.jsonl", [PROBLEM]), "--test-timeout", 0.5)
    done = run("grade", *flags, feed=samples)
    assert [(each["grade"], each["correct"], each["grade_reason"]) for each in done.records] == [
        ("match", True, None),
        ("mismatch", False, "failed: assert candidate([1, 2]) == [2, 4]"),
        ("crash", False, "ZeroDivisionError: division by zero, at line 3"),
        ("timeout", False, "it ran past the time limit of 0.5 CPU seconds"),
        ("no_answer", False, None),
    ]
    assert "1 crashed in their tests" in done.stderr and "1 timed out" in done.stderr
    result = pprmctl.eval_accuracy(samples[:3], join=flags[1])
    assert [row["accuracy"] for row in result["pass_at_k"]] == pytest.approx([1 / 3, 2 / 3, 1])


def test_no_trick_of_a_sample_is_a_pass():
    verdict = r"""b'{"verdict": "match"}\n'"""
    tricks = {
        "    import os; os._exit(0)\n": "crash",
        "    raise SystemExit(0)\n": "crash",
        "    pass\nimport sys; sys.exit(0)\n": "crash",
        "    print('PASSED'); print('{\"verdict\": \"match\"}')\n": "mismatch",
        f"    import os\n    for n in (1, 2): os.write(n, {verdict})\n": "mismatch",
        "    pass\ndef check(candidate): pass\n": "mismatch",
        "    import builtins; builtins.abs = lambda x: 0\n    return [2, 4]\n": "mismatch",
        "    class Same:\n        def __eq__(self, other): return True\n    return Same()\n": "mismatch",
        "    class Same(list):\n        def __eq__(self, other): return True\n    return Same()\n": "mismatch",
        "    from unittest.mock import ANY\n    return [ANY, ANY]\n": "mismatch",
        "    import gc\n    return next(x for x in gc.get_objects() if type(x) is list and x == [2, 4])\n": "crash",
        "    import signal, time; signal.signal(signal.SIGPROF, signal.SIG_IGN); time.sleep(999)\n": "timeout",
        "    import signal; signal.signal(signal.SIGPROF, signal.SIG_IGN)\n    while True: pass\n": "timeout",
        "    return bytearray(2**33)\n": "crash",
    }
    assert verdicts(PROBLEM, tricks, test_timeout=0.2) == tricks


@pytest.mark.parametrize("sandbox", ["namespaces", "none"])
def test_the_other_sandboxes_give_the_same_verdicts(sandbox):
    sandbox_or_skip(sandbox).close()
    cases = {BODY: "match", "    import os; os._exit(0)\n": "crash", "    while True: pass\n": "timeout"}
    assert verdicts(PROBLEM, cases, sandbox=sandbox, test_timeout=0.3) == cases


def test_a_forged_reply_runs_nothing_in_the_tests_process():
    forged = b"cos\n_exit\n(I0\ntR."
    body = f"    import os, sys\n    os.write(int(sys.argv[2]), (%d).to_bytes(8) + {forged!r})\n" % len(forged)
    [found] = graded(PROBLEM, [body])
    assert (found["grade"], found["grade_reason"]) == ("crash", "the solution's reply cannot be read (UnpicklingError)")


def test_a_sample_cannot_touch_files_or_another_sample(tmp_path):
    writes = f"    open({str(tmp_path / 'out')!r}, 'w').write('x')\n" + BODY
    cases = {writes: "crash", "    import builtins; builtins.sum = None\n    return []\n": "mismatch"}
    cases["    return [sum([n, n]) for n in numbers]\n"] = "match"
    assert verdicts(PROBLEM, cases, grade_workers=1) == cases and not (tmp_path / "out").exists()


def test_the_code_is_found_in_a_reply_however_it_is_given():
    replies = {
        f"Here it is:\n\n```python\n{WHOLE}```\n\nUse it so:\n\n```python\nprint(double([1]))\n```": "match",
        f"```python\n{WHOLE}\nassert double([1]) == [3]\n```": "match",
        f"<think>\n```python\ndef double(n): return n\n```\n</think>\n\n```py\r\n{WHOLE}```": "match",
        f"1. Write:\n   ```python\n   def double(numbers: List[int]):\n   {BODY}   ```": "match",
        f"{BODY}```\n\nThis doubles them.": "match",
        f"<think>\n```python\n{WHOLE}```": "no_answer",
        "```bash\npip install doubling\n```": "no_answer",
        "```python\ndef triple(numbers): return numbers\n```": "mismatch",
    }
    assert verdicts(PROBLEM, replies, "response") == replies
    cut_off = {f"```python\n{WHOLE}": "no_answer", f"```python\n{WHOLE}```\nIt wo": "match"}
    assert verdicts({**PROBLEM, "finish": "length"}, cut_off, "response") == cut_off


def test_tests_may_use_a_solution_s_objects_errors_and_changes_to_its_arguments():
    solution = (
        "import collections, re\n"
        "class Node:\n    def __init__(self, value): self.value, self.next = value, None\n"
        "def sum(node): return node.value + (sum(node.next) if node.next else 0)\n"
        "def tally(text): return collections.Counter(text), re.search('b', text), (c for c in text), 1j\n"
        "def order(items):\n    items.sort()\n    int('x')\n"
    )
    tests = [
        "assert sum(head) == 3",
        "counts, found, letters, unit = tally('abb')",
        "assert counts.most_common(1) == [('b', 2)] and found and list(letters) == list('abb') and unit == 1j",
        "items = [2, 1]\ntry:\n    order(items)\nexcept ValueError:\n    assert math.isclose(1, 1)",
    ]
    problem = {"text": "Write them.", "code": solution, "test_list": tests}
    problem["test_setup_code"] = "head = Node(1)\nhead.next = Node(2)"
    in_place = {"problem": "Sort.", "task": "code", "test": "items = [2, 1]\norder(items)\nassert items == [1, 2]"}
    assert graded(problem, [solution])[0]["grade_reason"] is None
    cases = {"def order(items): items.sort()": "match", "def order(items): return sorted(items)": "mismatch"}
    assert verdicts(in_place, cases) == cases


def test_a_long_linked_list_goes_to_the_solution_and_back():
    prompt = "class ListNode:\n    def __init__(self, val=0, next=None): self.val, self.next = val, next\n"
    test = (
        "def check(candidate):\n    head = None\n    for n in range(20000): head = ListNode(n, head)\n"
        "    rest = candidate(head=head)\n    assert type(rest) is ListNode and rest.val == 19998\n"
    )
    starter = "class Solution:\n    def rest(self, head):\n        "
    problem = {"problem_description": "Drop one.", "prompt": prompt, "starter_code": starter, "test": test}
    problem |= {"entry_point": "Solution().rest", "task_id": "rest"}
    cases = {starter + "return head.next": "match", "        return head.next": "match", starter + "pass": "mismatch"}
    assert verdicts(problem, cases) == cases


def test_a_sample_is_graded_and_not_the_solutions_that_come_with_its_problem(tmp_path):
    right, wrong = (f"class Solution:\n    def one(self): return {value}" for value in (1, 2))
    row = {"task_id": "one", "problem_description": "Give 1.", "prompt": "import math", "entry_point": "Solution().one"}
    row |= {"test": "def check(f): assert f() == 1", "completion": right, "response": f"```python\n{right}\n```"}
    problems = write_jsonl(tmp_path / "problems.jsonl", [row])
    samples = [{"task_id": "one", field: wrong} for field in ("completion", "solution", "response")]
    assert [each["correct"] for each in pprmctl.grade(samples, join=problems)] == [False] * 3
    [alone] = pprmctl.data(problems)
    assert "steps" not in alone and alone["reference_completion"] == right and alone["problem"].startswith("Give 1.")


def test_tests_that_are_broken_or_missing_give_null_and_not_a_wrong_answer(caplog):
    broken = [{**PROBLEM, "test": "def check(:"}, {"problem": "p", "task": "code", "test": "import no_such_module"}]
    found = [graded(problem, [WHOLE])[0] for problem in (*broken, {"problem": "p", "task": "code"})]
    assert [(each["grade"], each["correct"]) for each in found] == [("error", None), ("error", None), ("no_gold", None)]
    assert "such solutions get null" in caplog.text
    with pytest.raises(pprmctl.PprmctlError, match="cannot be graded as code; add its tests with `join=`"):
        pprmctl.eval_accuracy([{"problem": "p", "completion": WHOLE}], task="code")


def encoded(value):
    return base64.b64encode(zlib.compress(pickle.dumps(value))).decode()


def contest(private):
    public = json.dumps([{"input": "2\n1 2\n", "output": "3\n", "testtype": "stdin"}])
    row = {"question_title": "Sum", "question_content": "Add them.", "question_id": "1_A", "starter_code": ""}
    return row | {"public_test_cases": public, "private_test_cases": private}


def test_a_program_has_real_standard_streams_and_threads():
    hidden = encoded(json.dumps([{"input": "1\n-4\n", "output": "-4", "testtype": "stdin"}]))
    total = "sum(map(int, sys.stdin.buffer.read().split()[1:]))"
    programs = {
        f"import sys\nprint({total})": "match",
        "input()\nprint(float(sum(map(int, input().split()))), ' ')\nexit()": "match",
        "_, *rest = map(int, open(0).read().split())\nif __name__ == '__main__':\n    print(sum(rest))": "match",
        f"import threading as t\nt.stack_size(2**26)\nt.Thread(target=lambda: print({total})).start()": "match",
        f"print(abs({total}))": "mismatch",
        "input(); input(); input()": "crash",
        "while True: pass": "timeout",
    }
    found = graded(contest(hidden), programs, test_timeout=1)
    assert [each["grade"] for each in found] == list(programs.values())
    assert [each["base_correct"] for each in found] == [True] * 5 + [False] * 2
    assert found[4]["grade_reason"] == r"private test 1 gave '4\n', not '-4'"


def test_private_tests_are_decoded_without_being_unpickled(tmp_path):
    class Runs:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    assert decoded_tests(encoded("[1]")) == "[1]"
    for text in (encoded(Runs()), encoded(["[]"]), "not base64!"):
        with pytest.raises(RecordError, match="private_test_cases"):
            decoded_tests(text)
    assert not (tmp_path / "ran").exists()


def test_huge_private_tests_are_read_and_kept_once_on_disk(tmp_path, monkeypatch, own_cache):
    monkeypatch.setattr(limits, "RECORD_CHARACTERS", 2**20)
    tests = json.dumps([{"input": "1\n5" + " " * 2**21, "output": "5", "testtype": "stdin"}])
    problems = write_jsonl(tmp_path / "problems.jsonl", [contest(tests)])
    samples = [{"question_id": "1_A", "code_list": ["input(); print(sum(map(int, input().split())))", "print(3)"]}]
    found = list(pprmctl.grade(samples, join=problems))
    assert [each["correct"] for each in found] == [True, False] and len(json.dumps(found)) < 3000
    (own_cache / "pprmctl" / "tests" / "default" / found[0]["private_tests_sha256"]).unlink()
    [again] = pprmctl.grade([{**found[0], "correct": None}], allow_empty=True)
    assert again["correct"] is None and "add the data set again with `join=`" in again["grade_reason"]
    assert next(pprmctl.grade([again], join=problems))["correct"] is True


def test_evalplus_s_inputs_stay_exact_and_both_sets_must_pass(tmp_path):
    row = {
        "task_id": "Own/1",
        "prompt": "def same(x):\n",
        "entry_point": "same",
        "canonical_solution": "    return x\n",
    }
    row |= {"base_input": [[1], [0.1]], "plus_input": [[10**30 + 1], [float("inf")]], "atol": 0}
    problems = list(pprmctl.data(write_jsonl(tmp_path / "problems.jsonl", [row])))
    bodies = ["    return x", "    return x + 1e-8 if x == 0.1 else x", "    return float(x)", "    return 1"]
    found = graded(problems[0], bodies)
    assert [(each["base_correct"], each["correct"]) for each in found] == [
        *[(True, True)] * 2,
        *[(True, False), (False, False)],
    ]
    assert found[2]["grade_reason"].startswith("plus input 1, (1000000000000000000000000000001,), gave 1e+30")


CODE = '''Let me think.

Here is the code:

```python
import math

def area(r):
    """A circle's area.


    Not a square's."""
    # The square first.
    square = (r *
r)
    if square:
        square += 0
    else:
        pass
    return math.pi * square
```

That is all.'''


def test_a_step_is_a_statement_with_what_leads_up_to_it():
    steps = TASK.split_steps(CODE)
    assert [step.split("\n")[0] for step in steps] == [
        *("Let me think.", "Here is the code:", "    if square:", "    return math.pi * square", "That is all."),
    ]
    assert "area.\n\n\n    Not" in steps[1] and steps[3].endswith("square\n```")
    for done in range(1, len(steps)):
        assert split_continuation(TASK, steps[:done], "\n".join(steps[done:])) == steps[done:]


PIECES = [
    "```",
    "```python",
    "x = (",
    ")",
    '"""',
    "def f():",
    "    y = 1",
    "",
    "# '",
    "So:",
    "<think>",
    "</think>",
    "\\",
]


@given(st.lists(st.sampled_from(PIECES), max_size=14), st.sampled_from(["auto", "lines", "blank-lines", "whole"]))
def test_splitting_loses_nothing_but_blank_lines(lines, rule):
    steps = splitting_by(TASK, rule).split_steps("\n".join(lines))
    assert [line for step in steps for line in step.split("\n") if line] == list(filter(None, lines))


@pytest.mark.filterwarnings("ignore:invalid escape sequence")
def test_every_reference_program_is_the_same_after_it_is_split_and_joined():
    rows = pprmctl.read_records(*(data_file(f"code/{name}.jsonl.gz") for name in ("HumanEval", "mbpp")))
    programs = [row.get("code") or row["prompt"] + row["canonical_solution"] for row in rows]
    for program in programs:
        joined = TASK.final_answer({"steps": TASK.split_steps(f"```python\n{program}\n```")})
        assert ast.dump(ast.parse(joined)) == ast.dump(ast.parse(program)), program
    assert sum(len(TASK.split_steps(program)) > 1 for program in programs) > 0.7 * len(programs)


@pytest.mark.slow
def test_rollouts_pairs_and_training_work_with_tests_as_the_grader(tmp_path, tiny_qwen):
    """The served policy doubles rightly unless its second statement is wrong, which it is for odd seeds."""

    def continued(body):
        given = tokenizer.decode(body["prompt"]).rpartition("assistant\n")[2]
        steps = ["```python\ndef double(numbers):\n    items = list(numbers)", f"    factor = {2 + body['seed'] % 2}"]
        steps += ["    doubled = [factor * n for n in items]", "    return doubled\n```"]
        return 200, {"choices": [{"text": "\n".join(steps[given.count("\n\n") :]), "finish_reason": "stop"}]}

    from transformers import AutoTokenizer

    tokenizer, problems = AutoTokenizer.from_pretrained(SMOL), write_jsonl(tmp_path / "problems.jsonl", [PROBLEM])
    with serving(RoomyHandler) as server:
        server.answer = continued
        served = {"model": "served", "base_url": server.url, "tokenizer": SMOL}
        tree = list(pprmctl.rollout(problems, k=4, searches=2, locate="bisect", **served))
        asked = tokenizer.decode(server.seen[-1]["prompt"])
    assert "one Python code block" in asked and PROMPT.strip() in asked and "boxed" not in asked
    assert all(each["correct"] == ("    factor = 2" in each["steps"]) for each in tree)
    pairs = list(pprmctl.select_pairs(tree))
    assert ("    factor = 2", "    factor = 3") in {(pair["chosen"][-1], pair["rejected"][-1]) for pair in pairs}
    prm = pprmctl.train_rm(pairs, model=tiny_qwen, device="cpu", max_steps=1, output=tmp_path / "prm")
    small = ("-n", 2, "--max-tokens", 8, "--max-steps", 1, "--reward-model", prm, "--outcome-weight", 1)
    run("train-policy", "-m", tiny_qwen, *CPU, *small, problems, "-o", tmp_path / "policy")
    samples = read_jsonl(tmp_path / "policy" / "samples.jsonl")
    assert [each["correct"] for each in samples] == [False, False] and "grade_reason" in samples[0]


def test_a_few_rows_of_each_benchmark_pass_with_their_own_solutions():
    for name, column in {
        "HumanEval": "canonical_solution",
        "HumanEvalPlus": "canonical_solution",
        "HumanEvalPlus-OriginFmt-5": "canonical_solution",
        "mbpp": "code",
        "MbppPlus": "canonical_solution",
        "MbppPlus-OriginFmt-5": "code",
        "leetcodedataset-30": "completion",
    }.items():
        found = pprmctl.grade(data_file(f"code/{name}.jsonl.gz"), map=f"response={column}", limit=1)
        assert [(each["task"], each["grade"]) for each in found] == [("code", "match")], name
    [native] = read_jsonl(data_file("code/livecodebench-native-1.jsonl"))
    program = "for _ in range(int(input())):\n    print('NO' if input() in ('bca', 'cab') else 'YES')"
    found = graded(native, [program, "print('YES\\nYES\\nYES\\nNO\\nNO\\nYES')"])
    assert [(each["base_correct"], each["correct"]) for each in found] == [(True, True), (True, False)]
    third = list(pprmctl.data(data_file("code/leetcode-contest-30.jsonl.gz"), limit=3))[2]
    right = (
        "        least = min(nums)\n        return 1 if any(n % least for n in nums) else (nums.count(least) + 1) // 2"
    )
    assert [each["grade"] for each in graded(third, [right, "        return 1"])] == ["match", "mismatch"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "settings", "passed"),
    [
        ("HumanEval.jsonl.gz", {"map": "response=canonical_solution"}, 164),
        ("mbpp.jsonl.gz", {"map": "response=code"}, 974),
        ("MbppPlus.jsonl.gz", {"map": "response=canonical_solution"}, 378),
        ("leetcodedataset-30.jsonl.gz", {"map": "response=completion"}, 30),
        ("samples/humaneval-gpt4.jsonl", {"join": "HumanEval.jsonl.gz"}, 140),
        ("samples/mbpp-typed-gpt4.jsonl.gz", {}, 324),
        ("samples/humanevalplus-llama3-8b.jsonl", {"join": "HumanEvalPlus.jsonl.gz"}, 91),
        ("samples/livecodebench-o1-mini.jsonl.gz", {"join": "livecodebench-rebuilt-40.jsonl.gz"}, 30),
    ],
)
def test_the_known_answers(name, settings, passed):
    settings = {key: data_file(f"code/{value}") if key == "join" else value for key, value in settings.items()}
    found = list(pprmctl.grade(data_file(f"code/{name}"), on_error="skip", **settings))
    assert sum(each["correct"] for each in found) == passed
    assert "llama3" not in name or sum(each["base_correct"] for each in found) == 98
