"""Guided search, on a scripted policy and reward model whose best path is known, and through the real command."""

import asyncio
from collections import Counter
from concurrent.futures import Future

import pytest

from pprmctl.models.generators.engine import Completion
from pprmctl.models.generators.model_solver import ModelSolver
from pprmctl.models.prompts import Prompt
from pprmctl.signals.batching import SharedScorer
from pprmctl.signals.reward_model.scorer import StepScores
from pprmctl.solving.guided_search import GuidedSearch
from pprmctl.solving.settings import BeamSettings, SamplingSettings
from pprmctl.tasks.maths.grader import Grader
from tests.helpers import CPU, read_jsonl, run

# The tempting first step leads only to poor ones.
NEXT = {
    "": ["tempting", "modest", "tempting", ""],
    "tempting": [r"\boxed{1}"],
    "modest": ["", r"\boxed{2}"],
    "loop": ["loop"],
}
SCORES = {"tempting": 0.9, "modest": 0.6, r"\boxed{1}": 0.2, r"\boxed{2}": 0.5, "loop": 1.0}


class Scripted:
    def __init__(self, tells_why_it_stopped):
        self.tells, self.calls = tells_why_it_stopped, []

    def submit(self, request):
        texts, future = NEXT[request.prompt.text], Future()
        marks = [("" if "boxed" in text or not text else "\n\n") if self.tells else None for text in texts]
        future.set_result(
            [Completion(texts[i % len(texts)], 3, "stop", marks[i % len(texts)]) for i in range(request.n)]
        )
        return future

    def score(self, solutions):
        self.calls.append(solutions)
        for index, (_, steps) in enumerate(solutions):
            yield index, StepScores(*[[SCORES[step] for step in steps]] * 2)


def _search(problems, tells=True, max_tokens=100, **settings):
    async def solve_all(searcher):
        return await asyncio.gather(
            *(searcher.solve({"id": i, "problem": p, "answer": "2"}) for i, p in enumerate(problems))
        )

    def prompter(problem, steps, _):
        return Prompt(steps[-1] if steps else problem, [])

    scripted, tally = Scripted(tells), Counter()
    with Grader() as grader:
        solver = ModelSolver(scripted, prompter, grader, SamplingSettings(max_tokens=max_tokens), "", tally)
        searcher = GuidedSearch(solver, SharedScorer(scripted), "", BeamSettings(candidates=4, **settings), tally)
        return asyncio.run(solve_all(searcher)), scripted.calls


@pytest.mark.parametrize("tells", [True, False])
def test_greedy_takes_the_best_step_and_a_beam_recovers_from_it(tells):
    [greedy], calls = _search([""], tells)
    assert (greedy["steps"], greedy["correct"], greedy["step_scores"]) == (
        ["tempting", r"\boxed{1}"],
        False,
        [0.9, 0.2],
    )
    assert (greedy["tokens"], greedy["search_tokens"], [len(call) for call in calls]) == (6, 24, [2, 1])
    [beam], _ = _search([""], tells, beams=4)
    assert (beam["steps"], beam["correct"], beam["search_tokens"]) == (["modest", r"\boxed{2}"], True, 36)


def test_a_search_ends_at_its_limits_and_problems_share_the_scorer():
    records, calls = _search(["loop"] * 20, max_depth=5)
    assert {(len(record["steps"]), record["finish"]) for record in records} == {(5, "length")}
    assert len(calls) < 20 and sum(map(len, calls)) == 100
    assert _search(["loop"], max_tokens=9)[0][0]["tokens"] == 9


def test_the_command_scores_as_score_does_and_reports_its_cost(policy, prm, problems):
    flags = ("-m", policy, "--reward-model", prm, *CPU, "--backend", "transformers", "--max-tokens", 48, "--beams", 2)
    found = run("search", *flags, "--limit", 12, problems).records
    assert [record["problem"] for record in found] == [problem["problem"] for problem in read_jsonl(problems)[:12]]
    for record, again in zip(found, run("score", "-m", prm, *CPU, feed=found).records, strict=True):
        assert record["step_rewards"] == pytest.approx(again["step_rewards"], abs=1e-4)
        assert record["search_tokens"] > 4 * record["tokens"] and len(record["steps"]) > 1
    cost = run("eval", "accuracy", feed=found).result["tokens_per_problem"]
    assert cost == pytest.approx(sum(record["search_tokens"] for record in found) / 12)
