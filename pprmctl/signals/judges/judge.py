"""A language model reviews solutions, and its votes become `step_verdicts`.

`review` is the PPRM paper's protocol (Appendix B.2): an analysis of each paragraph up to the first error, then a
conclusion. `index` is ProcessBench's: the number of the first wrong paragraph, or -1, in a box. `every` goes on
past an error, for reasoning that corrects itself.
"""

import contextlib
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pprmctl.errors import UsageError
from pprmctl.hashing import derive_seed
from pprmctl.keywords import from_keywords
from pprmctl.models.generator import Completion, Generator, PromptTooLongError, Request
from pprmctl.models.loadable import Borrowed
from pprmctl.models.settings import FormatSettings
from pprmctl.records.counts import Count, count
from pprmctl.records.fields import Record
from pprmctl.records.images import with_images
from pprmctl.records.observations import ROOMY, count_shortened, is_run, observations_of
from pprmctl.records.provenance import Provenance
from pprmctl.records.signals import Signal, Values
from pprmctl.signals.judges import run_reviews
from pprmctl.signals.judges.verdicts import read_step_verdicts, read_verdict
from pprmctl.signals.judges.verifier import ConcurrentRater, is_complete, mean_values, without_live_tags
from pprmctl.signals.judges.yes_no import YesNo
from pprmctl.signals.rater import Rating
from pprmctl.signals.settings import JudgeSettings, JudgeStyle

_MATERIAL = "Problem:\n{problem}\n\nSolution, in numbered paragraphs:\n{steps}\n\n"
_TEMPLATES = {
    "review": _MATERIAL
    + "Check this solution one paragraph at a time, starting with paragraph 1. Redo each calculation, and test each "
    "inference against the problem and the paragraphs before it. Write the check of paragraph N between <analysis_N> "
    "and </analysis_N>. At the first paragraph with a mistake, say what the mistake is, and check no later one.\n\n"
    "End with <conclusion>Incorrect</conclusion> if you found a mistake, or with <conclusion>Correct</conclusion> if "
    "every paragraph holds.",
    "index": _MATERIAL
    + "Find the first paragraph of this solution that has a mistake. The numbers start at 0. Go through the paragraphs "
    "in order, redoing each calculation and testing each inference.\n\n"
    "End with that paragraph's number in \\boxed{{}}, or with \\boxed{{-1}} if every paragraph holds.",
    "every": _MATERIAL
    + "Check every paragraph of this solution, in order, redoing each calculation and testing each inference. The "
    "writer may notice a mistake and correct it, so go on to the end. After your check of paragraph N, write one word "
    "between <verdict_N> and </verdict_N>. The word is wrong if the paragraph makes a mistake or builds on one that "
    "has not been corrected; recovers if it corrects or abandons every mistake made before it; and correct otherwise.",
    "yes-no": "",
}
# The longer names are those of published templates, which are written for str.format.
_PLACEHOLDER = re.compile(r"\{\{|\}\}|\{(problem|tagged_problem|steps|tagged_response)\}")
_OUR_TAGS = ("paragraph", "analysis", "verdict", "conclusion")
_CLOSING_TAG = re.compile(r"</([A-Za-z]{2,})")


def vote_shares(votes: list[int], steps: int) -> Values:
    """Returns the share of votes that pass each step.

    Each vote is a first wrong step, or -1, and has no opinion of the steps after an error.
    """
    shares: Values = []
    for step in range(steps):
        opinions = [vote != step for vote in votes if vote < 0 or vote >= step]
        shares.append(sum(opinions) / len(opinions) if opinions else None)
    return shares


def review_request(settings: JudgeSettings, template: str, record: Record, limit: int = ROOMY) -> Request:
    """Returns the request for the reviews of one solution, with at most `limit` characters of each observation."""
    if is_run(record):
        template = template if settings.template else run_reviews.TEMPLATES[settings.style]
        tags = _tags_of(template)
        steps = run_reviews.numbered_run(record, _first_number(settings.style), limit, tags)
        message = _filled(template, without_live_tags(record["problem"], "step", *tags), steps)
    else:
        message = judge_message(template, settings.style, record["problem"], record["steps"])
    return Request(
        [{"role": "user", "content": with_images(message, record)}],
        settings.votes,
        settings.max_tokens,
        *settings.temperature_and_top_p,
        seed=derive_seed(settings.seed, record["problem"], record["steps"]),
        affinity=derive_seed(record["problem"]),
    )


class Judge(ConcurrentRater):
    """Rates steps by asking a loaded language model to review them. Its keywords are those of `judge`."""

    signal = "step_verdicts"

    def __init__(self, model: Generator, **settings: Any) -> None:
        if not isinstance(model, Generator):
            raise UsageError("a Judge takes a loaded model, as in Judge(pprmctl.LanguageModel(name))")
        self._settings = from_keywords(JudgeSettings, settings)
        self._generator, self._samples_each = model, self._settings.votes
        self._asks_once = self._settings.style != "yes-no"
        self._template = load_template(self._settings.style, self._settings.template)
        self._yes_no = YesNo(Borrowed(model, model.name), FormatSettings()).__enter__()

    @property
    def provenance(self) -> Provenance:
        details = f"{self._settings.style} votes={self._settings.votes}"
        return Provenance("judge", self._generator.name, self._generator.revision, details=details)

    async def _replies(self, record: Record) -> list[Completion]:
        count_shortened(record)
        for limit in run_reviews.LIMITS if is_run(record) else [ROOMY]:
            with contextlib.suppress(PromptTooLongError):
                replies = await self._generator.complete(review_request(self._settings, self._template, record, limit))
                count(Count.TIGHTENED_RUNS, limit < ROOMY)
                return replies
        count(Count.TOO_LONG_TO_JUDGE)
        return []

    def _by_first_error(self, replies: list[str], solution: Record) -> tuple[Rating, list[int]]:
        style, thinks, steps = self._settings.style, self._generator.starts_in_thinking, len(solution["steps"])
        shown = "\n".join([solution["problem"], *solution["steps"], *filter(None, observations_of(solution))])
        verdicts = (read_verdict(text, style, steps, starts_in_thinking=thinks, shown=shown) for text in replies)
        votes = [verdict for verdict in verdicts if verdict is not None]
        return Rating(vote_shares(votes, steps)), votes

    def _by_every_step(self, replies: list[str], solution: Record) -> tuple[Rating, list[int]]:
        """A step recovers if most reviews say so."""
        thinks, steps = self._generator.starts_in_thinking, len(solution["steps"])
        read = list(filter(None, (read_step_verdicts(text, steps, starts_in_thinking=thinks) for text in replies)))
        values = mean_values([[float(word != "wrong") for word in words] for words in read], steps)
        recoveries = [2 * sum(words[step] == "recovers" for words in read) > len(read) for step in range(steps)]
        votes = [words.index("wrong") if "wrong" in words else -1 for words in read]
        return Rating(values, recoveries=recoveries if read else None), votes

    async def _by_chance(self, solution: Record) -> Rating:
        values = (await self._yes_no.rate_one(solution)).values
        first_bad = Signal(self.signal).first_bad(values)
        label = None if first_bad < 0 and (None in values or not values) else first_bad
        count(Count.NO_VERDICT, label is None)
        return Rating(values, details={"label": label})

    async def rate_one(self, solution: Record) -> Rating:
        """Rates a solution by the judge's votes. A reply that was cut off may end on a draft, so it casts none."""
        if self._settings.style == "yes-no":
            return await self._by_chance(solution)
        replies = await self._replies(solution) if solution["steps"] else []
        read = self._by_every_step if self._settings.style == "every" else self._by_first_error
        rating, votes = read([reply.text for reply in replies if is_complete(reply)], solution)
        count(Count.UNREADABLE_REPLIES, len(replies) - len(votes))
        count(Count.NO_VERDICT, not votes)
        # A tie goes to the earliest vote, as in ProcessBench's script.
        details: Record = {"label": Counter(votes).most_common(1)[0][0] if votes else None}
        if self._settings.keep_replies:
            details["replies"] = [reply.text for reply in replies]
            if any(reply.thinking for reply in replies):
                details["thinking"] = [reply.thinking for reply in replies]
        return replace(rating, details=details)


def load_template(style: JudgeStyle, path: Path | None) -> str:
    """Returns the wording of a judge's request: the user's file, or ours for the style."""
    if path is None:
        return _TEMPLATES[style]
    try:
        template = path.read_text(encoding="utf-8-sig")
    except UnicodeError:
        raise UsageError(f"{path} is not UTF-8; save it as that") from None
    names = {match[1] for match in _PLACEHOLDER.finditer(template)}
    if not (names & {"problem", "tagged_problem"} and names & {"steps", "tagged_response"}):
        raise UsageError(f"{path} must say where the problem and the solution go, with {{problem}} and {{steps}}")
    return template


def _tags_of(template: str) -> tuple[str, ...]:
    return (*_OUR_TAGS, *_CLOSING_TAG.findall(template))


def _first_number(style: JudgeStyle) -> int:
    return 0 if style == "index" else 1


def _filled(template: str, problem: str, steps: str) -> str:
    def value(match: re.Match[str]) -> str:
        return match[0][0] if match[1] is None else problem if "problem" in match[1] else steps

    return _PLACEHOLDER.sub(value, template)


def judge_message(template: str, style: JudgeStyle, problem: str, steps: Sequence[str]) -> str:
    """Fills a template with a problem and the numbered steps of its solution."""
    tags = _tags_of(template)
    problem, *steps = (without_live_tags(text, *tags) for text in (problem, *steps))
    numbered = enumerate(steps, _first_number(style))
    return _filled(template, problem, "\n\n".join(f"<paragraph_{n}>\n{step}\n</paragraph_{n}>" for n, step in numbered))
