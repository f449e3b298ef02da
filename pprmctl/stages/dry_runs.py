"""Estimates what a stage will ask of a language model, before any of it is paid for."""

import logging
from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from pprmctl.errors import UsageError
from pprmctl.files.reading import Source
from pprmctl.models.generators.generator import Generator, Request
from pprmctl.models.images import images_in, without_images
from pprmctl.models.settings import EngineSettings, ModelSettings
from pprmctl.pipeline.runner import Run
from pprmctl.records.fields import Record
from pprmctl.settings import Settings, option
from pprmctl.stages.stage import RecordStage

_log = logging.getLogger(__name__)
# For a model whose tokenizer is not at hand. Mathematics has shorter tokens than prose.
_BYTES_PER_TOKEN, _TOKENS_AROUND_A_TURN = 3.0, 5


@dataclass(frozen=True)
class DryRunSettings(Settings):
    """An estimate of a run's tokens, in place of the run."""

    title = "Estimate"

    dry_run: bool = option(
        "Ask no model, and print an estimate of the input and output tokens as one JSON object.",
        default=False,
        affects_result=False,
    )
    reply_tokens: int | None = option(
        "For --dry-run: a reply's usual length, thinking included. Default: half of --max-tokens.",
        default=None,
        at_least=1,
        affects_result=False,
    )


def _by_bytes(request: Request) -> float:
    texts = [*(turn["content"] for turn in without_images(request.messages)), request.reply_start]
    return sum(len(text.encode()) / _BYTES_PER_TOKEN + _TOKENS_AROUND_A_TURN for text in texts)


def _prompt_counter(model: ModelSettings, engine: EngineSettings, *, chat: bool) -> Callable[[Request], float]:
    from pprmctl.models.generators.planning import prefers_chat_route, tokenizer_unless_hosted
    from pprmctl.models.prompts import Prompter

    has_none = isinstance(model.loaded, Generator) or (prefers_chat_route(engine, chat=chat) and not engine.tokenizer)
    if has_none or (tokenizer := tokenizer_unless_hosted(model, engine)) is None:
        return _by_bytes
    prompter = Prompter(tokenizer)
    return lambda request: len(prompter(without_images(request.messages), request.reply_start).ids)


@dataclass(kw_only=True)
class AskingStage(RecordStage):
    """A stage that asks a language model, and can say beforehand how many tokens that will take."""

    returns_dict_with = "dry_run"
    # Whether it prefers a server's chat route.
    chat: ClassVar[bool] = False

    estimate: DryRunSettings

    @abstractmethod
    def planned_requests(self, unit: list[Record]) -> Iterable[Request]:
        """Gives the requests that a unit is sure to need. Those that depend on a reply are left out."""

    def _estimate(self, units: Iterable[list[Record]]) -> Record:
        if (model := vars(self)["model"]) is None:
            raise UsageError("`dry_run=True` estimates a model's tokens; name one with `model=`")
        prompt_tokens = _prompt_counter(model, vars(self)["engine"], chat=self.chat)
        replies, read, usual, most, images = 0, 0.0, 0, 0, 0
        for request in (request for unit in units for request in self.planned_requests(unit)):
            replies, read = replies + request.n, read + request.n * prompt_tokens(request)
            usual += request.n * min(self.estimate.reply_tokens or max(request.max_tokens // 2, 1), request.max_tokens)
            most += request.n * request.max_tokens
            images += request.n * len(images_in(request.messages))
        if images:
            _log.warning("the requests also hold %s images, whose tokens are not counted", f"{images:,}")
        _log.info("about %s input tokens and %s output tokens", f"{round(read):,}", f"{usual:,}")
        totals = {"requests": replies, "input_tokens": round(read), "output_tokens": usual, "most_output_tokens": most}
        return totals | {"counted_by": "bytes" if prompt_tokens is _by_bytes else "tokenizer"}

    def execute(self, run: Run, sources: Sequence[Source]) -> Any:
        if not self.estimate.dry_run:
            return super().execute(run, sources)
        units = ([row.record for row in rows] for rows in self.units(self.reader(run, sources)))
        return run.outputs.write_object(None, self._estimate(units))
