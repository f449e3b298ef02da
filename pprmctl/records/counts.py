"""What a run counts: records read and written, and everything that it dropped, cut or could not read.

Code at any depth calls `count`, and the number goes to the run in whose context it works. So one loaded model can serve
several runs. Counts only report: no decision is taken from them.
"""

import contextlib
from collections import Counter
from collections.abc import Iterator
from contextvars import ContextVar
from enum import StrEnum

_current: ContextVar[Counter[str]] = ContextVar("counts")


class Count(StrEnum):
    """The things that are counted. Each value is a key of an evaluation's `counts`, so it must never change."""

    READ = "read"
    WRITTEN = "written"
    RESUMED = "done before resuming"
    SKIPPED = "skipped as bad"
    REPEATED_PROBLEMS = "repeats of a problem passed over"
    EXCLUDED = "excluded as in {}"
    MEDIA_COLUMNS = "rows without their column `{}`"
    IGNORED_IMAGES = "read without their images"
    CAPTIONED = "read with a caption for their images"
    CAPTIONED_REQUESTS = "prompts with a caption for their images"
    CUT_CHATS = "chats read as their last exchange alone"
    THINKING_IN_RUNS = "turns whose thinking is only in their messages"
    MEDIA_IN_RUNS = "images or files in runs replaced by their kind"
    LABELS_BESIDE_STEPS = "labels left out as they are not on an agent's turn"
    DUPLICATES = "copies of an earlier record left out"
    DAMAGED = "damaged on disk and done again"
    LEFT_AT_BUDGET = "left undone at the budget"
    # Sampling and grading.
    TOKENS = "tokens"
    INPUT_TOKENS = "input tokens"
    SAMPLED = "sampled"
    RECALLED = "samples kept from before resuming"
    SETTLED_EARLY = "problems settled before the limit"
    CUT_OFF = "cut off at the token limit"
    INTERRUPTED = "broken off by the server"
    CORRECT = "correct"
    WRONG = "wrong"
    NO_ANSWER = "without an answer"
    NO_GOLD = "without a gold answer"
    GRADING_TIMEOUTS = "timed out in grading"
    CRASHES = "crashed in their tests"
    GRADING_ERRORS = "failed in grading"
    OWN_GRADES = "kept their own `correct`"
    CODE_BLOCKS_RUN = "code blocks run"
    CODE_BLOCKS_FAILED = "code blocks failed"
    CANDIDATES = "candidates scored"
    ALREADY_SOUND = "sound as they were"
    REPAIRED = "repaired"
    WRONG_BUT_UNFLAGGED = "wrong with no failed step to repair"
    WRONG_AFTER_REPAIR = "still wrong after repair"
    UNREPAIRED = "cut to their sound steps"
    # Signals.
    SEARCHES = "searches"
    LONG_STATES = "states too long to continue"
    PROBLEMS_UNGRADED = "problems ungraded"
    PROBLEMS_ALWAYS_SOLVED = "problems always solved"
    PROBLEMS_NEVER_SOLVED = "problems never solved"
    PROBLEMS_WITHOUT_GOLD = "problems without a gold answer"
    PROBLEMS_OVER_BUDGET = "problems stopped by the token budget"
    PROBLEMS_WITHOUT_PAIR = "problems without a pair"
    CROWDED_PAIRS = "pairs left out at crowded steps"
    LABELLED_SOUND = "labelled sound"
    LABELLED_FAULTY = "labelled with an error"
    UNLOCATED = "wrong with nothing to show where"
    NO_EVIDENCE = "without evidence for a label"
    NOT_GRADED = "with a gold answer but no grade"
    UNSURE_LABELS = "left out as unsure"
    CORRECTED = "corrections applied"
    OVERRULED = "labels changed by a correction"
    UNUSED_CORRECTIONS = "corrections without a solution"
    MORE_CERTAIN = "left out as more certain"
    CUT_SHORT = "cut short at the length limit"
    SHORTENED_OBSERVATIONS = "long observations shortened for the rater"
    TIGHTENED_RUNS = "runs whose observations were shortened further to fit"
    SHORTENED_FOR_COMPARING = "texts shortened for the comparer"
    READ_IN_WINDOWS = "read in overlapping windows"
    TOO_LONG_TO_JUDGE = "too long for the judge"
    UNREADABLE_REPLIES = "unreadable replies"
    NO_VERDICT = "solutions without a verdict"
    SERVED = "records served"
    REFUSED_REQUESTS = "requests refused for bad input"
    VERIFIED = "verified"
    FAILED_CHECKS = "with a failed check"
    WITHDRAWN_FAILURES = "failed checks in thinking that it recovers from"
    UNCHECKED = "left unchecked at the limit of time or memory"
    STEPS_PAST_LIMIT = "steps past the limits and checked on their own only"
    UNFINISHED_STEPS = "steps checked only in part"
    TOO_LONG_TO_TRANSLATE = "steps too long to translate"
    NO_ASSERTIONS = "replies without assertions"
    BROKEN_TRANSLATIONS = "translations that did not run"
    UNCONFIRMED_FAILURES = "failures not confirmed"
    # Filtering, evaluating and exporting.
    CHAINED = "chained for having over {} steps"
    FURTHER_SOLUTIONS = "further solutions of a problem passed over"
    REBUILT_GRAPHS = "graphs built again for the calibration's edition"
    STEPS_KEPT = "steps kept"
    STEPS_DROPPED = "steps dropped"
    SOUND_STEPS_KEPT = "steps labelled sound and kept"
    SOUND_STEPS_DROPPED = "steps labelled sound and dropped"
    UNSOUND_KEPT = "solutions that keep a step not labelled sound"
    CALIBRATED_ON = "of problems calibrated or trained on and so not counted by their labels"
    EVALUATED = "evaluated"
    NOT_INDEPENDENT = "left out as not independent"
    UNGRADED = "left out as ungraded"
    INCOMPLETE_LABELS = "left out for incomplete labels"
    FITTED_ON = "of problems that the weights were fitted on"
    SEEN = "left out as seen in training"
    PROBLEMS_WITHOUT_RIGHT = "problems left out without a right solution"
    PROBLEMS_WITHOUT_WRONG = "problems left out as no wrong solution could be made"
    NOT_LISTED = "in the figures but not listed"
    UNSCORED = "without a score"
    CUT_AT_UNLABELLED_STEP = "cut before a step without a label"
    LEFT_OUT_UNLABELLED = "left out without a label"
    LEFT_OUT_WITHOUT_GOLD = "left out without a gold answer"
    # Training.
    PROBLEMS = "problems"
    PAIRS = "pairs"
    UPDATES = "updates"
    ROUNDS = "rounds"
    TRAINING_EXAMPLES = "training examples"
    TRAINING_PROBLEMS = "training problems"
    VALIDATION_PROBLEMS = "validation problems"
    PROBLEMS_WITHOUT_EXAMPLE = "problems without a usable example"
    EQUAL_PAIRS = "pairs dropped for equal sides"
    LONG_EXAMPLES = "examples dropped as too long"
    LONG_PAIRS = "pairs left out as too long"
    SHORTENED_WINNERS = "winners shortened by the filter"
    LOST_ANSWERS = "pairs dropped as the filter took the winner's answer"
    WHOLE_WINNERS = "winners kept whole as the filter took their answer"
    CUT_WINNERS = "winners trained on without their answer"
    HELD_OUT = "left out for being in --held-out"


# The counts that put a run's figures in doubt, and what to do about each.
_DOUBTS = {
    Count.UNLOCATED: "other commands take no step of theirs as good or bad; add `score`, `judge` or `rollout`",
    Count.NOT_GRADED: "the grade makes labels much better; pass the solutions through `pprmctl grade` first",
    Count.UNUSED_CORRECTIONS: "no solution of this input has their `id`",
    Count.WRONG_BUT_UNFLAGGED: "they are left as they were; a reward model may find the step",
}


def count(what: Count, times: int = 1, *, detail: object = None) -> None:
    """Adds to the current run's count, if there is a run. `detail` fills the blank in a label that has one."""
    if (counts := _current.get(None)) is not None:
        counts[str(what) if detail is None else what.format(detail)] += times


def current_counts() -> Counter[str]:
    """Returns the counts of the current run, which go on changing."""
    return _current.get(Counter())


@contextlib.contextmanager
def counting() -> Iterator[Counter[str]]:
    """Collects what is counted inside it, apart from the counts of any run around it."""
    token = _current.set(counts := Counter[str]())
    try:
        yield counts
    finally:
        _current.reset(token)


def summary() -> str:
    """Returns the current run's counts as text, such as "6 read, 6 written, 1 correct"."""
    first = {Count.READ.value: 0, Count.WRITTEN.value: 1}
    ordered = sorted(current_counts().items(), key=lambda item: first.get(item[0], 2))
    return ", ".join(f"{number:,} {label}" for label, number in ordered if number or label == Count.WRITTEN)


def doubts() -> list[str]:
    """Returns a warning for each count of the current run that puts its figures in doubt."""
    counts = current_counts()
    return [f"{counts[what]:,} {what}: {advice}" for what, advice in _DOUBTS.items() if counts[what]]
