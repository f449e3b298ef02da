"""Settings for reading and writing records."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pprmctl.errors import UsageError
from pprmctl.settings import Settings, option


@dataclass(frozen=True)
class InputSettings(Settings):
    title = "Input and output"

    limit: int | None = option("Read only the first N records.", default=None, at_least=0, affects_result=False)
    on_error: Literal["fail", "skip"] = option(
        "What a bad record does: stop the run, or get counted and skipped.", default="fail", affects_result=False
    )
    rejects: Path | None = option(
        "Write the skipped rows here, each with its reason.", default=None, metavar="FILE", affects_result=False
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.rejects and self.on_error != "skip":
            raise UsageError("--rejects holds the rows that are skipped; add --on-error skip")


@dataclass(frozen=True)
class OutputSettings(Settings):
    title = "Input and output"

    output: Path | None = option(
        "Write to FILE once complete. If the run is killed, the same command resumes it.",
        "-o",
        "--output",
        default=None,
        metavar="FILE",
        affects_result=False,
    )
    restart: bool = option("Discard an unfinished run instead of resuming it.", default=False, affects_result=False)
