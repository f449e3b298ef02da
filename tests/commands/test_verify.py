"""The `verify` command: its fields, support, order, resuming, and its figures on labelled data."""

from types import SimpleNamespace

import pytest

import pprmctl
from pprmctl.checks.step_checks import StepCheck
from pprmctl.checks.support import support
from pprmctl.records.signals import Signal
from pprmctl.records.tree import rated_states
from pprmctl.signals.checker import Checker, rating_of, verify_solutions
from pprmctl.signals.code_checker import CodeChecker
from pprmctl.signals.settings import TranslationSettings
from tests.support.helpers import as_lines, count_lines, data_file, read_jsonl, run, start, wait_until

PROBLEM = "A box holds 7 rows of 8 eggs, and 6 break. How many are left?"


def solution(name, *steps, **fields):
    return {"id": name, "problem_id": "eggs", "problem": PROBLEM, "steps": list(steps), **fields}


SOLUTIONS = [
    solution("a", "Count them first.", "7 * 8 = 56 eggs.", "56 - 6 = 50 are left."),
    solution("b", r"There are $8 \times 7 = 56$.", r"So $\boxed{\frac{100}{2}}$ remain."),
    solution("c", "7 x 8 = 54 eggs.", "54 - 6 = 48 are left."),
]


def test_the_command_adds_checks_support_and_consistency():
    outcome = run("verify", feed=SOLUTIONS)
    a, b, c = outcome.records
    assert [record["step_checks"] for record in (a, b, c)] == [[None, 1, 1], [1, None], [0, 1]]
    assert c["step_failures"] == ["7 x 8 is 56, not 54", None]
    assert [record["step_support"] for record in (a, b, c)] == [[None, 0.5, 0.5], [0.5, 0.5], [0, 0]]
    assert [record["step_consistency"] for record in (a, b, c)] == [[0.5, 0.75, 0.75], [0.75, 0.5], [0, 0.5]]
    assert a["sources"] == dict.fromkeys(("step_checks", "step_support", "step_consistency"), "verify")
    assert "1 with a failed check" in outcome.stderr


def test_support_is_the_share_of_peers_that_derive_the_result():
    """CCPO's Eq. 3 with K = 5: three peers derive 56, one derives 48, and none derives 49."""
    peers = [{"56", "50"}, {"54", "48"}, {"56"}, set(), {"15", "56", "50"}]
    assert [support(result, peers) for result in ("56", "48", "49")] == [3 / 5, 1 / 5, 0]


def test_without_peers_the_checks_decide():
    (alone,) = verify_solutions(SOLUTIONS[:1])
    assert (alone["step_support"], alone["step_consistency"]) == ([None] * 3, [0.5, 1, 1])
    without = verify_solutions(SOLUTIONS, peers=0)[0]
    assert without["sources"]["step_consistency"] == "verify peers=0"
    assert {**without, "sources": alone["sources"]} == alone
    assert "step_checks" not in SOLUTIONS[0]


def test_a_branch_gets_support_but_gives_none():
    first, branch = verify_solutions([SOLUTIONS[0], {**SOLUTIONS[1], "branch": 1}])
    assert (first["step_support"], branch["step_support"]) == ([None] * 3, [1, 1])


def test_peers_are_chosen_whatever_the_order():
    many = [solution(f"s{index}", f"7 * 8 = {56 - index % 3}") for index in range(12)]
    verified = verify_solutions(many, peers=4)
    assert verified == verify_solutions(many[::-1], peers=4)[::-1]
    assert {record["step_support"][0] for record in verified} <= {0, 0.25, 0.5, 0.75, 1}


def test_checks_may_come_from_another_source():
    small = SimpleNamespace(name="small", revision=None, capacity=1)
    checker = CodeChecker(small, None, TranslationSettings(), peers=5)
    record = checker.annotate(SOLUTIONS[2], rating_of([StepCheck(1), StepCheck(0, "no")], [None, None]))
    assert (record["step_consistency"], record["step_failures"]) == ([1, 0], [None, "no"])
    assert record["sources"]["step_checks"] == "verify small"


def test_as_renames_every_field():
    (record,) = run("verify", "--as", "plain", feed=SOLUTIONS[2:]).records
    assert (record["plain"], record["plain_checks"]) == ([0, 1], [0, 1])
    assert not any(name.startswith("step_") for name in record)
    run("verify", "--as", "steps", feed=SOLUTIONS, status=2)


def test_a_record_without_steps_is_bad_input():
    assert "`steps`" in run("verify", feed=[{"problem": PROBLEM}], status=1).stderr


def sums(count):
    return [{"id": f"p{n}", "problem": f"Double {n}.", "steps": [f"{n} + {n} = {2 * n + n % 2}"]} for n in range(count)]


def test_workers_give_the_same_records():
    records = run("verify", "--workers", 2, feed=sums(300)).records
    assert records == run("verify", "--workers", 1, feed=sums(300)).records
    assert [record["step_checks"] for record in records] == [[1], [0]] * 150


def test_a_checker_with_workers_can_be_entered_again():
    checker = Checker(workers=2)
    with checker:
        pass
    with checker:
        assert [rating.values for rating in checker.rate(sums(200))] == [[1], [0]] * 100


def test_a_killed_run_resumes(tmp_path):
    output = tmp_path / "out.jsonl"
    with start("verify", "--grouped", "-o", output) as process:
        process.stdin.write(as_lines(sums(6)).encode())
        process.stdin.flush()
        wait_until(lambda: count_lines(tmp_path / "out.jsonl.partial.log") > 3)
        process.kill()
    assert "done before resuming" in run("verify", "--grouped", "-o", output, feed=sums(10)).stderr
    assert read_jsonl(output) == run("verify", feed=sums(10)).records


def test_no_heavy_library_is_imported():
    report = run("verify", feed=[solution("a", r"$\sqrt{2} = 3$")], env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    imported = {line.rpartition("|")[2].strip() for line in report.splitlines()}
    assert "mpmath" in imported
    assert not imported & {"sympy", "torch", "transformers"}


@pytest.mark.parametrize(
    ("name", "least"),
    [("processbench/gsm8k.json", 0.15), ("processbench/math.json", 0.33), ("labelled/mr-gsm8k.json", 0.38)],
)
def test_checks_find_first_errors_and_leave_correct_solutions_alone(name, least):
    verified = run("verify", "--workers", 1, data_file(name)).stdout
    (subset,) = run("eval", "processbench", "--signal", "step_checks", feed=verified).result["subsets"].values()
    assert subset["f1"] >= least
    assert subset["correct_accuracy"] >= 0.99


def test_support_reads_a_thousands_mark_in_latex():
    pair = verify_solutions([solution("a", "There are $1{,}200$ eggs."), solution("b", "There are 1200 eggs.")])
    assert [record["step_support"] for record in pair] == [[1], [1]]


def test_lack_of_support_ranks_a_step_lower_but_never_flags_it():
    answers = [solution(f"s{index}", "Count them.", f"The answer is {n}.") for index, n in enumerate((41, 49, 49, 49))]
    new = run("verify", feed=[each | {"label": -1} for each in answers]).records
    assert new[0]["step_consistency"] == [0.5, 0.25] and new[1]["step_consistency"][1] > 0.5
    for records in new, [each | {"sources": None} for each in new]:
        assert pprmctl.stats(records)["signals"]["step_consistency"]["flagged"] == 0
        for signal in "step_consistency", "step_support":
            assert not list(pprmctl.select_pairs(records, signal=signal))
        assert pprmctl.eval_processbench(records)["subsets"]["all"]["correct_accuracy"] == 1
        assert next(pprmctl.export(records, to="trl-stepwise"))["labels"] == [True, True]
        states = rated_states(records, Signal.of(records[0], "step_consistency"))
        assert min(state.value for state in states.values()) == 0.5  # the targets of a soft loss
