"""The data sets that pprmctl knows by name, and where the hub keeps them."""

import re
from dataclasses import dataclass, replace
from types import ModuleType

from pprmctl.errors import UsageError, import_extra

_MATH_SUBJECTS = (
    *("algebra", "counting_and_probability", "geometry", "intermediate_algebra"),
    *("number_theory", "prealgebra", "precalculus"),
)
_SCIENCES = ("biology", "chemistry", "computer_science", "mathematics", "physics")
# The 18 of Qwen2.5-Math's evaluation, which published tables follow.
_STEM_SUBJECTS = (
    *("abstract_algebra", "astronomy", "computer_security", "conceptual_physics", "electrical_engineering"),
    *("elementary_mathematics", "machine_learning", "high_school_statistics"),
    *(f"{level}_{science}" for level in ("college", "high_school") for science in _SCIENCES),
)
_RELEASES = ("test.jsonl", *(f"test{number}.jsonl" for number in range(2, 7)))


@dataclass(frozen=True)
class DataSet:
    """A data set on the hub: every config in every split, or else `files`, with each split put in for {}."""

    repository: str
    splits: tuple[str, ...] = ("test",)
    configs: tuple[str | None, ...] = (None,)
    files: tuple[str, ...] = ()
    # The only columns to keep, where the others would make a row look like something else.
    columns: tuple[str, ...] = ()
    # What its records get as `subset`; {} stands for the split.
    subset: str | None = None
    revision: str | None = None
    # Further fields for its records.
    fields: tuple[tuple[str, str], ...] = ()
    # Whether the evalplus package supplies it, in place of the hub.
    from_evalplus: bool = False

    def files_of(self, split: str) -> list[str]:
        """Lists a split's files. LiveCodeBench's `v3` is what release 3 added, and `release_v3` all up to it."""
        if self.files != _RELEASES:
            return [pattern.format(split) for pattern in self.files]
        if not (release := re.fullmatch(rf"(release_)?v([1-{len(_RELEASES)}])", split)):
            raise UsageError(f"LiveCodeBench's splits are release_v1 to release_v{len(_RELEASES)}, and v1 and so on")
        return list(_RELEASES[0 if release[1] else int(release[2]) - 1 : int(release[2])])

    def narrowed(self, split: str | None, config: str | None = None, revision: str | None = None) -> "DataSet":
        """Returns a copy at `revision`, limited to the given config and splits (`a+b`), if any."""
        splits = tuple(split.split("+")) if split else self.splits
        return replace(self, splits=splits, configs=(config,) if config else self.configs, revision=revision)


_NAMED = {
    "gsm8k": DataSet("openai/gsm8k", configs=("main",)),
    "math": DataSet("EleutherAI/hendrycks_math", configs=_MATH_SUBJECTS),
    "math500": DataSet("HuggingFaceH4/MATH-500"),
    "amc23": DataSet("math-ai/amc23"),
    "aime24": DataSet("HuggingFaceH4/aime_2024", ("train",)),
    "olympiadbench": DataSet("Hothan/OlympiadBench", ("train",), ("OE_TO_maths_en_COMP",)),
    "svamp": DataSet("ChilleD/SVAMP", ("train", "test")),
    "minerva": DataSet("math-ai/minervamath"),
    "sat": DataSet("mcaleste/sat_multiple_choice_math_may_23", ("train",)),
    "mmlu-stem": DataSet("cais/mmlu", configs=_STEM_SUBJECTS),
    "processbench": DataSet("Qwen/ProcessBench", ("gsm8k", "math", "olympiadbench", "omnimath"), subset="{}"),
    "prmbench": DataSet("hitsmy/PRMBench_Preview", ("train",)),
    # Its rows differ too much for one Arrow schema, so the files are read as they are.
    "prm800k": DataSet("tasksource/PRM800K", ("train",), files=("phase1_{}.jsonl", "phase2_{}.jsonl")),
    "math-shepherd": DataSet("peiyi9979/Math-Shepherd", ("train",)),
    "ultrafeedback": DataSet("HuggingFaceH4/ultrafeedback_binarized", ("train_prefs",), columns=("prompt",)),
    "humaneval": DataSet("openai/openai_humaneval"),
    "mbpp": DataSet("google-research-datasets/mbpp", configs=("full",)),
    "humaneval-plus": DataSet("evalplus/humanevalplus", from_evalplus=True),
    "mbpp-plus": DataSet("evalplus/mbppplus", from_evalplus=True),
    "leetcode": DataSet("newfacade/LeetCodeDataset"),
    "livecodebench": DataSet("livecodebench/code_generation_lite", ("release_v6",), files=_RELEASES),
    "phyx": DataSet("Cloudriver/PhyX", ("test_mini",)),
    "phyx-open": DataSet("Cloudriver/PhyX", ("test_mini",), fields=(("form", "open"),)),
    # Its only split is miniF2F's test set.
    "minif2f": DataSet("AI-MO/minif2f_test", ("train",)),
    "minif2f-isabelle": DataSet("wellecks/minif2f_isabelle"),
}
NAMES = tuple(_NAMED)
_SPELLINGS = {name.replace("-", ""): name for name in _NAMED} | {"ocw": "minerva", "aime2024": "aime24"}


def named_set(text: str) -> DataSet | None:
    """Returns the known data set that NAME or NAME:SPLIT stands for, in any letter case; None if it is unknown."""
    spelling, _, split = text.partition(":")
    if (name := _SPELLINGS.get(spelling.lower().replace("+", "plus").replace("-", "").replace("_", ""))) is None:
        return None
    return replace(_NAMED[name], subset=_NAMED[name].subset or name).narrowed(split)


def any_set(text: str) -> DataSet:
    """Returns the data set for a known name or a hub id OWNER/NAME[:SPLIT]; raises `UsageError` otherwise."""
    if found := named_set(text):
        return found
    repository, _, split = text.partition(":")
    if repository.count("/") != 1 or repository.startswith((".", "/", "~")):
        raise UsageError(f"{text} is no file, hub id or known set; the sets are: {', '.join(NAMES)}")
    return DataSet(repository, ()).narrowed(split)


def import_evalplus(module: str) -> ModuleType:
    """Imports a module of EvalPlus, or says how to install it."""
    return import_extra(f"evalplus.{module}", "evalplus", "EvalPlus's data and rules")
