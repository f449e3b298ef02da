"""Scores steps with a reward model that `train-rm` wrote."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

import torch
from transformers import AutoModelForTokenClassification

from pprmctl.errors import PprmctlError
from pprmctl.models.devices import choose_dtype, claim_device, memory_advice
from pprmctl.models.encoding import StepEncoder
from pprmctl.models.loading import context_length, load_config, load_tokenizer, load_weights, refuse_missing
from pprmctl.models.manifest import FILE_NAME, read_manifest
from pprmctl.models.network import RewardNetwork
from pprmctl.models.packing import Pack, forward_passes, pack_tree
from pprmctl.models.scorers.base import StepScores
from pprmctl.models.settings import ModelSettings, PackingSettings


class OwnScorer:
    """Checks the folder and picks the device at once; the weights load on first use."""

    def __init__(
        self,
        settings: ModelSettings,
        packing: PackingSettings | None = None,
        batch_size: int | None = None,
        wait_for_input: Callable[[], None] = lambda: None,
    ) -> None:
        self._settings, self._packing, self._batch_size = settings, packing or PackingSettings(), batch_size
        config, manifest = load_config(settings), read_manifest(settings)
        if manifest is None:
            raise PprmctlError(
                f"{settings.model} has no {FILE_NAME}; give a reward model that `pprmctl train-rm` wrote"
            )
        self._calibration = manifest.calibration
        self._encoder = StepEncoder(load_tokenizer(settings), manifest.input_format, context_length(config, settings))
        self._device = claim_device(settings.device, wait_for_input)
        self._dtype = choose_dtype(settings.dtype, self._device)
        self.model, self.dtype = settings.model, str(self._dtype).removeprefix("torch.")
        self.revision: str | None = manifest.revision

    @cached_property
    def _network(self) -> RewardNetwork:
        model, missing = load_weights(AutoModelForTokenClassification, self._settings, self._device, self._dtype)
        refuse_missing(self.model, missing)
        return RewardNetwork(model, self._packing)

    def _packs(self, solutions: Sequence[tuple[str, Sequence[str]]]) -> tuple[list[Pack[int]], dict[int, list[int]]]:
        """Packs of solutions' indices, and each solution's nodes."""
        by_problem = defaultdict(list)
        for index, (problem, _) in enumerate(solutions):
            by_problem[problem].append(index)
        packs: list[Pack[int]] = []
        routes: dict[int, list[int]] = {}
        for problem, indices in by_problem.items():
            tree, own_routes = self._encoder.encode(problem, [solutions[index][1] for index in indices])
            routes.update(zip(indices, own_routes, strict=True))
            wanted = [(index, routes[index][-1:]) for index in indices if routes[index]]
            packs += pack_tree(tree, wanted, self._network.pack_tokens)
        return packs, routes

    def _result(self, rewards: list[float], steps: int) -> StepScores:
        unscored = [None] * (steps - len(rewards))
        return StepScores([*rewards, *unscored], [*map(self._calibration.probability, rewards), *unscored])

    def score(self, solutions: Sequence[tuple[str, Sequence[str]]]) -> Iterator[tuple[int, StepScores]]:
        packs, routes = self._packs(solutions)
        for index, route in routes.items():
            if not route:
                yield index, self._result([], len(solutions[index][1]))
        for batch in forward_passes(packs, self._network.batch_tokens, self._batch_size):
            with torch.inference_mode(), memory_advice("lower --batch-tokens or --max-length"):
                computed, places = self._network(batch)
            if not computed.isfinite().all():
                raise PprmctlError(f"{self.model} gives rewards that are not finite; try --dtype float32")
            rewards = computed.tolist()
            for pack, place in zip(batch, places, strict=True):
                for index in pack.items:
                    yield (
                        index,
                        self._result([rewards[place[node]] for node in routes[index]], len(solutions[index][1])),
                    )
