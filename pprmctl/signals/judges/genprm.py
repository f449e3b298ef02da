"""GenPRM (Zhao et al., 2025): a turn for each step, with an analysis, Python that is run, and a boxed Yes or No."""

import asyncio
import contextlib
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

from pprmctl.errors import PprmctlError
from pprmctl.hashing import derive_seed, digest
from pprmctl.isolation.sandbox import Sandbox
from pprmctl.isolation.settings import SandboxSettings
from pprmctl.models.code_blocks import FENCE, run_block
from pprmctl.models.generator import PromptTooLongError, Request
from pprmctl.records.counts import Count, count
from pprmctl.records.fields import Record
from pprmctl.records.images import with_caption
from pprmctl.records.observations import count_shortened, in_context
from pprmctl.signals.judges.verifier import (
    Verifier,
    asking_for_one_word,
    chance_of_yes,
    is_complete,
    mean_values,
    without_live_tags,
)
from pprmctl.signals.rater import Rating
from pprmctl.tasks.listings import open_python_block
from pprmctl.tasks.task import Message

# The models were trained on these exact words.
_SYSTEM = "You are a math teacher. Your task is to review and critique the paragraphs in solution step by step."
_ANALYSE, _END_OF_ANALYSIS = "<analyze>\nLet's analyze the Paragraph {} step by step: ", "</analyze>"
_VERIFY, _END_OF_VERIFYING = "<verify>\nLet's use python code to find any potential error:\n```python\n", "</verify>"
_CODE_OUTPUT = "[Code Output]\n\n```\n{}\n```\n"
_JUDGE, _END_OF_JUDGING = "<output>\n**Judgement**: $\\boxed{", "}$\n</output>\n"
_TAGS = ("analyze", "verify", "output")
_TEMPERATURE, _TOP_P, _TOP_K, _TOKENS, _MOST_BLOCKS = 0.6, 0.95, 20, 8192, 3


@dataclass(frozen=True)
class _Turn:
    """The model's reply about one step. `chance` is None if it has no verdict, and `text` if it was not asked."""

    text: str | None
    chance: float | None = None


def _open_sandbox() -> Sandbox:
    try:
        return Sandbox(SandboxSettings())
    except PprmctlError as error:
        trouble = str(error).partition("; or, inside")[0]
        raise PprmctlError(f"{trouble}; or let GenPRM do without code, with `run_code=False`") from None


class GenPrm(Verifier):
    """Rates each step by the chance of Yes after a critique of it. Without `run_code`, no code is asked for."""

    format = "genprm"
    _sandbox: Sandbox | None = None

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as on_failure:
            if self._settings.run_code:
                self._sandbox = on_failure.enter_context(_open_sandbox())
            super().__enter__()
            self._opened.push(on_failure.pop_all())
        return self

    async def _with_code(self, request: Request, sandbox: Sandbox) -> tuple[str, bool]:
        """The reply up to the end of its verifying, and whether it got there."""
        text, room = request.reply_start + _VERIFY, request.max_tokens
        earlier: list[str] = []
        for blocks in range(_MOST_BLOCKS + 1):
            stop = (_END_OF_VERIFYING, FENCE) if blocks < _MOST_BLOCKS else (_END_OF_VERIFYING,)
            [more] = await self._generator.complete(
                replace(request, reply_start=text, max_tokens=max(room, 1), stop=stop)
            )
            text, room = text + more.text, room - more.tokens
            if not is_complete(more):
                return text, False
            # Where the server does not say what stopped it: the line break before a fence belongs to the stop text.
            at_fence = more.stop_text == FENCE or (more.stop_text is None and more.text == more.text.rstrip("\n") != "")
            if not at_fence or FENCE not in stop:
                break
            code, text = open_python_block(text), text + FENCE
            if code is not None:
                text += _CODE_OUTPUT.format(without_live_tags(await run_block(sandbox, code, earlier), *_TAGS))
        return f"{text.rstrip()}\n{_END_OF_VERIFYING}\n", True

    async def _critique(self, request: Request) -> _Turn:
        [analysis] = await self._generator.complete(request)
        text, is_finished = f"{request.reply_start}{analysis.text}{_END_OF_ANALYSIS}\n", is_complete(analysis)
        if is_finished and self._sandbox:
            rest = replace(request, reply_start=text, max_tokens=request.max_tokens - analysis.tokens)
            text, is_finished = await self._with_code(rest, self._sandbox)
        if is_finished:
            [verdict] = await self._generator.complete(replace(asking_for_one_word(request), reply_start=text + _JUDGE))
            if (chance := chance_of_yes(verdict)) is not None:
                return _Turn(text + _JUDGE + ("Yes" if chance >= 0.5 else "No") + _END_OF_JUDGING, chance)
        count(Count.UNREADABLE_REPLIES)
        return _Turn(text)

    async def _turn(self, chat: list[Message], number: int, seed: int, affinity: int) -> _Turn:
        settings = self._settings
        temperature = _TEMPERATURE if settings.critique_temperature is None else settings.critique_temperature
        sampling = settings.critique_tokens or _TOKENS, temperature, _TOP_P, seed
        start = _ANALYSE.format(number)
        # Its authors do not open the assistant's turn, in which the template would start the model thinking.
        request = Request(chat, 1, *sampling, (_END_OF_ANALYSIS,), affinity, start, top_k=_TOP_K, opens_turn=False)
        try:
            return await self._critique(request)
        except PromptTooLongError:
            raise self._too_long() from None

    async def _conversation(self, problem: str, steps: list[str], sample: int) -> list[_Turn]:
        chat: list[Message] = [{"role": "system", "content": _SYSTEM}]
        turns: list[_Turn] = []
        for number, step in enumerate(steps, 1):
            shown = without_live_tags(f"Question: {problem}\n\n{step}" if number == 1 else step, *_TAGS)
            chat = [*chat, {"role": "user", "content": shown}]
            prefix = digest(problem, steps[:number])
            ask = partial(self._turn, chat, number, derive_seed(prefix) + sample, derive_seed(problem))
            turns.append(turn := await self._once((prefix, sample), ask))
            if turn.chance is None:  # later verdicts would let this step pass as sound
                break
            chat = [*chat, {"role": "assistant", "content": turn.text}]
        return turns + [_Turn(None)] * (len(steps) - len(turns))

    async def rate_one(self, solution: Record) -> Rating:
        problem, steps = with_caption(solution)["problem"], in_context(solution)
        count_shortened(solution)
        conversations = (self._conversation(problem, steps, sample) for sample in range(self._settings.critiques))
        samples = await asyncio.gather(*conversations)
        values = mean_values([[turn.chance for turn in turns] for turns in samples], len(steps))
        count(Count.NO_VERDICT, all(value is None for value in values))
        return Rating(values, details={"critiques": [[turn.text for turn in turns] for turns in samples]})
