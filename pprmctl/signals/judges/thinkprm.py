"""ThinkPRM (Khalifa et al., 2025): one critique of the whole solution, with a boxed verdict on each step."""

import asyncio
import re
from dataclasses import replace

from pprmctl.hashing import derive_seed
from pprmctl.models.generator import Completion, PromptTooLongError, Request
from pprmctl.models.prompts import inert
from pprmctl.pipeline.budget import REPLY_TOKENS
from pprmctl.records.counts import Count, count
from pprmctl.records.fields import Record
from pprmctl.records.images import with_caption
from pprmctl.records.observations import count_shortened, in_context
from pprmctl.records.signals import Values
from pprmctl.signals.judges.verifier import (
    Verifier,
    asking_for_one_word,
    chance_of_yes,
    is_complete,
    mean_values,
    without_live_tags,
)
from pprmctl.signals.rater import Rating

# The models were trained on these exact words.
_PROMPT = (
    "You are given a math problem and a proposed step-by-step solution:\n\n[Math Problem]\n\n{problem}\n\n"
    "[Solution]\n\n{steps}\n\nReview and critique each step in the proposed solution to determine whether each step is "
    "correct. If the solution is incomplete, only verify the provided steps."
)
_END, _QUESTION = "</think>", "\nIs the solution correct?"
_TEMPERATURE = 0.7
_VERDICT = r"\\boxed\{(?:\\text\w*\{)?(?P<verdict>correct|incorrect)\}"
_VERDICT_OR_SECTION = re.compile(rf"{_VERDICT}|\[(?:Math Problem|Solution)\]", re.IGNORECASE)
# A step is taken up by a heading, or by the words just before its verdict.
_MARK = re.compile(
    r"^[#*\- ]{0,8}step (?P<heading>\d{1,6})\b|\bstep (?P<subject>\d{1,6})(?: is|:)[ $*\\(]{0,6}(?=\\boxed)"
    rf"|{_VERDICT}",
    re.IGNORECASE | re.MULTILINE,
)


def _shown(text: str) -> str:
    return without_live_tags(_VERDICT_OR_SECTION.sub(inert, text))


def read_critique(critique: str, steps: int, *, may_quote: bool = False) -> Values | None:
    """Returns 1 or 0 for each step. Returns None if the critique passes over a step or rates one that is not there.

    A critique may end at the first wrong step. The steps after that get 0. It may also change its mind, unless it
    `may_quote` a verdict that the solution spells, which would look the same.
    """
    verdicts: dict[int, float] = {}
    marks = list(_MARK.finditer(critique))
    is_numbered, step = not all(mark["verdict"] for mark in marks), 0
    for mark in marks:
        if mark["verdict"]:
            rated, verdict = step if is_numbered else len(verdicts) + 1, float(mark["verdict"].lower() == "correct")
            if may_quote and not (is_numbered and verdicts.get(rated, verdict) == verdict):
                return None
            verdicts[rated] = verdict
        else:
            step = int(mark["heading"] or mark["subject"])
    if not verdicts or not all(1 <= step <= steps for step in verdicts):
        return None
    if not is_numbered and len(verdicts) < steps and verdicts[len(verdicts)]:
        return None
    first_wrong = min((step for step, verdict in verdicts.items() if not verdict), default=steps)
    if any(step not in verdicts for step in range(1, first_wrong + 1)):
        return None
    return [verdicts.get(step, 0.0) for step in range(1, steps + 1)]


class ThinkPrm(Verifier):
    """Rates each step by the share of critiques that pass it, and the last by the chance that the solution is right."""

    format = "thinkprm"

    async def _values(self, request: Request, reply: Completion, solution: Record) -> Values | None:
        critique, steps = reply.thinking + reply.text, in_context(solution)
        may_quote = any(re.search(_VERDICT, text, re.IGNORECASE) for text in (solution["problem"], *steps))
        if not is_complete(reply) or (values := read_critique(critique, len(steps), may_quote=may_quote)) is None:
            count(Count.UNREADABLE_REPLIES)
            return None
        question = replace(asking_for_one_word(request), reply_start=critique + _END + _QUESTION)
        try:
            [answer] = await self._generator.complete(question)
        except PromptTooLongError:
            return values
        return values if (chance := chance_of_yes(answer)) is None else [*values[:-1], chance]

    async def rate_one(self, solution: Record) -> Rating:
        problem, steps, settings = with_caption(solution)["problem"], in_context(solution), self._settings
        count_shortened(solution)
        numbered = "\n".join(f"Step {number}: {step}" for number, step in enumerate(steps, 1)).strip()
        request = Request(
            [{"role": "user", "content": _PROMPT.format(problem=_shown(problem), steps=_shown(numbered))}],
            settings.critiques,
            settings.critique_tokens or REPLY_TOKENS,
            _TEMPERATURE if settings.critique_temperature is None else settings.critique_temperature,
            1.0,
            derive_seed(problem, steps),
            stop=(_END,),
            affinity=derive_seed(problem),
        )
        try:
            replies = await self._generator.complete(request) if steps else []
        except PromptTooLongError:
            raise self._too_long() from None
        read = await asyncio.gather(*(self._values(request, reply, solution) for reply in replies))
        count(Count.NO_VERDICT, not any(read))
        critiques = [reply.thinking + reply.text for reply in replies]
        return Rating(mean_values(list(filter(None, read)), len(steps)), details={"critiques": critiques})
