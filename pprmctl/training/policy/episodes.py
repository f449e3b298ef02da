"""Turns problems into graded solution records, which remember their tokens."""

from collections.abc import Sequence
from dataclasses import dataclass

from pprmctl.hashing import derive_seed
from pprmctl.records.fields import Record
from pprmctl.tasks.grading import grade_solutions
from pprmctl.tasks.maths.grader import Grader
from pprmctl.training.launch import World
from pprmctl.training.policy.decoding import Decode, SampledTokens, TokenRequest
from pprmctl.training.policy.inputs import BaseModel
from pprmctl.training.policy.token_steps import StepMapper


@dataclass(frozen=True)
class Rollout:
    record: Record
    prompt: list[int]
    drawn: SampledTokens
    step_of_token: list[int]


class RolloutMaker:
    def __init__(self, base: BaseModel, max_tokens: int, grader: Grader, world: World) -> None:
        self._base, self._max_tokens, self._grader, self._world = base, max_tokens, grader, world
        self._mapper = StepMapper(base.tokenizer)

    def __call__(
        self, decode: Decode, problems: Sequence[Record], n: int = 1, temperature: float = 0.0, seed: int = 0
    ) -> list[Rollout]:
        """This process's share of `n` solutions of each problem. A problem's may be spread over several processes."""
        draws = []
        for place, problem in enumerate(problems):
            prompt = self._base.prompter(problem["problem"]).ids
            room = min(self._max_tokens, self._base.context - len(prompt))
            draws += [TokenRequest(prompt, room, temperature, derive_seed(seed, place, index)) for index in range(n)]
        rollouts = []
        for row, drawn in zip(self._world.share(range(len(draws))), decode(draws), strict=True):
            problem, (steps, step_of_token) = problems[row // n], self._mapper(drawn.tokens)
            names = {"id": f"{problem['id']}/{row % n}", "problem_id": problem["id"]}
            own = {"steps": steps, "tokens": len(drawn.tokens), "finish": "stop" if drawn.ended else "length"}
            rollouts.append(Rollout(problem | names | own, draws[row].prompt, drawn, step_of_token))
        records = [rollout.record for rollout in rollouts]
        for record, grade in zip(records, grade_solutions(self._grader, records), strict=True):
            record.update(grade.as_fields())
        return rollouts
