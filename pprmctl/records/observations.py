"""An agent's run as raters read it: each step after what came back from the step before, and nothing that came later.

A step is one turn of the agent, with its calls of tools. `observations` holds what came back after each step.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from pprmctl.records.counts import Count, count
from pprmctl.records.fields import OBSERVATIONS, SEPARATOR, Record, Steps

# The characters of an observation that a rater is shown, and those that it is shown where the run would not fit.
ROOMY, TIGHT = 4000, 1000
# A call in a step's text, in the form that most open models write. It is one line of JSON.
CALL = re.compile(r"^<tool_call>(.*)</tool_call>$", re.MULTILINE)
_OUR_TAG = re.compile(r"<(?=[ /]{0,4}observation)", re.IGNORECASE)


def is_run(record: Record) -> bool:
    """Says whether the record is an agent's run, or a pair of them."""
    return any(record.get(name) is not None and record.get(side) is not None for side, name in OBSERVATIONS.items())


def without_calls(step: str) -> str:
    """Returns what an agent says in a step, beside its calls."""
    return CALL.sub("", step).strip()


def shortened(text: str, limit: int) -> str:
    """Returns a long text's first three quarters and last quarter of `limit` characters, and says what is left out."""
    if len(text) <= limit:
        return text
    return f"{text[: limit - limit // 4]}\n[{len(text) - limit:,} characters left out]\n{text[-(limit // 4) :]}"


def count_shortened(*records: Record) -> None:
    """Counts the observations that are too long for a rater to be shown whole."""
    texts = (text for record in records for name in OBSERVATIONS.values() for text in record.get(name) or ())
    count(Count.SHORTENED_OBSERVATIONS, sum(len(text or "") > ROOMY for text in texts))


def _without_our_tag(text: str) -> str:
    return _OUR_TAG.sub("<\u200b", text)


def quoted(observation: str, limit: int) -> str:
    """Returns an observation as a rater is shown it. Each line is marked, so none can pass for a step or a verdict."""
    lines = _without_our_tag(shortened(observation, limit)).splitlines()
    return "\n".join(["<observation>", *(f"> {line}" for line in lines), "</observation>"])


class Turn(str):
    """A step of a run, with what came back `before` it.

    As a text it holds both, so that two runs pass through the same state only if they also saw the same things.
    """

    before: str | None
    step: str


def _turn(before: str | None, step: str) -> Turn:
    turn = Turn(f"{before!r}{SEPARATOR}{step}")
    turn.before, turn.step = before, step
    return turn


def observations_of(record: Record, side: str = "steps") -> list[str | None]:
    """Returns what came back after each step of a solution, or of one side of a pair. It is None where nothing did."""
    given, steps = record.get(OBSERVATIONS[side]) or (), len(record.get(side) or ())
    return [*given, *[None] * steps][:steps]


def path_of(record: Record, side: str = "steps") -> Steps:
    """Returns the steps of a solution, or of one side of a pair, as they make up states. Those of a run are `Turn`s."""
    if not is_run(record):
        return tuple(record[side])
    return tuple(map(_turn, [None, *observations_of(record, side)], record[side]))


def has_turns(path: Sequence[str]) -> bool:
    """Says whether a path is that of a run."""
    return bool(path) and isinstance(path[0], Turn)


def path_fields(path: Steps, side: str = "steps") -> Record:
    """Returns the fields that hold a path in a record. What came back after its last step is no part of it."""
    if not (turns := [turn for turn in path if isinstance(turn, Turn)]):
        return {side: list(path)}
    return {side: [turn.step for turn in turns], OBSERVATIONS[side]: [*(turn.before for turn in turns[1:]), None]}


def pieces_of(step: str, limit: int = ROOMY) -> list[str]:
    """Returns what a rater reads for one step of a path: any observation before it, and then the step."""
    if not isinstance(step, Turn):
        return [step]
    return [*([] if step.before is None else [quoted(step.before, limit)]), _without_our_tag(step.step)]


def in_context(record: Record, side: str = "steps") -> list[str]:
    """Returns the text of each step, after any observation that came before it."""
    return [SEPARATOR.join(pieces_of(step)) for step in path_of(record, side)]


@dataclass(frozen=True)
class Reading:
    """A path for a model that gives a reward to each of its `pieces`. Only those at `places` are steps."""

    pieces: list[str]
    places: list[int]

    @classmethod
    def of(cls, path: Sequence[str], limit: int) -> "Reading":
        """Lays out a path, with at most `limit` characters of each observation."""
        reading = cls([], [])
        for step in path:
            reading.pieces.extend(pieces_of(step, limit))
            reading.places.append(len(reading.pieces) - 1)
        return reading
