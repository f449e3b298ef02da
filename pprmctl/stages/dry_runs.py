"""Estimates what a stage will ask of a language model, before any of it is paid for."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from pprmctl.files.reading import Source
from pprmctl.models.generator import Request
from pprmctl.models.image_prompts import images_in
from pprmctl.models.language_model import prompt_counter
from pprmctl.models.settings import EngineSettings, ModelSettings
from pprmctl.pipeline.budget import least_room
from pprmctl.pipeline.runner import Run
from pprmctl.records.fields import Record
from pprmctl.settings import Settings, Unused, dry_run_option, needing, option
from pprmctl.stages.stage import RecordStage

_log = logging.getLogger(__name__)


def dry_units(stage: RecordStage, run: Run, sources: Sequence[Source]) -> Iterator[list[Record]]:
    """Yields the records of each unit that a stage would work on."""
    reader = stage.reader(run, sources, pools=stage.unit == "solutions")
    return ([row.record for row in rows] for rows in stage.units(reader))


@dataclass(frozen=True)
class EstimateSettings(Settings):
    """An estimate of a run's tokens, in place of the run."""

    title = "Estimate"

    dry_run: bool = dry_run_option("an estimate of the input and output tokens")
    reply_tokens: int | None = option(
        "For --dry-run: a reply's usual length, thinking included. Default: 512, or half of a given --max-tokens.",
        default=None,
        at_least=1,
        affects_result=False,
    )

    def unused(self) -> Unused:
        if not self.dry_run:
            yield from needing("`dry_run=True`", "reply_tokens")

    def tokens_of(
        self,
        units: Iterable[tuple[int, Iterable[Request]]],
        model: ModelSettings,
        engine: EngineSettings,
        budget: int | None,
        *,
        chat: bool = False,
    ) -> Record:
        """Returns the tokens that the whole input will take, and the records that a budget would buy.

        Each unit comes as the number of records that it writes, and its requests. With `chat`, a server's chat route
        is preferred.
        """
        prompt_tokens, counted_by = prompt_counter(model, engine, chat=chat)
        replies, read, usual, most, images = 0, 0.0, 0, 0, 0
        # A request starts only if it fits at full length, so a run needs more than it uses.
        records, bought, needed = 0, 0, 0
        for written, requests in units:
            for request in requests:
                replies, read = replies + request.n, read + request.n * prompt_tokens(request)
                room = least_room(request.max_tokens)
                reply = min(self.reply_tokens or max(room // 2, 1), request.max_tokens)
                needed, usual = max(needed, usual + request.n * max(room, reply)), usual + request.n * reply
                most += request.n * request.max_tokens
                images += request.n * len(images_in(request.messages))
            records += written
            bought += written if needed <= (budget or 0) else 0
        if images:
            _log.warning("the requests also hold %s images, whose tokens are not counted", f"{images:,}")
        _log.info("about %s input tokens and %s output tokens", f"{round(read):,}", f"{usual:,}")
        totals = {"requests": replies, "input_tokens": round(read), "output_tokens": usual, "most_output_tokens": most}
        if budget is not None:
            _log.info("the budget would buy about %s of the %s records", f"{bought:,}", f"{records:,}")
            totals |= {"records": records, "records_within_budget": bought}
        return totals | {"counted_by": counted_by}
