"""A language model reviews solutions, and its votes become `step_verdicts`."""

import asyncio
import contextlib
from collections import Counter
from collections.abc import Callable, Iterator

from pprmctl.hashing import derive_seed
from pprmctl.models.generators.engine import Completion, Engine, PromptTooLongError, Request
from pprmctl.models.generators.language_model import SamplerPlan
from pprmctl.models.prompts import Prompt
from pprmctl.records.fields import Record, Tally
from pprmctl.records.signals import Values, companion, with_signal
from pprmctl.signals.judge.reviews import judge_message, read_verdict
from pprmctl.signals.settings import JudgeSettings


def vote_shares(votes: list[int], steps: int) -> Values:
    """Each vote is a first wrong step, or -1, and has no opinion of the steps after an error."""
    shares: Values = []
    for step in range(steps):
        opinions = [vote != step for vote in votes if vote < 0 or vote >= step]
        shares.append(sum(opinions) / len(opinions) if opinions else None)
    return shares


class Judge:
    def __init__(
        self,
        sampler: Engine,
        prompt_for: Callable[[str], Prompt],
        template: str,
        settings: JudgeSettings,
        name: str,
        tally: Tally,
    ) -> None:
        self._sampler, self._prompt_for, self._template = sampler, prompt_for, template
        self._settings, self._tally = settings, tally
        self._source = f"judge {name} {settings.style} votes={settings.votes}"
        self.solutions_in_flight = max(4, 2 * sampler.capacity // settings.votes)

    async def _replies(self, record: Record) -> list[Completion]:
        settings = self._settings
        message = judge_message(self._template, settings.style, record["problem"], record["steps"])
        request = Request(
            self._prompt_for(message),
            settings.votes,
            settings.max_tokens,
            *settings.temperature_and_top_p,
            seed=derive_seed(settings.seed, record["problem"], record["steps"]),
            affinity=derive_seed(record["problem"]),
        )
        try:
            return await asyncio.wrap_future(self._sampler.submit(request))
        except PromptTooLongError:
            self._tally["too long for the judge"] += 1
            return []

    async def review(self, record: Record, field: str = "step_verdicts") -> Record:
        """A reply that was cut off is unreadable, since what stands last in it may be only a draft."""
        steps = len(record["steps"])
        replies = await self._replies(record) if steps else []
        verdicts = [read_verdict(r.text, self._settings.style, steps) if r.finish == "stop" else None for r in replies]
        votes = [verdict for verdict in verdicts if verdict is not None]
        self._tally["tokens"] += sum(reply.tokens for reply in replies)
        self._tally["unreadable replies"] += len(replies) - len(votes)
        self._tally["cut off at the token limit"] += sum(reply.finish == "length" for reply in replies)
        self._tally["solutions without a verdict"] += not votes
        # A tie goes to the earliest vote, as in ProcessBench's script.
        added: Record = {companion(field, "label"): Counter(votes).most_common(1)[0][0] if votes else None}
        if self._settings.keep_replies:
            added[companion(field, "replies")] = [reply.text for reply in replies]
        return with_signal({**record, **added}, field, vote_shares(votes, steps), self._source)


@contextlib.contextmanager
def open_judge(plan: SamplerPlan, template: str, settings: JudgeSettings, tally: Tally) -> Iterator[Judge]:
    with plan.start() as sampler:
        yield Judge(sampler, plan.message_prompt, template, settings, plan.description, tally)
