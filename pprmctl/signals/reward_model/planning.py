"""Picks a reward model's family, engine and devices, and starts it."""

import contextlib
import logging
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import torch

from pprmctl.errors import PprmctlError
from pprmctl.isolation.replicas import Replicas
from pprmctl.models.devices import choose_dtype, claim_groups, replica_environment
from pprmctl.models.families.family import Family
from pprmctl.models.families.own import Own
from pprmctl.models.families.recognition import family_of
from pprmctl.models.generators.language_model import SamplerPlan
from pprmctl.models.loading import gpus_needed
from pprmctl.models.settings import EngineSettings, FormatSettings, ModelSettings, PackingSettings, RewardSettings
from pprmctl.models.vllm_start import uses_vllm
from pprmctl.signals.reward_model.pooling_scorer import ServerScorer, VllmScorer
from pprmctl.signals.reward_model.replicated_scorer import ReplicatedScorer
from pprmctl.signals.reward_model.scorer import StepScorer
from pprmctl.signals.reward_model.transformers_scorer import TransformersScorer

_log = logging.getLogger(__name__)


class ScorerPlan:
    """Checks the model and picks the devices at once; `start` loads the weights when there is work for them.

    With `reuse_prefixes`, scoring a solution again with one more step costs only the new steps.
    """

    def __init__(
        self,
        model: ModelSettings,
        layout: FormatSettings | None = None,
        packing: PackingSettings | None = None,
        engine: EngineSettings | None = None,
        wait_for_input: Callable[[], None] = lambda: None,
        *,
        reuse_prefixes: bool = False,
    ) -> None:
        self._layout, self._packing = layout or FormatSettings(), packing or PackingSettings()
        self._model, self._engine, self._reuse = model, engine or EngineSettings(), reuse_prefixes
        self.family: Family = family_of(replace(model, model=self._engine.tokenizer or model.model), self._layout)
        self.revision = self.family.revision
        self._groups: list[list[torch.device]] = []
        if self._engine.base_url:
            self.backend, precision = "server", ""
        else:
            config = self.family.checkpoint.config
            size = self._engine.tensor_parallel or partial(gpus_needed, config, model)
            self._groups = claim_groups(model.device, wait_for_input, size)
            self.backend = "vllm" if self._takes_vllm(self._groups[0][0]) else "transformers"
            precision = str(choose_dtype(model.dtype, self._groups[0][0])).removeprefix("torch.")
        name = model.model + (f"@{self.revision[:12]}" if self.revision else "")
        self.source = f"score {name} {self.family.name} {self.backend} {precision}".strip()

    def _takes_vllm(self, device: torch.device) -> bool:
        """Its pooling reuses no prefix, so `auto` avoids it where trees are the rule: our own models, and search."""
        supported = self.family.pooling_arguments() is not None and self.family.checkpoint.adapter is None
        if self._engine.backend == "vllm" and not supported:
            raise PprmctlError(f"vLLM cannot run {self._model.model}; use --backend transformers")
        suits = self._engine.backend == "vllm" or not (self._reuse or isinstance(self.family, Own))
        return supported and suits and uses_vllm(self._engine, device)

    def load(self) -> StepScorer:
        """The caller closes it."""
        if not self._groups:
            return ServerScorer(self.family, self._model.model, self._engine)
        if len(self._groups) > 1:
            _log.info("starting %d replicas of %s", len(self._groups), self._model.model)
            starts = []
            for group in self._groups:
                device, environment = replica_environment(group, len(self._groups))
                engine = replace(self._engine, tensor_parallel=len(group))
                arguments = (replace(self._model, device=device), self._layout, self._packing, engine)
                starts.append((partial(_load_replica, *arguments, reuse=self._reuse), environment))
            return ReplicatedScorer(Replicas(starts), sticky=self._reuse)
        [group] = self._groups
        if self.backend == "vllm":
            return VllmScorer(self.family, self._engine, group)
        network = self.family.load(group, choose_dtype(self._model.dtype, group[0]), self._packing)
        if self._reuse:
            network.reuse_prefixes()
        return TransformersScorer(self.family, network, self._engine.batch_size)

    @contextlib.contextmanager
    def start(self) -> Iterator[StepScorer]:
        with contextlib.closing(self.load()) as scorer:
            yield scorer


def plan_beside(
    policy: SamplerPlan,
    model: ModelSettings,
    reward: RewardSettings,
    layout: FormatSettings,
    packing: PackingSettings | None,
    wait_for_input: Callable[[], None],
) -> ScorerPlan:
    """For a reward model that follows the policy `model` as it writes. Start it first: vLLM takes the memory left."""
    device = reward.reward_device or (None if reward.reward_base_url else policy.lend_devices() or model.device)
    settings, engine = reward.beside(model, device)
    return ScorerPlan(settings, layout, packing, engine, wait_for_input, reuse_prefixes=True)


def _load_replica(
    model: ModelSettings, layout: FormatSettings, packing: PackingSettings, engine: EngineSettings, *, reuse: bool
) -> StepScorer:
    return ScorerPlan(model, layout, packing, engine, reuse_prefixes=reuse).load()
