"""Turns problems into graded solution records, which remember their tokens and the step that each belongs to.

The text is not encoded again, which may give other tokens: counting the characters that are not white space lines
the two up. A step begins at the token that holds its first character. The blank line after it, and the end token, are
its own.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import accumulate
from typing import Any

from pprmctl.hashing import derive_seed
from pprmctl.models.prompts import ReplyDecoder
from pprmctl.records.fields import Record
from pprmctl.records.signals import REWARDS
from pprmctl.signals.solution_reward import Standing, standing_by_text
from pprmctl.tasks.chosen import ChosenTask
from pprmctl.tasks.grading import RunGrader
from pprmctl.training.policy.decoding import Decode, SampledTokens, TokenRequest
from pprmctl.training.policy.inputs import InitialPolicy
from pprmctl.training.policy.settings import AlgorithmSettings
from pprmctl.training.world import World

SCORES = "step_scores"
_UNDECODABLE = "\ufffd"
_LEAST_REPEATS, _GROWTH = 4, 4


@dataclass(frozen=True)
class Rollout:
    """A graded solution, with its tokens and the step that each belongs to."""

    record: Record
    prompt: list[int]
    sampled: SampledTokens
    step_of_token: list[int]


def is_looping(tokens: Sequence[int]) -> bool:
    """Says whether the later half of the tokens is one passage, several times over."""
    tail = tokens[len(tokens) // 2 :]
    return any(tail[period:] == tail[:-period] for period in range(1, len(tail) // _LEAST_REPEATS + 1))


class RolloutMaker:
    """Samples and grades solutions from the policy in training."""

    def __init__(self, base: InitialPolicy, settings: AlgorithmSettings, grader: RunGrader, world: World) -> None:
        self._base, self._settings, self._grader, self._world = base, settings, grader, world
        self._mapper_for = cache(partial(StepMapper, base.tokenizer))

    def _request(self, problem: Record, limit: int) -> TokenRequest:
        prompt = self._base.prompt_ids(problem)
        return TokenRequest(prompt, min(limit, self._base.context - len(prompt)), 0.0, 0)

    def __call__(
        self, decode: Decode, problems: Sequence[Record], n: int = 1, temperature: float = 0.0, seed: int = 0
    ) -> list[Rollout]:
        """Samples this process's share of `n` solutions of each problem, which may be spread over processes."""
        requests = [
            replace(request, temperature=temperature, seed=derive_seed(seed, place, index))
            for place, request in enumerate(self._request(each, self._settings.training_tokens) for each in problems)
            for index in range(n)
        ]
        rollouts = self._graded(problems, requests, decode(requests))
        return [replace(rollout, record=self._settings.with_mask(rollout.record)) for rollout in rollouts]

    def held_out(self, decode: Decode, problems: Sequence[Record]) -> list[Record]:
        """Solves the problems greedily, with room for any right answer, and returns all the processes' solutions.

        Only those that are cut off are solved again with more room, unless they loop, which greedy decoding never ends.
        """
        roomy = [self._request(problem, self._settings.held_out_tokens) for problem in problems]
        sampled: dict[int, SampledTokens] = {}
        unfinished, limit = list(range(len(roomy))), self._settings.training_tokens
        while unfinished:
            asked = [replace(roomy[row], max_tokens=min(limit, roomy[row].max_tokens)) for row in unfinished]
            sampled.update(zip(unfinished, self._world.gather(decode(asked)), strict=True))
            cut = (row for row in unfinished if not sampled[row].ended and limit < roomy[row].max_tokens)
            unfinished, limit = [row for row in cut if not is_looping(sampled[row].tokens)], limit * _GROWTH
        own = self._graded(problems, roomy, self._world.share(list(sampled.values())))
        return self._world.gather([rollout.record for rollout in own])

    def _graded(
        self, problems: Sequence[Record], requests: Sequence[TokenRequest], share: Sequence[SampledTokens]
    ) -> list[Rollout]:
        n = len(requests) // len(problems)
        rollouts = []
        for row, sampled in zip(self._world.share(range(len(requests))), share, strict=True):
            problem = problems[row // n]
            steps, step_of_token = self._mapper_for(self._grader.task.for_record(problem).split_steps)(sampled.tokens)
            names = {"id": f"{problem['id']}/{row % n}", "problem_id": problem["id"]}
            own = {"steps": steps, "tokens": len(sampled.tokens), "finish": "stop" if sampled.ended else "length"}
            own |= {"starts_in_thinking": True} if self._base.starts_in_thinking else {}
            rollouts.append(Rollout(problem | names | own, requests[row].prompt, sampled, step_of_token))
        records = [rollout.record for rollout in rollouts]
        for record, grade in zip(records, self._grader.grade_all(records), strict=True):
            record.update(grade.as_fields())
        return rollouts


def with_committed_answers(task: ChosenTask, group: Sequence[Record], *, trusts_gold: bool) -> list[Record]:
    """Returns a problem's graded solutions, with None as the `final_answer` of just those that give none.

    A right solution always gives one. An answer that is only implied gives way to one that another solution states.
    """
    by_text = [standing_by_text(task, solution) for solution in group]
    least, committed = max([Standing.IMPLIED, *by_text]), []
    for solution, own in zip(group, by_text, strict=True):
        has_one = own >= least or (trusts_gold and solution.get("correct"))
        answer = (solution["final_answer"] or "") if has_one else None
        committed.append(solution | {"final_answer": answer, "answer_status": own})
    return committed


def standing(solution: Record) -> Standing:
    """Returns the standing of a solution from `with_committed_answers`."""
    by_answer = Standing.UNANSWERED if solution["final_answer"] is None else Standing.STATED
    return Standing.RIGHT if solution.get("correct") else Standing(solution.get("answer_status", by_answer))


def reward_field(solution: Record) -> str | None:
    """Names the field with a solution's step rewards: the raw ones if its rater has any; None if it was not rated."""
    return next((field for field in (REWARDS, SCORES) if field in solution), None)


def _visible(text: str) -> int:
    return len("".join(text.split()))


class StepMapper:
    """Splits sampled tokens into steps, by the task's rule."""

    def __init__(self, tokenizer: Any, split_steps: Callable[[str], list[str]]) -> None:
        self._text, self._split_steps = ReplyDecoder(tokenizer), split_steps
        self._alone = cache(lambda token: self._text([token]))

    def _widths(self, tokens: Sequence[int]) -> Iterator[int]:
        """The visible characters that begin in each token. Tokens with parts of a character are decoded together."""
        start = 0
        while start < len(tokens):
            end, text = start + 1, self._alone(tokens[start])
            while text.endswith(_UNDECODABLE) and end < len(tokens) and _UNDECODABLE in self._alone(tokens[end]):
                end += 1
                text = self._text(tokens[start:end])
            yield _visible(text)
            yield from [0] * (end - start - 1)
            start = end

    def __call__(self, tokens: Sequence[int]) -> tuple[list[str], list[int]]:
        """Returns the steps, and the index of each token's. Without any step, the tokens get 0."""
        steps = self._split_steps(text := self._text(tokens))
        visible, ends = "".join(text.split()), [0]
        for step in ("".join(step.split()) for step in steps):  # a task's separator, if visible, is in no step
            ends.append(max(visible.find(step, ends[-1]), ends[-1]) + len(step))
        ends = [end - _visible(step) for end, step in zip(ends[2:], steps[1:], strict=True)]
        return steps, [bisect_left(ends, seen) for seen in accumulate(self._widths(tokens))]
