"""Every public name, imported when it is first used. `make manual` writes their signatures to `api.pyi`."""

from importlib import import_module

from pprmctl.stages.commands import NAMES, function_name

# The names that are not commands, by their modules.
MODULES = {
    "errors": ("PprmctlError", "RecordError", "UsageError"),
    "evaluation.processbench": ("evaluate_processbench",),
    "filtering.conformal.calibration": ("Calibration", "read_calibration"),
    "filtering.graph.edge_weights": ("GraphBuilder", "read_weights"),
    "models.generators.generator": ("Completion", "Generator", "Request"),
    "models.generators.planning": ("LanguageModel",),
    "records.provenance": ("Provenance", "provenance_of"),
    "signals.checks.checker": ("Checker", "verify_solutions"),
    "signals.combining.combined_rater": ("Combined",),
    "signals.comparer": ("Comparer",),
    "signals.judge.voting": ("Judge",),
    "signals.pair_rm": ("PairRM",),
    "signals.rater": ("Rater", "Rating"),
    "signals.reward_model.reward_rater": ("RewardModel",),
    "signals.served_rater": ("ServedRater",),
    "stages.functions": ("Records",),
    "tasks.code.code_task": ("Code",),
    "tasks.maths.grader": ("Grader",),
    "tasks.maths.maths_task": ("Maths",),
    "tasks.physics.physics_task": ("Physics",),
    "tasks.proofs.proof_tasks": ("Isabelle", "Lean"),
    "tasks.solutions": ("read_records",),
    "tasks.task": ("Task",),
}
_COMMANDS = {function_name(command): command for command in NAMES}
_HOMES = {name: module for module, names in MODULES.items() for name in names}

__all__ = sorted([*_COMMANDS, *_HOMES])


def __getattr__(name: str) -> object:
    if name in _COMMANDS:
        return import_module("pprmctl.stages.functions").function_of(_COMMANDS[name])
    if name in _HOMES:
        return getattr(import_module(f"pprmctl.{_HOMES[name]}"), name)
    if name == "rewards":
        return import_module("pprmctl.rewards")
    raise AttributeError(f"module 'pprmctl' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
