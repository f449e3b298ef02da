"""Turns problems into graded solution records, which remember their tokens."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial

from pprmctl.hashing import derive_seed
from pprmctl.records.fields import Record
from pprmctl.records.signals import REWARDS
from pprmctl.tasks.grading import RunGrader
from pprmctl.training.policy.decoding import Decode, SampledTokens, TokenRequest
from pprmctl.training.policy.inputs import InitialPolicy
from pprmctl.training.policy.token_steps import StepMapper
from pprmctl.training.world import World

SCORES = "step_scores"


@dataclass(frozen=True)
class Rollout:
    """A graded solution, with its tokens and the step that each belongs to."""

    record: Record
    prompt: list[int]
    drawn: SampledTokens
    step_of_token: list[int]


class RolloutMaker:
    """Samples and grades solutions from the policy in training."""

    def __init__(self, base: InitialPolicy, max_tokens: int, grader: RunGrader, world: World) -> None:
        self._base, self._max_tokens, self._grader, self._world = base, max_tokens, grader, world
        self._mapper_for = cache(partial(StepMapper, base.tokenizer))

    def __call__(
        self, decode: Decode, problems: Sequence[Record], n: int = 1, temperature: float = 0.0, seed: int = 0
    ) -> list[Rollout]:
        """Samples this process's share of `n` solutions of each problem, which may be spread over processes."""
        draws = []
        for place, problem in enumerate(problems):
            prompt = self._base.prompt_ids(problem)
            room = min(self._max_tokens, self._base.context - len(prompt))
            draws += [TokenRequest(prompt, room, temperature, derive_seed(seed, place, index)) for index in range(n)]
        rollouts = []
        for row, drawn in zip(self._world.share(range(len(draws))), decode(draws), strict=True):
            problem = problems[row // n]
            steps, step_of_token = self._mapper_for(self._grader.task.for_record(problem).split_steps)(drawn.tokens)
            names = {"id": f"{problem['id']}/{row % n}", "problem_id": problem["id"]}
            own = {"steps": steps, "tokens": len(drawn.tokens), "finish": "stop" if drawn.ended else "length"}
            own |= {"starts_in_thinking": True} if self._base.starts_in_thinking else {}
            rollouts.append(Rollout(problem | names | own, draws[row].prompt, drawn, step_of_token))
        records = [rollout.record for rollout in rollouts]
        for record, grade in zip(records, self._grader.grade_all(records), strict=True):
            record.update(grade.as_fields())
        return rollouts


def reward_field(solution: Record) -> str | None:
    """Names the field with a solution's step rewards: the raw ones if its rater has any; None if it was not rated."""
    return next((field for field in (REWARDS, SCORES) if field in solution), None)
