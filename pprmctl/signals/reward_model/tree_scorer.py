"""What every engine's scorer shares: solutions become token trees, and nodes' rewards become steps' scores."""

import math
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Sequence

from pprmctl.errors import PprmctlError
from pprmctl.models.families.family import Family
from pprmctl.models.packing.encoding import Segments, TokenTree, build_prefix_tree
from pprmctl.records.signals import Values
from pprmctl.signals.rater import Rating
from pprmctl.signals.reward_model.scorer import Scorable

# A tree, and the nodes of each solution in it, under the solution's index.
Routes = tuple[TokenTree, dict[int, list[int]]]


class TreeScorer(ABC):
    """Scores solutions as token trees. A subclass computes the rewards of the trees' nodes."""

    def __init__(self, family: Family) -> None:
        self._family, self._max_length = family, family.checkpoint.max_length

    @abstractmethod
    def _rewards(self, trees: list[Routes]) -> Iterator[tuple[int, list[float]]]:
        """Each solution's index, and the rewards of its nodes."""

    @abstractmethod
    def close(self) -> None:
        """Gives back the model's memory and connections."""

    def _trees(self, solutions: Sequence[Scorable]) -> Iterator[Routes]:
        by_problem = defaultdict(list)
        for index, (problem, steps) in enumerate(solutions):
            if steps:
                by_problem[problem].append(index)
        for problem, indices in by_problem.items():
            by_prompt: dict[tuple[int, ...], dict[int, Segments]] = defaultdict(dict)
            encoded = self._family.segments(problem, [solutions[index][1] for index in indices])
            for index, segments in zip(indices, encoded, strict=True):
                if all(segments):  # a text without tokens has nowhere to be read
                    by_prompt[tuple(segments[0])][index] = segments
            for group in by_prompt.values():
                tree, routes = build_prefix_tree(list(group.values()), self._max_length)
                yield tree, {index: route for index, route in zip(group, routes, strict=True) if route}

    def _result(self, found: list[float], steps: int) -> Rating:
        if not all(map(math.isfinite, found)):
            name = self._family.checkpoint.settings.model
            raise PprmctlError(f"{name} gives rewards that are not finite; try `dtype='float32'`")
        unscored: Values = [None] * (steps - len(found))
        rewards = [*unscored, *found] if self._family.outcome_only else [*found, *unscored]
        return Rating([None if value is None else self._family.probability(value) for value in rewards], rewards)

    def score(self, solutions: Sequence[Scorable]) -> Iterator[tuple[int, Rating]]:
        """Yields each solution's index and rating as it finishes."""
        trees = list(self._trees(solutions))
        readable = {index for _, routes in trees for index in routes}
        for index, (_, steps) in enumerate(solutions):
            if index not in readable:
                yield index, self._result([], len(steps))
        for index, rewards in self._rewards(trees):
            yield index, self._result(rewards, len(solutions[index][1]))
