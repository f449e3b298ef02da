"""Simulated policies of several kinds, for seeing where the searches and the pairs fall."""

import asyncio
import random
from dataclasses import dataclass

from pprmctl.hashing import derive_seed
from pprmctl.models.solver import Solution
from pprmctl.records.signals import Signal
from pprmctl.signals.pairs import select_pairs
from pprmctl.signals.rollouts.problem_search import search_problem
from pprmctl.signals.settings import PairSettings, QSettings, SearchSettings
from pprmctl.tasks.grades import Grade


@dataclass(frozen=True)
class Policy:
    """A `Solver` whose steps slip with the chances in `slips`, and have one of `wordings` texts.

    A solution that has slipped still ends right with the chance `rescue`.
    """

    slips: tuple[float, ...]
    wordings: int = 10**6
    rescue: float = 0.0
    name, revision, max_tokens = "simulated", None, 1024

    def _solution(self, problem, prefix, index):
        generator = random.Random(derive_seed(problem["problem"], prefix, index))
        new = [
            f"{'slip' if generator.random() < slip else 'fine'} {generator.randrange(self.wordings):06}"
            for slip in self.slips[len(prefix) :]
        ]
        right = not any(step.startswith("slip") for step in (*prefix, *new)) or generator.random() < self.rescue
        steps = (*prefix, *new[:-1], f"{new[-1]} {right}")
        tokens = sum(generator.randint(35, 105) for _ in new)
        return Solution(steps, len(prefix), tokens, "stop", Grade("1", "match" if right else "mismatch"))

    async def solve(self, problem, prefix, n, first=0, room=None):
        return [self._solution(problem, prefix, first + index) for index in range(n)]

    def can_grade(self, problem):
        return True


POLICIES = {
    "even slips": Policy((0.1,) * 7),
    "rare slips": Policy((0.02,) * 7),
    "frequent slips": Policy((0.25,) * 7),
    "early slips": Policy((0.25, 0.18, 0.12, 0.06, 0.03, 0.02, 0.01)),
    "late slips": Policy((0.01, 0.02, 0.03, 0.06, 0.12, 0.18, 0.25)),
    "three wordings": Policy((0.1,) * 7, wordings=3),
    "one wording": Policy((0.1,) * 7, wordings=1),
    "5% rescued": Policy((0.1,) * 7, rescue=0.05),
}


def grow_trees(policy, problems, **options):
    """The records of each problem's search."""
    settings = SearchSettings(**options)
    each = ([{"id": index, "problem": str(index), "answer": "1"}] for index in range(problems))
    return [asyncio.run(search_problem(records, policy, settings, QSettings())) for records in each]


def pairs_of(trees, **options):
    signal, settings = Signal("step_values", 0.0, monte_carlo=True), PairSettings(**options)
    return [pair for tree in trees for pair in select_pairs(tree, signal, settings, QSettings())]
