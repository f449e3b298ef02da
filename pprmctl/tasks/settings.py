"""Settings of the grader."""

from dataclasses import dataclass

from pprmctl.settings import Settings, option


@dataclass(frozen=True)
class GraderSettings(Settings):
    title = "Grading"

    grade_timeout: float = option(
        "CPU seconds for comparing one answer; past them its grade is null.", default=5.0, above=0, affects_result=False
    )
    grade_workers: int | None = option(
        "Processes for symbolic comparison. Default: one a core, up to 16.",
        default=None,
        at_least=1,
        affects_result=False,
    )
