"""Finds the rater that a setting names: a reward model to load, a loaded rater, or `FILE.py:OBJECT`."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass

from pprmctl.models.generators.planning import GeneratorPlan
from pprmctl.models.settings import EngineSettings, FormatSettings, ModelSettings, PackingSettings, RewardSettings
from pprmctl.records.provenance import Provenance
from pprmctl.signals.rater import Rater
from pprmctl.tasks.lookup import file_checksum, load_object, object_file


@dataclass(frozen=True)
class RaterPlan:
    """A rater that is known but may not be loaded yet. `start` gives it for the length of a `with` block."""

    provenance: Provenance
    # What tells this version of the rater from others: its weights' revision, or its file's checksum.
    revision: str | None
    start: Callable[[], contextlib.AbstractContextManager[Rater]]


def plan_rater(
    model: ModelSettings,
    layout: FormatSettings | None = None,
    packing: PackingSettings | None = None,
    engine: EngineSettings | None = None,
    wait_for_input: Callable[[], None] = lambda: None,
    *,
    reuse_prefixes: bool = False,
) -> RaterPlan:
    """Checks the rater that `model` names, and claims its devices. One that the caller has loaded is left open."""
    if model.loaded is not None or object_file(model.model):
        named = model.model if model.loaded is None else model.loaded
        given = load_object(named, Rater, "model")  # type: ignore[type-abstract]
        opened = contextlib.nullcontext(given) if given is named else given
        return RaterPlan(given.provenance, given.provenance.revision or file_checksum(named), lambda: opened)
    from pprmctl.signals.reward_model.planning import ScorerPlan
    from pprmctl.signals.reward_model.reward_rater import RewardRater

    plan = ScorerPlan(model, layout, packing, engine, wait_for_input, reuse_prefixes=reuse_prefixes)
    return RaterPlan(plan.provenance, plan.provenance.revision, lambda: RewardRater(plan.load(), plan.provenance))


def plan_beside(
    policy: GeneratorPlan,
    reward: RewardSettings,
    layout: FormatSettings,
    packing: PackingSettings | None,
    wait_for_input: Callable[[], None],
) -> RaterPlan:
    """Plans a rater that follows a policy as it writes. Start it first, since vLLM takes the memory that is left."""
    needs_device = isinstance(reward.reward_model, str) and not (
        reward.reward_base_url or object_file(reward.reward_model)
    )
    device = reward.reward_device or ((policy.lend_devices() or policy.settings.device) if needs_device else None)
    settings, engine = reward.beside(policy.settings, device)
    return plan_rater(settings, layout, packing, engine, wait_for_input, reuse_prefixes=True)
