"""The one table that brings the header of an unfinished run up to date.

A changed default needs no entry, since a run resumes with the settings that it stored. Nor does a new setting whose
default behaves as before, or a deleted one. Add an entry, and raise `HEADER_VERSION`, when a stored name or value
changes its meaning, or when a new setting's default departs from what older runs did.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

HEADER_VERSION = 7


class Unrecorded:
    """A value that a header does not tell. It equals each of the `possible` values, or anything if none is listed."""

    def __init__(self, *possible: object) -> None:
        self._possible = possible

    def __eq__(self, other: object) -> bool:
        return not self._possible or other in self._possible

    def __repr__(self) -> str:
        return " or ".join(map(repr, self._possible))


@dataclass(frozen=True)
class Migration:
    """A change to the settings of each header up to `version` that holds all the values in `where`."""

    version: int
    where: Mapping[str, Any] = field(default_factory=dict)
    renamed: Mapping[str, str] = field(default_factory=dict)
    assigned: Mapping[str, Any] = field(default_factory=dict)
    # Settings that existed and were not stored. If the header lacks one, any value resumes the run.
    unrecorded: tuple[str, ...] = ()
    # The method that replaces one that is gone. The records that it makes name it in `resumed_with`.
    replacement: str | None = None


# What headers up to version 2 spelt otherwise, or left out.
_SPELT_AS_THEIR_FLAGS = (
    *("abstract", "attempts", "calibration", "chat", "exclude", "fit"),
    *("folds", "signal", "system", "threshold", "to", "verify"),
)
_NEVER_STORED = ("--grade-timeout", "--prover", "--prover-project")
_NOT_STORED_BY_TRAINERS = (
    *("--signal", "--threshold", "--task", "--split-by", "--steps-from"),
    *("--tolerance", "--test-timeout", "--test-memory"),
)
_NOT_STORED_BY_SCORE_OR_EXPORT = ("--tokenizer", "--route", "--data-source", "--split")

MIGRATIONS = (
    # Version 1 names none of these settings, and behaved as these values do.
    Migration(1, assigned={"--split-by": "blank-lines", "--spread": False, "--batch-problems": 1}),
    Migration(1, {"--algo": "ccpo"}, assigned={"--lost-answer": "cut", "--peers": 5}),
    # Self-play could rank without a beta, and then stored that of DPO.
    Migration(1, {"--algo": "ccpo"}, assigned={"--beta": None}),
    Migration(2, {"--scoring": "independent"}, assigned={"--beta": None}),
    # A task that was left to the records was stored as maths. Version 1 had no other task.
    Migration(2, {"--task": "maths"}, assigned={"--task": Unrecorded(None, "maths")}),
    Migration(1, assigned={"--task": "maths"}),
    # The posterior search is gone, and so is the adaptive one that took the first zero for the error.
    Migration(2, {"--locate": "posterior"}, assigned={"--locate": "adaptive"}),
    Migration(
        3,
        {"--locate": "adaptive"},
        assigned={"--confidence": Unrecorded(), "--probe-size": Unrecorded()},
        replacement="--locate adaptive",
    ),
    Migration(2, {"--learning-rate": None, "--lora": False, "--new-layers": 0}, assigned={"--learning-rate": 1e-5}),
    Migration(2, {"--learning-rate": None}, assigned={"--learning-rate": 1e-4}),
    # The usual name of a score's field was stored even if a combination went to step_combined.
    Migration(2, {"command": "score", "field": "step_scores"}, assigned={"field": Unrecorded(None, "step_scores")}),
    # A command's own settings were stored under their names in Python.
    Migration(2, {"command": "select-uncertain"}, {"n": "--keep", "confidence": "--confidence", "spread": "--spread"}),
    Migration(2, renamed={"n": "-n", "field": "--as", "text_features": "--text-features"}),
    Migration(2, renamed={name: f"--{name}" for name in _SPELT_AS_THEIR_FLAGS}),
    Migration(2, unrecorded=(*_NEVER_STORED, *_NOT_STORED_BY_TRAINERS, *_NOT_STORED_BY_SCORE_OR_EXPORT)),
    # `filter` did not test its input, and the test changes no record.
    Migration(4, {"command": "filter"}, unrecorded=("--guarantee",)),
    # Without weights, the lowest opinion was taken however much the raters differed.
    Migration(4, {"--weights": None}, assigned={"--lowest": True}),
    # A token classifier's separator was taken to be a line break. For any other rater, the setting goes unused.
    Migration(5, {"--separator": None, "--base-model": None}, assigned={"--separator": "\n"}),
    # So it was in `train-rm`, which has no `--base-model`, and where a language model got a blank line.
    Migration(5, {"--separator": None}, assigned={"--separator": Unrecorded(None, "\n", "\\n")}),
    # Self-play ranked without the gold answers.
    Migration(6, {"--algo": "ccpo"}, assigned={"--outcome-weight": 0.0}),
)


def as_once_read(records: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Returns a named set's records as they were when older runs logged their digests."""
    return [
        {
            name: "prmbench" if name == "subset" and value == record.get("classification", ...) else value
            for name, value in record.items()
            if name != "default_split" and (name, value) != ("task", "choice")
        }
        for record in records
    ]


def migrated(header: Mapping[str, Any]) -> dict[str, Any]:
    """Returns a header's `settings` and `models` as this release would store them, and any `replacement`."""
    version = header.get("defaults", header["version"])  # version 2 calls itself 1, with `defaults` 2
    settings, replacement = dict(header["settings"]), None
    for migration in MIGRATIONS:
        if version <= migration.version and migration.where.items() <= settings.items():
            settings = {migration.renamed.get(name, name): value for name, value in settings.items()}
            settings = dict.fromkeys(migration.unrecorded, Unrecorded()) | settings | dict(migration.assigned)
            replacement = migration.replacement or replacement
    return {"settings": settings, "models": dict(header.get("models", {})), "replacement": replacement}
