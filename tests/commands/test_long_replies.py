"""A limit of tokens that the user did not choose never makes a reply wrong, and a reply that never ends is bounded."""

import gzip
import json
from concurrent.futures import Future

import pytest

import pprmctl
from tests.support.helpers import data_file, run
from tests.support.replaying import replaying

BOUND = 65_536
PROBLEMS = [{"id": f"p{index}", "problem": f"What is {index} + 0?", "answer": str(index)} for index in range(20)]


def _thinking(problem, tokens):
    return f"<think>{'so ' * tokens}</think>It is \\boxed{{{problem.split()[2] if ' ' in problem else 0}}}."


def _endless(_):
    return "<think>" + "and so on " * BOUND


def test_real_traces_score_at_the_defaults_as_they_do_with_room():
    with gzip.open(data_file("long-reasoning/r1.jsonl.gz")) as file:
        traces = list(map(json.loads, file))
    problems = [{"problem": trace["problem"], "answer": trace["answer"]} for trace in traces]
    with replaying(lambda asked: next((each["response"] for each in traces if each["problem"] in asked), "")) as server:
        limits = ({}, {"max_tokens": 1_000_000}, {"max_tokens": 2048})
        usual, roomy, cut = (pprmctl.eval_accuracy(problems, **server.keywords, **limit) for limit in limits)
    assert usual["accuracy"] == roomy["accuracy"] > 0.8 > 0.5 > cut["accuracy"] and usual["truncated"] == 0


def test_a_model_that_never_stops_costs_the_bound_and_its_grade_says_so():
    with replaying(_endless) as server:
        [solution] = run("sample", *server.flags, feed=PROBLEMS[:1]).records
    assert server.tokens == [1, BOUND]
    assert (solution["correct"], solution["grade_reason"]) == (False, "cut off at the limit of 65,536 tokens")


def test_a_loop_of_short_paragraphs_gives_a_record_that_other_commands_take():
    with replaying(lambda _: "So.\n\n" * BOUND) as server:
        [solution] = pprmctl.grade(pprmctl.sample(PROBLEMS[:1], **server.keywords))
    assert len(solution["steps"]) == 256 and "".join(solution["steps"]).count("So.") == (3 * BOUND + 2) // 5


def test_a_budget_shortens_no_reply_and_is_not_held_up_by_the_bound():
    def reply_to(problem):
        return _thinking(problem, 5000 if " 18 " in problem else 100)

    with replaying(reply_to) as server:
        whole = list(pprmctl.sample(PROBLEMS, n=2, **server.keywords))
        server.tokens.clear()
        assert list(pprmctl.sample(PROBLEMS, n=2, budget=100_000, **server.keywords)) == whole
        assert all(solution["correct"] for solution in whole)
        server.tokens.clear()
        # The long problem does not fit, and is left undone rather than made wrong.
        assert list(pprmctl.sample(PROBLEMS, n=2, budget=9000, **server.keywords)) == whole[:36]
        assert sum(server.tokens) - 1 <= 9000


class Thinker(pprmctl.Generator):
    """Ends right after 3,000 tokens, if it is given as many."""

    spent = 0

    def submit(self, request):
        whole = pprmctl.Completion("So it is.\n\n\\boxed{0}", 3000, "stop")
        reply = whole if request.max_tokens >= 3000 else pprmctl.Completion("So", request.max_tokens, "length")
        self.spent += request.n * reply.tokens
        (future := Future()).set_result([reply] * request.n)
        return future


@pytest.mark.parametrize(("most", "value"), [(None, 1.0), (30_000, 1.0), (8000, None)])
def test_rollouts_never_fail_for_want_of_room(most, value):
    solution, model = {**PROBLEMS[0], "steps": ["A sound step.", "\\boxed{1}"]}, Thinker()
    [found] = pprmctl.rollout([solution], model=model, k=4, locate="every", max_tokens_per_problem=most)
    assert found["step_values"][0] == value and model.spent <= (most or 24_000)


@pytest.mark.parametrize(
    "refusal",
    [
        "Invalid max_tokens value, the valid range of max_tokens is [1, 8192]",
        "max_tokens is too large: 65536. This model supports at most 8192 completion tokens",
        "max_tokens: 65536 > 8192, which is the most for model-2025-03-01",
    ],
)
def test_a_host_that_allows_fewer_tokens_is_asked_for_as_many_as_it_allows(refusal):
    with replaying(lambda problem: _thinking(problem, 8000)) as server:
        usual = server.answer
        server.answer = lambda body: usual(body) if body["max_tokens"] <= 8192 else (400, {"error": refusal})
        assert pprmctl.eval_accuracy(PROBLEMS[:3], **server.keywords)["accuracy"] == 1


def test_a_server_with_too_small_a_context_for_thinking_is_refused_unless_the_user_sets_a_limit():
    with replaying(lambda problem: _thinking(problem, 5000), max_model_len=4096) as server:
        assert "--max-tokens" in run("eval", "accuracy", *server.flags, feed=PROBLEMS, status=1).stderr
        assert pprmctl.eval_accuracy(PROBLEMS, max_tokens=4096, **server.keywords)["truncated"] == 20
    with replaying(lambda _: "and so on " * BOUND, max_model_len=4096) as server:
        [solution] = pprmctl.sample(PROBLEMS[:1], **server.keywords)
    assert solution["correct"] is False and "context" in solution["grade_reason"]
