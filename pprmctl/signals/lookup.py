"""Finds the rater that a setting names: a model to load, a loaded or served one, `verify`, or `FILE.py:OBJECT`."""

import contextlib
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from pprmctl.models.generators.generator import Generator
from pprmctl.models.generators.planning import GeneratorPlan
from pprmctl.models.settings import (
    EngineSettings,
    FormatSettings,
    LoadingSettings,
    ModelSettings,
    PackingSettings,
    RewardSettings,
)
from pprmctl.records.provenance import COMBINE, Provenance
from pprmctl.signals.combining.combination import check_weight_count
from pprmctl.signals.combining.settings import OtherRaterSettings
from pprmctl.signals.comparer import Comparer
from pprmctl.signals.rater import Rater
from pprmctl.tasks.lookup import file_checksum, load_object, object_file

_VERIFIER_FORMATS = ("thinkprm", "genprm", "yes-no")
_WITH_FORMAT = re.compile(f"({'|'.join(_VERIFIER_FORMATS)}):(.+)")


@dataclass(frozen=True)
class RaterPlan:
    """A rater that is known but may not be loaded yet. `start` gives it for the length of a `with` block."""

    provenance: Provenance
    # What tells this version of the rater from others: its weights' revision, or its file's checksum.
    revision: str | None
    start: Callable[[], contextlib.AbstractContextManager[Rater]]


def names_the_checks(given: object) -> bool:
    """Says whether a rater's name means the checks of `verify`. A model's folder of that name comes first."""
    return given == "verify" and not any(Path("verify").glob("*config.json"))


def needs_loading(given: object) -> bool:
    """Says whether a rater's name means a reward model's weights."""
    return isinstance(given, str) and not (object_file(given) or names_the_checks(given) or _is_url(given))


def _is_url(given: str) -> bool:
    return given.startswith(("http://", "https://"))


def verifier_named(name: str, layout: FormatSettings) -> tuple[str, str] | None:
    """Returns a generative verifier's format and model, told by `FORMAT:MODEL`, `format=` or its name; else None."""
    if spelt := _WITH_FORMAT.fullmatch(name):
        return spelt[1], spelt[2]
    # Their checkpoints are plain language models, so only the name tells.
    by_name = (each for each in ("thinkprm", "genprm") if each in Path(name).name.lower())
    found = next(by_name, None) if layout.format == "auto" else layout.format
    return (found, name) if found in _VERIFIER_FORMATS else None


def plan_rater(
    model: ModelSettings,
    layout: FormatSettings | None = None,
    packing: PackingSettings | None = None,
    engine: EngineSettings | None = None,
    wait_for_input: Callable[[], None] = lambda: None,
    *,
    reuse_prefixes: bool = False,
    offload: bool = False,
) -> RaterPlan:
    """Checks the rater that `model` names, and claims its devices. One that the caller has loaded is left open."""
    layout, engine = layout or FormatSettings(), engine or EngineSettings()
    is_model = isinstance(model.loaded, Generator) if model.loaded is not None else needs_loading(model.model)
    if is_model and (verifier := verifier_named(model.model, layout)):
        from pprmctl.signals.verifiers.planning import VerifierPlan

        model = model if model.loaded is not None else replace(model, model=verifier[1])
        asking = VerifierPlan(model, replace(layout, format=verifier[0]), engine, wait_for_input)  # type: ignore[arg-type]
        return RaterPlan(asking.provenance, asking.provenance.revision, asking.start)
    if model.loaded is None and _is_url(model.model):
        from pprmctl.signals.served_rater import ServedRater

        connect = partial(ServedRater, model.model, timeout=engine.timeout, retries=engine.retries)
        with connect() as served:
            return RaterPlan(served.provenance, served.provenance.revision or str(served.provenance), connect)
    if model.loaded is not None or object_file(model.model):
        named = model.model if model.loaded is None else model.loaded
        given = load_object(named, Rater, "model")  # type: ignore[type-abstract]
        opened = contextlib.nullcontext(given) if given is named else given
        return RaterPlan(given.provenance, given.provenance.revision or file_checksum(named), lambda: opened)
    if names_the_checks(model.model):
        from pprmctl.signals.checks.checker import Checker

        checker = Checker(peers=0)  # support would depend on which solutions share a batch
        return RaterPlan(checker.provenance, None, lambda: checker)
    from pprmctl.signals.reward_model.planning import ScorerPlan
    from pprmctl.signals.reward_model.reward_rater import RewardRater

    plan = ScorerPlan(model, layout, packing, engine, wait_for_input, reuse_prefixes=reuse_prefixes, offload=offload)
    source, threshold = plan.provenance, plan.family.threshold
    return RaterPlan(source, source.revision, lambda: RewardRater(plan.load(), source, threshold, plan.release_devices))


def plan_raters(
    model: ModelSettings,
    others: OtherRaterSettings,
    layout: FormatSettings,
    packing: PackingSettings | None,
    engine: EngineSettings,
    wait_for_input: Callable[[], None],
    *,
    reuse_prefixes: bool = False,
) -> RaterPlan:
    """Plans the rater that `model` names, combined with any others. Its revision, format and server are its alone."""
    plan = partial(plan_rater, packing=packing, wait_for_input=wait_for_input, reuse_prefixes=reuse_prefixes)
    if not others.combine_with:
        return plan(model, layout, engine=engine)
    check_weight_count(weights := others.read(), 1 + len(others.combine_with))
    if engine.backend == "auto" and not engine.base_url and any(map(needs_loading, others.combine_with)):
        engine = replace(engine, backend="transformers")  # vLLM would leave the other models no memory
    local = EngineSettings("transformers", batch_size=engine.batch_size, tensor_parallel=engine.tensor_parallel)
    plans = [plan(model, layout, engine=engine)]
    shared = replace(layout, format="auto", separator=None, reference_model=None, base_model=None)
    plans += (plan(replace(model, model=other, revision=None), shared, engine=local) for other in others.combine_with)

    @contextlib.contextmanager
    def start() -> Iterator[Rater]:
        from pprmctl.signals.combining.combined_rater import Combined

        with contextlib.ExitStack() as started:
            yield Combined(*(started.enter_context(each.start()) for each in plans), weights=weights)

    provenance = Provenance(COMBINE, parts=tuple(each.provenance for each in plans))
    return RaterPlan(provenance, " + ".join(each.revision or "-" for each in plans), start)


def plan_beside(
    policy: GeneratorPlan,
    reward: RewardSettings,
    others: OtherRaterSettings,
    layout: FormatSettings,
    packing: PackingSettings | None,
    wait_for_input: Callable[[], None],
) -> RaterPlan:
    """Plans a rater that follows a policy as it writes. Start it first, since vLLM takes the memory that is left."""
    local = [*([] if reward.reward_base_url else [reward.reward_model]), *others.combine_with]
    needs_device = any(map(needs_loading, local))
    device = reward.reward_device or ((policy.lend_devices() or policy.settings.device) if needs_device else None)
    settings, engine = reward.beside(policy.settings, device)
    return plan_raters(settings, others, layout, packing, engine, wait_for_input, reuse_prefixes=True)


def plan_comparer(given: object, loading: LoadingSettings) -> Callable[[], contextlib.AbstractContextManager[Comparer]]:
    """Checks the comparer that a setting names, and returns what starts it. One that the caller loaded is left open."""
    if isinstance(given, str) and not object_file(given):
        from pprmctl.signals.pair_rm import PairRM, pair_rm_config

        pair_rm_config(settings := loading.of(given))
        return partial(PairRM, settings)
    loaded = load_object(given, Comparer, "comparer")  # type: ignore[type-abstract]
    return lambda: contextlib.nullcontext(loaded)
