"""Turns a trainer's prompts and completions, as chats or as text in a chat template, into one reward each."""

import asyncio
import logging
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

from pprmctl.errors import RecordError
from pprmctl.files.agent_runs import problem_text
from pprmctl.files.chats import question_of
from pprmctl.files.replies import as_one, read_turn, uses_tools
from pprmctl.files.transcripts import Transcript
from pprmctl.records.fields import SEPARATOR, Record
from pprmctl.records.limits import STEPS
from pprmctl.serving.rating_queue import characters
from pprmctl.serving.settings import CHARACTERS, OutcomeSettings
from pprmctl.serving.trainer_rows import problem_of_row
from pprmctl.serving.trainer_runs import chat_in, run_in
from pprmctl.signals.batching import SharedRater
from pprmctl.signals.rater import without_hindsight
from pprmctl.signals.solution_reward import Standing, reward_for, standing_by_text
from pprmctl.tasks.agent import closing_of
from pprmctl.tasks.grading import RunGrader, lacks_gold
from pprmctl.tasks.task import reply_of
from pprmctl.tasks.thinking import ends_in_thinking, own_turn, without_end_tokens, without_ending

_log = logging.getLogger(__name__)
# The templates of ChatML (Qwen, SmolLM), Llama 3, Gemma, DeepSeek, Mistral and Phi.
_USER_TURN = re.compile(
    r"<\|im_start\|>user(?:<\|im_sep\|>)?|user<\|end_header_id\|>|<start_of_turn>user|<｜User｜>|\[INST\]|<\|user\|>"
)
_ASSISTANT_TURN = re.compile(
    r"<\|im_start\|>assistant(?:<\|im_sep\|>)?|assistant<\|end_header_id\|>|<start_of_turn>model|<｜Assistant｜>"
    r"|\[/INST\]|<\|assistant\|>"
)
# A call of a tool and its result, where a trainer has decoded all the turns as one text.
_TOOL_TEXT = re.compile(
    r"(?:(?:<\|im_start\|>)?user\n)?<(tool_call|tool_response)>.*?(?:</\1>|\Z)(?:\s*(?:<\|im_start\|>)?assistant\n)?"
    r"|```output\n.*?(?:```|\Z)|(?:\[TOOL_CALLS\]|<\|python_tag\|>).*",
    re.DOTALL,
)
# So many replies without an answer, from the start of a run, are worth a warning.
_SUSPICIOUS = 64
_BREAKS_OFF = re.compile(r"[a-z,:=+(\\-]\s*\Z")


def _chat(value: Any, name: str) -> list[Record]:
    if (chat := chat_in(value)) is None:
        raise RecordError(f"`{name}` must be text or a list of messages, not {value!r:.60}")
    return chat


def problem_in(prompt: Any) -> str:
    """Returns the user's last turn of a prompt; all of it, if it has tools or is text in no template that we know."""
    if not isinstance(prompt, str):
        chat = _chat(prompt, "prompts")
        if any(map(uses_tools, chat)):
            return problem_text(Transcript.of(chat, len(chat)).opening, {})
        return question_of(chat) or ""
    asked = _USER_TURN.split(prompt)[-1]
    return own_turn(_ASSISTANT_TURN.split(asked)[0])[0].strip()


def reply_fields(prompt: Any, completion: Any) -> Record:
    """Returns a completion's text as `steps`, without end tokens and padding, and what is known of its thinking."""
    if not isinstance(completion, str):
        # A tool's message is not the model's. A call is no step, and must not stop a run of days.
        turns = [read_turn(turn) for turn in _chat(completion, "completions") if turn["role"] in ("assistant", "none")]
        fields = replace(as_one(turns), uses_tools=False).fields()
        closed = {"starts_in_thinking": False} if "thinking" in fields else {}
        return fields | closed | {"steps": without_ending(fields["steps"])}
    thinks = isinstance(prompt, str) and ends_in_thinking(prompt)
    return {"steps": without_ending(completion)} | ({"starts_in_thinking": True} if thinks else {})


def completion_in(query: str, prompt: str) -> str:
    """Returns the response in OpenRLHF's query. That is decoded from tokens, so it may spell the prompt otherwise."""
    if prompt and prompt in query:
        return query.partition(prompt)[2]
    turns = _ASSISTANT_TURN.split(query, max(len(_ASSISTANT_TURN.findall(prompt)), 1))
    if len(turns) == 1:
        raise RecordError("`query` holds neither its prompt nor the start of an assistant's turn")
    return turns[-1]


def _lacks_its_end(completion: str, prompt: str) -> bool:
    """OpenRLHF keeps end tokens, so a response that has none, and stops within a sentence, met the length limit."""
    has_end_tokens = without_end_tokens(prompt) != prompt
    return has_end_tokens and without_ending(completion) == completion and bool(_BREAKS_OFF.search(completion))


def _listed(call: Record, name: str, kind: Any, length: int | None = None) -> list[Any]:
    given = [None] * length if length is not None and call.get(name) is None else call.get(name)
    if not isinstance(given, list) or length not in (None, len(given)) or not all(isinstance(x, kind) for x in given):
        wanted = "of texts" if length is None else f"with an entry for each of the {length} texts"
        raise RecordError(f"field `{name}` must be a list {wanted}")
    return given


@dataclass(frozen=True)
class ReadCompletion:
    """One completion, as the rater and the grader each read it."""

    # All that the model wrote. In a run with tools, each turn is a step, and their results are its observations.
    rated: Record
    # The same without end tokens, and without the calls and results of tools.
    graded: Record
    standing: Standing


@dataclass(frozen=True)
class Paid:
    """What each completion of a call gets."""

    rewards: list[float]
    # From 0 to 1, for OpenRLHF's filter of groups: 1 or 0 where a grade was used, and otherwise the reward.
    scores: list[float]
    correct: list[bool | None]
    # 1 where the rater left a step unread.
    unscored: list[float]


class SolutionRewards:
    """Rewards completions: 0 without an answer, else the aggregate of the step scores, plus a weight if it is right."""

    def __init__(
        self, shared: SharedRater, grader: RunGrader, settings: OutcomeSettings, most_characters: int = CHARACTERS
    ) -> None:
        self._shared, self._grader, self._settings, self._has_warned = shared, grader, settings, False
        self._most_characters, self._unanswered = most_characters, 0

    def completion(self, prompt: Any, completion: Any, columns: Record, known: Record | None = None) -> ReadCompletion:
        """Reads a completion and the `columns` of its row. `known` has its `finish` or `starts_in_thinking`."""
        chosen, problem = self._grader.task, problem_of_row(self._grader.task, columns, problem_in(prompt))
        if self._settings.outcome_weight and lacks_gold(chosen, problem):
            raise RecordError("`outcome_weight=` needs each solution's gold answer, or a `grader=`")
        thinks: Record = {"starts_in_thinking": True} if self._settings.starts_in_thinking else {}
        task, reply = chosen.for_record(problem), problem | thinks | reply_fields(prompt, completion) | (known or {})
        run = run_in(prompt, completion, reply, any_chat=task.takes_turns)
        if run and task.takes_turns:
            return ReadCompletion(run, run, standing_by_text(chosen, run))
        rated = graded = chosen.with_chosen_steps(reply | {"steps": task.split_steps(text := reply["steps"])})
        if (own := _TOOL_TEXT.sub("", without_end_tokens(SEPARATOR.join(run["steps"]) if run else text))) != text:
            graded = chosen.with_chosen_steps(reply | {"steps": task.split_steps(own)})
        # Not even a grader of the user's may accept a draft, or what a model says while it is still calling tools.
        if not reply_of(task, graded) or (run and closing_of(run) is None):
            graded = graded | {"finish": "interrupted"}
        standing = standing_by_text(chosen, graded)
        # Without a gold answer, nothing says that a message after the work with tools should have stated one.
        if run and not standing and lacks_gold(chosen, problem) and graded.get("finish") in (None, "stop"):
            standing = Standing.IMPLIED
        return ReadCompletion(run or rated, graded, standing)

    def completions_in(self, call: Record) -> list[ReadCompletion]:
        """Reads the lists of a call: `query` or `completions`, `prompts`, and any `labels` and other `fields`."""
        name = "completions" if "completions" in call else "query"
        texts = _listed(call, name, str if name == "query" else str | list)
        prompts = _listed(call, "prompts", str if name == "query" else str | list, len(texts))
        labels, columns = _listed(call, "labels", object, len(texts)), _listed(call, "fields", dict | None, len(texts))
        found = []
        for text, prompt, label, fields in zip(texts, prompts, labels, columns, strict=True):
            written = completion_in(text, prompt) if name == "query" else text
            known = {"finish": "length"} if name == "query" and _lacks_its_end(written, prompt) else {}
            gold = {} if label is None else {"answer": label, "ground_truth": label}
            found.append(self.completion(prompt, written, (fields or {}) | gold, known))
        return found

    async def _rated(self, solutions: list[Record]) -> list[float]:
        """Halves a batch that the rater refuses, until only the solutions at fault are left unread."""
        try:
            ratings = await self._shared.rate_independently(solutions) if solutions else []
        except RecordError as error:
            if half := len(solutions) // 2:
                return await self._rated(solutions[:half]) + await self._rated(solutions[half:])
            self._warn(f"refused a solution ({error})")
            return [-math.inf]
        return [self._shared.score(rating, self._settings.aggregate) for rating in ratings]

    def _warn(self, failure: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            _log.warning("the rater %s, so its steps earn nothing", failure)

    async def _scores(self, solutions: Sequence[Record]) -> list[float]:
        without_hindsight(self._shared.rater)
        fits = [0 < len(each["steps"]) <= STEPS and characters(each) <= self._most_characters for each in solutions]
        rated = iter(await self._rated(list(compress(solutions, fits))))
        unrated = (-math.inf if each["steps"] else 0.0 for each in solutions)
        scores = [next(rated) if fit else other for fit, other in zip(fits, unrated, strict=True)]
        if -math.inf in scores:
            self._warn("left a step of a solution unread")
        return scores

    def _watch(self, rewards: Sequence[float]) -> None:
        """Replies of another task, such as programs, give no answer that this one knows."""
        if self._unanswered < _SUSPICIOUS:
            self._unanswered = _SUSPICIOUS if any(rewards) else self._unanswered + len(rewards)
            if self._unanswered >= _SUSPICIOUS and not any(rewards):
                _log.warning("no reply has had an answer, so all got 0; check `task=`, and the trainer's length limit")

    async def of(self, completions: Sequence[ReadCompletion], *, reports_accuracy: bool = False) -> Paid:
        """Rates and grades the completions side by side. `reports_accuracy` grades them even if gold has no weight."""
        weight = self._settings.gold_weight
        grading = (self._grader.grade(each.graded) for each in completions if weight or reports_accuracy)
        found, grades = await asyncio.gather(
            self._scores([each.rated for each in completions]), asyncio.gather(*grading)
        )
        correct = [grade.correct for grade in grades] or [None] * len(completions)
        rewards = scores = [max(score, 0.0) for score in found]
        if weight:
            rows = zip(correct, completions, found, strict=True)
            rewards = [reward_for(Standing.RIGHT if c else each.standing, score, weight) for c, each, score in rows]
            scores = [reward if c is None else float(c) for c, reward in zip(correct, rewards, strict=True)]
            self._watch(rewards)
        return Paid(rewards, scores, correct, [float(score == -math.inf) for score in found])
