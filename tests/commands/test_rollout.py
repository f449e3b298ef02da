"""`rollout` on the tests' policy, whose first errors are known."""

import json
import signal

from tests.support import task
from tests.support.helpers import CPU, count_lines, read_jsonl, run, start, wait_until


def test_rollout_finds_the_true_first_error(tree):
    searched = [record for record in read_jsonl(tree) if record["branch"] and record["correct"] is False]
    found = [r["step_values"].index(0) >= task.first_error(r["problem"], r["steps"]) for r in searched]
    assert len(found) > 20 and sum(found) / len(found) > 0.8


def test_a_killed_rollout_resumes_to_the_same_file(tmp_path, policy, problems, tree):
    command = (
        "rollout",
        "-m",
        policy,
        *CPU,
        "--locate",
        "bisect",
        "-k",
        8,
        "--searches",
        4,
        "--max-tokens",
        48,
        "-o",
        tmp_path / "tree",
    )
    with start(*command) as process:
        process.stdin.write(problems.read_bytes())
        process.stdin.flush()
        wait_until(lambda: count_lines(tmp_path / "tree.partial.log") > 10)
        process.terminate()
        assert process.wait(60) == 128 + signal.SIGTERM
    assert "--rollouts was 8 and is now 4" in run(*command, "-k", 4, problems, status=1).stderr
    assert "done before resuming" in run(*command, problems).stderr
    assert (tmp_path / "tree").read_bytes() == tree.read_bytes()


def test_rollout_labels_given_solutions_and_streams_them_when_grouped(policy):
    solution = {"problem": "1+2+3+4", "answer": "0", "steps": ["1+2=3", "3+3=7", "7+4=1", r"\boxed{1}"], "label": 1}
    with start("rollout", "-m", policy, *CPU, "--locate", "every", "--grouped", "--as", "mc", "-k", 64) as process:
        process.stdin.write(f"{json.dumps(solution)}\n{json.dumps({**solution, 'problem': '1+1+1+1'})}\n".encode())
        process.stdin.flush()
        record = json.loads(process.stdout.readline())
        process.communicate(timeout=120)
    assert (record["mc_rollouts"], record["correct"], record["label"]) == ([64, 64, 64, 0], False, 1)
    assert record["mc"][0] > 0.25 > max(record["mc"][1:])
    assert record["sources"]["mc"].startswith("rollout ")
