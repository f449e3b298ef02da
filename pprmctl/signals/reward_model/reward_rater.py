"""A reward model as a rater: chooses its family, engine and devices, and loads it.

What needs torch is imported where it is used, since `pprmctl.RewardModel` is a public name.
"""

import contextlib
import os
import threading
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn, Self

from pprmctl.errors import PprmctlError, UsageError
from pprmctl.keywords import from_keywords
from pprmctl.models.loadable import closed_error
from pprmctl.models.settings import EngineSettings, FormatSettings, ModelSettings, PackingSettings
from pprmctl.records.counts import Count, count
from pprmctl.records.fields import Record, require
from pprmctl.records.images import with_caption
from pprmctl.records.observations import count_shortened, path_of
from pprmctl.records.provenance import Provenance
from pprmctl.records.signals import is_cut_short
from pprmctl.settings import with_values
from pprmctl.signals.rater import Rater, Rating
from pprmctl.signals.rater_settings import RewardModelSettings
from pprmctl.signals.reward_model.runs import RunScorer
from pprmctl.signals.reward_model.windows import Scorable, Score, score_in_windows
from pprmctl.tasks.solutions import as_solution

if TYPE_CHECKING:
    from pprmctl.models.devices.inference import ModelDevices
    from pprmctl.signals.reward_model.replicated_scorer import ReplicatedScorer
    from pprmctl.signals.reward_model.tree_scorer import TreeScorer


class RewardRater(Rater):
    """Rates steps with a reward model: its raw rewards, and the probability that each step is right.

    The model is checked at once, and loaded by a `with` block. With `reuse_prefixes`, scoring a solution again with one
    more step costs only the new step. With `offload`, the weights wait in the host's memory between calls. With a
    `lender`, it runs on a share of that other model's devices.
    """

    # The more solutions it sees at once, the more prefixes it finds to share and lengths to match.
    batch_size = 2048

    def __init__(
        self,
        settings: RewardModelSettings,
        *,
        reuse_prefixes: bool = False,
        offload: bool = False,
        lender: "ModelDevices | None" = None,
    ) -> None:
        from pprmctl.models.devices.inference import ModelDevices
        from pprmctl.models.reward.checkpoint import Checkpoint
        from pprmctl.models.reward.classifiers import Skywork
        from pprmctl.models.reward.recognition import recognised

        self.settings, self._given = settings.model, settings
        self._reuse_prefixes, self._offload, self._turn = reuse_prefixes, offload, threading.Lock()
        self._scorer: TreeScorer | ReplicatedScorer | None = None
        checkpoint = Checkpoint(settings.checkpoint, settings.layout.base_model)
        self._family = recognised(checkpoint, settings.layout)(checkpoint, settings.layout)
        self.revision, self.threshold = self._family.revision, self._family.threshold
        # Skywork's authors serve their head through a plugin.
        if settings.engine.base_url and self._family.pooling_arguments() is None and self._family.name != Skywork.name:
            raise UsageError(f"vLLM cannot serve {self.settings.model}; leave out `base_url=`, or use `pprmctl serve`")
        # None for a server.
        self._devices: ModelDevices | None = None
        if not settings.engine.base_url:
            configs = [each.config for each in self._family.held]
            given = {"tensor_parallel": settings.engine.tensor_parallel, "batch_tokens": settings.packing.batch_tokens}
            self._devices = ModelDevices(configs, settings.model, given, samples=False, lender=lender)
            self.takes_gpus, self._uses_vllm = self._devices.takes_gpus, self._chooses_vllm(self._devices)
        self._provenance = self._find_provenance()

    def _chooses_vllm(self, devices: "ModelDevices") -> bool:
        """Its pooling reuses no prefix, so `auto` avoids it where trees are the rule, as in search."""
        from pprmctl.models.engines.vllm_start import uses_vllm
        from pprmctl.models.reward.own import Own

        family, engine = self._family, self._given.engine
        supported = family.pooling_arguments() is not None and family.checkpoint.adapter is None
        if engine.backend == "vllm" and not supported:
            raise PprmctlError(f"vLLM cannot run {self.settings.model}; use `backend='transformers'`")
        has_trees = self._reuse_prefixes or family.rates_prefixes or isinstance(family, Own)
        return supported and (engine.backend == "vllm" or not has_trees) and uses_vllm(engine, devices.first)

    def _find_provenance(self) -> Provenance:
        from pprmctl.models.devices.claims import dtype_name

        details = "server"
        if self._devices:
            precision = dtype_name(self.settings.dtype, self._devices.first)
            details = f"{'vllm' if self._uses_vllm else 'transformers'} {precision}"
        return Provenance("score", self.settings.model, self.revision, self._family.name, details)

    @property
    def provenance(self) -> Provenance:
        return self._provenance

    def __enter__(self) -> Self:
        if self._scorer is None:
            with contextlib.ExitStack() as on_failure:
                on_failure.callback(self.close)
                self._scorer = self._load_scorer()
                on_failure.pop_all()
            self._provenance = self._find_provenance()  # the GPU that it got may have another number format
        return self

    def _load_scorer(self) -> "TreeScorer | ReplicatedScorer":
        from pprmctl.models.devices.claims import choose_dtype, memory_advice, start_replicas
        from pprmctl.models.devices.inference import TOO_LARGE_TO_LOAD
        from pprmctl.signals.reward_model.pooling_scorer import ServerScorer, VllmScorer
        from pprmctl.signals.reward_model.replicated_scorer import ReplicatedScorer
        from pprmctl.signals.reward_model.tree_scorer import TransformersScorer

        family, engine = self._family, self._given.engine
        if self._devices is None:
            return ServerScorer(family, self.settings.model, engine)
        if len(groups := self._devices.claim()) > 1:
            # Only these are pickled: the whole settings may hold other raters, which are loaded in this process.
            load = partial(_load_replica, self._given.layout, self._given.packing, self._reuse_prefixes)
            return ReplicatedScorer(start_replicas(load, self.settings, engine, groups), sticky=self._reuse_prefixes)
        [group] = groups
        packing = with_values(self._given.packing, self._devices.settings_that_fit(group))
        if self._uses_vllm:
            return VllmScorer(family, engine, group)
        with memory_advice(TOO_LARGE_TO_LOAD):
            network = family.load(group, choose_dtype(self.settings.dtype, group[0]), packing)
        if self._reuse_prefixes:
            network.reuse_prefixes()
        return TransformersScorer(family, network, engine.batch_size, offload=self._offload)

    def rate(self, solutions: Sequence[Record]) -> list[Rating]:
        return self.ratings(solutions)

    def _scores(self, score: Score, paths: Sequence[Scorable]) -> Iterator[tuple[int, Rating]]:
        from pprmctl.models.reward.eurus import Eurus

        family, accumulates = self._family, isinstance(self._family, Eurus)

        def in_windows(texts: Sequence[Scorable]) -> Iterator[tuple[int, Rating]]:
            return score_in_windows(
                score, texts, family.probability, outcome_only=family.outcome_only, accumulates=accumulates
            )

        to_the_end = in_windows if self._given.layout.windows else score
        return RunScorer(score, to_the_end, family.probability, accumulates).score(paths)

    def rate_as_completed(self, solutions: Sequence[Record]) -> Iterator[tuple[int, Rating]]:
        if self._scorer is None:
            raise closed_error(self.name)
        solutions = [with_caption(as_solution(each)) for each in solutions]
        for solution in solutions:
            require(solution, "problem", "steps")
            count_shortened(solution)
        finished = self._scores(self._scorer.score, [(each["problem"], path_of(each)) for each in solutions])
        while True:
            with self._turn:  # two stages of one chain may share this model, each from its own thread
                rated = next(finished, None)
            if rated is None:
                return
            index, rating = rated
            is_seen = self._family.seen.holds(solutions[index]["problem"])
            yield index, replace(rating, details={**rating.details, "fitted": True}) if is_seen else rating

    def annotate(self, solution: Record, rating: Rating, field: str | None = None) -> Record:
        count(Count.CUT_SHORT, is_cut_short(rating.values))
        return super().annotate(solution, rating, field)

    def __reduce__(self) -> NoReturn:
        raise UsageError(f"{self.name} is loaded in this process, and others cannot use it; give its name instead")

    def close(self) -> None:
        scorer, self._scorer = self._scorer, None
        if scorer:
            scorer.close()
        if self._devices:
            self._devices.release()


def _load_replica(
    layout: FormatSettings, packing: PackingSettings, reuse_prefixes: bool, model: ModelSettings, engine: EngineSettings
) -> object:
    own = RewardModelSettings(model, layout, packing, engine)
    return RewardRater(own, reuse_prefixes=reuse_prefixes)._load_scorer()


class RewardModel(RewardRater):
    """A reward model, ours or public, that is loaded once to pass to many calls. Use it as a context manager.

    It also takes the other loading keywords of `pprmctl.score`, such as `dtype` and `max_length`.
    """

    def __init__(
        self,
        model: str | os.PathLike[str],
        *,
        device: str | None = None,
        format: Any = "auto",
        base_url: str | None = None,
        **settings: Any,
    ) -> None:
        named = {"model": str(model), "device": device, "format": format, "base_url": base_url or None}
        super().__init__(from_keywords(RewardModelSettings, named | settings))
        self.__enter__()

    def score(self, solutions: Iterable[Record]) -> list[Record]:
        """Returns copies of the solutions with `step_scores` and `step_rewards`, in their order."""
        return self.annotate_all(list(map(as_solution, solutions)))
