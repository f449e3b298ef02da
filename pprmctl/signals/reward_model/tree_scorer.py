"""Scores solutions as token trees: what every engine shares, and the scorer that runs them packed on transformers."""

import math
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Sequence

import torch

from pprmctl.errors import PprmctlError
from pprmctl.models.devices.claims import memory_advice, release_memory
from pprmctl.models.reward.family import Family
from pprmctl.models.reward.packing.encoding import Segments, TokenTree, build_prefix_tree
from pprmctl.models.reward.packing.network import RewardNetwork, rewards_by_pack
from pprmctl.records.signals import Values
from pprmctl.signals.rater import Rating
from pprmctl.signals.reward_model.windows import Scorable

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
        """Yields each solution's index and rating as it finishes. Steps past the length limit get None."""
        trees = list(self._trees(solutions))
        readable = {index for _, routes in trees for index in routes}
        for index, (_, steps) in enumerate(solutions):
            if index not in readable:
                yield index, self._result([], len(steps))
        for index, rewards in self._rewards(trees):
            yield index, self._result(rewards, len(solutions[index][1]))


class TransformersScorer(TreeScorer):
    """Scores with a network that is loaded in this process. With `offload`, it is on its device only as it scores."""

    def __init__(
        self, family: Family, network: RewardNetwork, batch_size: int | None = None, *, offload: bool = False
    ) -> None:
        super().__init__(family)
        self._network, self._batch_size = network, batch_size
        self._device = network.model.device if offload else None
        self._move(torch.device("cpu"))

    def _move(self, device: torch.device | None) -> None:
        if self._device:
            release_memory()
            for backbone in self._network.backbones():
                backbone.model.to(device)
            release_memory()

    def _rewards(self, trees: list[Routes]) -> Iterator[tuple[int, list[float]]]:
        packs = []
        for tree, routes in trees:
            wanted = [((index, route), route[-1:]) for index, route in routes.items()]
            packs += self._network.pack(tree, wanted)
        with memory_advice("lower `pack_tokens=` or `max_length=`"):
            self._move(self._device)
            for pack, reward_of in rewards_by_pack(self._network, packs, self._batch_size):
                for index, route in pack.items:
                    yield index, [reward_of[node] for node in route]
        self._move(torch.device("cpu"))

    def close(self) -> None:
        del self._network
        release_memory()
