"""Names signals for what they are, such as "the trained reward model", for a reader who does not know their fields."""

from dataclasses import dataclass, replace
from pathlib import PurePosixPath

from pprmctl.records.provenance import COMBINE, FIELD, LABEL, Provenance, is_of_checks

# What usually writes each field, for values that do not say where they came from.
_USUAL_KINDS = {
    "step_scores": "score",
    "step_rewards": "score",
    "step_verdicts": "judge",
    "step_values": "rollout",
    "step_consistency": "verify",
    "step_checks": "verify",
    "step_combined": COMBINE,
    "step_soundness": LABEL,
    "step_proved": "prover",
    "step_labels": "people",
}


@dataclass(frozen=True)
class SignalName:
    """What to call a signal in a sentence and beside a number, and what its values mean."""

    name: str
    short: str
    meaning: str


_BY_KIND = {
    "score": SignalName(
        "the reward model",
        "reward model",
        "A model that reads the steps so far, and estimates the chance that the last is right. It never sees the gold "
        "answer.",
    ),
    "judge": SignalName(
        "the judge",
        "judge",
        "A language model that is asked where the solution goes wrong. A value is the share of its votes that the step "
        "is right.",
    ),
    "rollout": SignalName(
        "the rollouts",
        "rollouts",
        "A rollout is a model's attempt to finish the solution from a step. A value is the share of them that reach "
        "the gold answer, and that of the last step is the solution's own grade.",
    ),
    "verify": SignalName(
        "the checks",
        "checks",
        "Each step's calculations are worked out again. A value is 0 if one fails, and otherwise is higher where they "
        "pass and where other solutions reach the same result.",
    ),
    COMBINE: SignalName("the combination", "combined", "Several signals, joined into one value for each step."),
    LABEL: SignalName(
        "the inferred label",
        "inferred label",
        "The first wrong step that pprmctl label infers from all the evidence, the gold answer included. A value "
        "is the chance that the solution is sound up to that step.",
    ),
    "prover": SignalName("the prover", "prover", "A value is 1 for a step that passed, and 0 where the proof failed."),
    "people": SignalName("the given labels", "given labels", "A value is 1 for a right step, and 0 for a wrong one."),
    "grade": SignalName("the final answer", "final answer", "Whether the final answer equals the gold one."),
}
_CHECKS_ALONE = "Each step's calculations are worked out again. A value is 1 if they pass, and 0 if one fails."


def listed(names: list[str]) -> str:
    """Joins names as a sentence does: "a, b and c"."""
    return " and ".join(filter(None, (", ".join(names[:-1]), *names[-1:])))


def signal_name(field: str, source: Provenance | None) -> SignalName:
    """Names the signal in a field by what made it, or else by what usually writes that field."""
    if source and source.kind == FIELD:
        field, source = source.model, None
    kind = source.kind if source and source.kind in _BY_KIND else _USUAL_KINDS.get(field)
    if kind is None:
        name = PurePosixPath(source.model).name if source and source.model else field
        return SignalName(f"the signal {name}", name, "A value from 0 to 1 for each step, where higher is better.")
    found = _BY_KIND[kind]
    if kind == "verify" and is_of_checks(field):
        return replace(found, meaning=_CHECKS_ALONE)
    if source is None or source.kind != kind:
        return found
    parts = list(dict.fromkeys(signal_name(part.kind, part).name for part in source.parts))
    if kind == COMBINE and parts:
        return replace(found, name=" with ".join(parts), meaning=f"The values of {listed(parts)}, joined into one.")
    if kind == "score" and source.family == "pprmctl":
        return replace(found, name="the trained reward model")
    if kind in ("score", "judge") and source.model:
        return replace(found, name=f"{found.name} {PurePosixPath(source.model).name}")
    return found


def told_apart(named: list[tuple[SignalName, str]]) -> list[SignalName]:
    """Gives each signal its tag, such as its field or its run, wherever another signal has the same name."""
    names, shorts = [each.name for each, _ in named], [each.short for each, _ in named]
    return [
        replace(
            each,
            name=f"{each.name} ({tag})" if names.count(each.name) > 1 else each.name,
            short=PurePosixPath(tag).name if shorts.count(each.short) > 1 else each.short,
        )
        for each, tag in named
    ]
