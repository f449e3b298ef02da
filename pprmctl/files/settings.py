"""Settings for reading records."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pprmctl.errors import UsageError
from pprmctl.settings import Settings, Unused, needing, option


@dataclass(frozen=True)
class InputSettings(Settings):
    """Which records are read, and what a bad one does."""

    title = "Input and output"

    limit: int | None = option("Read only the first N records.", default=None, at_least=0, affects_result=False)
    shard: str | None = option(
        "Take only the K-th of N shares of the problems, from 0. Together the shares are the whole.",
        default=None,
        metavar="K/N",
        affects_result=False,
    )
    map: tuple[str, ...] = option(
        "Read one of our fields from another column, as in problem=text or response=choices.0.text. May repeat.",
        default=(),
        metavar="FIELD=COLUMN",
        affects_result=False,
    )
    join: tuple[str, ...] = option(
        "Add the fields of this file's row with the same problem_id, task_id, custom_id or other id. May repeat.",
        default=(),
        metavar="NAME|FILE",
        affects_result=False,
    )
    lists_are: Literal["samples", "steps"] | None = option(
        "What a list of texts in `response` holds. Default: told from where its answers are.",
        default=None,
        affects_result=False,
    )
    starts_in_thinking: bool = option(
        "The prompt opened each solution's thinking, so one that never closes it has no answer.",
        default=False,
        affects_result=False,
    )
    images: Literal["show", "captions", "ignore"] = option(
        "What becomes of a problem's images: the model is shown them, it reads their image_caption, or they are left "
        "out and counted.",
        default="show",
        affects_result=False,
    )
    image_folder: tuple[str, ...] = option(
        "Another folder from which records may name images, besides the input file's. May repeat.",
        default=(),
        metavar="FOLDER",
        affects_result=False,
    )
    fetch_images: bool = option("Download the images that records name by URL.", default=False, affects_result=False)
    on_error: Literal["fail", "skip"] = option(
        "What a bad record does: stop the run, or get counted and skipped.", default="fail", affects_result=False
    )
    rejects: Path | None = option(
        "Write the skipped rows here, each with its reason.", default=None, metavar="FILE", affects_result=False
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if not all(re.fullmatch(r"[^=]+=.+", entry) for entry in self.map):
            raise UsageError("`map=` takes FIELD=COLUMN, as in problem=text")
        if self.shard and not (re.fullmatch(r"[0-9]+/[0-9]+", self.shard) and self.share[0] < self.share[1]):
            raise UsageError("`shard=` takes K/N with K from 0 to N-1, as in 0/4")

    def unused(self) -> Unused:
        if self.on_error != "skip":
            yield from needing("`on_error='skip'`", "rejects")
        if self.images != "show":
            yield from needing("`images='show'`", "image_folder", "fetch_images")

    @property
    def share(self) -> tuple[int, int]:
        """The index of this shard, and the number of shards."""
        index, _, count = (self.shard or "0/1").partition("/")
        return int(index), int(count)
