"""Guided search, on a scripted policy and reward model whose best path is known, and through the real command."""

import asyncio
from concurrent.futures import Future

import pytest

from pprmctl import Completion, Generator, Rater, Rating
from pprmctl.models.settings import SamplingSettings
from pprmctl.models.solver import ModelSolver
from pprmctl.solving.guided_search import GuidedSearch
from pprmctl.solving.settings import BeamSettings
from pprmctl.tasks.chosen import chosen_task
from pprmctl.tasks.grading import RunGrader
from pprmctl.tasks.settings import GraderSettings, TaskSettings
from tests.support.helpers import CPU, read_jsonl, run

# The tempting first step leads only to poor ones.
NEXT = {
    "": ["tempting", "modest", "tempting", ""],
    "tempting": [r"\boxed{1}"],
    "modest": ["", r"\boxed{2}"],
    "loop": ["loop"],
}
SCORES = {"tempting": 0.9, "modest": 0.6, r"\boxed{1}": 0.2, r"\boxed{2}": 0.5, "loop": 1.0}


class Scripted(Generator):
    def __init__(self, tells_why_it_stopped):
        self.tells = tells_why_it_stopped

    def submit(self, request):
        last = request.reply_start.split("\n\n")[-2] if request.reply_start else request.messages[-1]["content"]
        texts, future = NEXT[last], Future()
        marks = [("" if "boxed" in text or not text else "\n\n") if self.tells else None for text in texts]
        future.set_result(
            [Completion(texts[i % len(texts)], 3, "stop", marks[i % len(texts)]) for i in range(request.n)]
        )
        return future


class Table(Rater):
    def __init__(self):
        self.calls = []

    def rate(self, solutions):
        self.calls.append([(solution["problem"], tuple(solution["steps"])) for solution in solutions])
        return [Rating(*[[SCORES[step] for step in solution["steps"]]] * 2) for solution in solutions]


def _search(problems, tells=True, max_tokens=100, **settings):
    async def solve_all(searcher):
        return await asyncio.gather(
            *(searcher.solve({"id": i, "problem": p, "answer": "2"}) for i, p in enumerate(problems))
        )

    with RunGrader(chosen_task(TaskSettings()), GraderSettings()) as grader, Table() as rater:
        solver = ModelSolver(Scripted(tells), grader, SamplingSettings(max_tokens=max_tokens), [])
        return asyncio.run(solve_all(GuidedSearch(solver, rater, BeamSettings(candidates=4, **settings)))), rater.calls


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


def test_dvts_gives_each_tree_its_own_samples_and_lets_none_crowd_out_another():
    class ByTree(Scripted):
        def submit(self, request):
            future = super().submit(request)
            if not request.reply_start:
                seeds.append(request.seed)
                future.result()[:] = [Completion(["tempting", "modest"][len(seeds) - 1], 3, "stop", "\n\n")] * 4
            return future

    seeds = []
    with RunGrader(chosen_task(TaskSettings()), GraderSettings()) as grader:
        solver = ModelSolver(ByTree(True), grader, SamplingSettings(), [])
        searcher = GuidedSearch(solver, Table(), BeamSettings(candidates=4, method="dvts", trees=2))
        best = asyncio.run(searcher.solve({"problem": "", "answer": "2"}))
    assert seeds[1] - seeds[0] == 4
    assert (best["steps"], best["correct"], best["search_tokens"]) == (["modest", r"\boxed{2}"], True, 48)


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
