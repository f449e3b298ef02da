"""Reads the problems or pairs to train on, and those held out."""

from collections.abc import Iterable
from dataclasses import dataclass

from pprmctl.errors import PprmctlError, RecordError
from pprmctl.files.reading import Reader
from pprmctl.hashing import digest
from pprmctl.models.generators.engine import PromptTooLongError
from pprmctl.models.loading import context_length, load_config, load_tokenizer, revision_of
from pprmctl.models.prompts import Prompter, prompt_format
from pprmctl.pipeline.grouping import first_of_each_problem
from pprmctl.records.fields import Record, Row, Tally, is_pair, problem_id, require
from pprmctl.training.policy.settings import OFFLINE, Recipe

_OF_A_PAIR = ("chosen", "rejected", "chosen_value", "rejected_value", "chosen_finish", "rejected_finish")


class BaseModel:
    """What is known of -m without its weights."""

    def __init__(self, recipe: Recipe) -> None:
        self.config, self.tokenizer = load_config(recipe.model), load_tokenizer(recipe.model)
        self.revision = revision_of(self.config, recipe.model)
        self.context = context_length(self.config, recipe.model)
        self.prompter = Prompter(self.tokenizer, prompt_format(self.tokenizer, recipe.rollout.system))

    def check_problem(self, record: Record, *, gold: bool) -> None:
        require(record, "problem", *(["answer"] if gold else []))
        if (tokens := len(self.prompter(record["problem"]).ids)) >= self.context:
            raise PromptTooLongError(tokens, self.context)


def check_example(record: Record, recipe: Recipe, base: BaseModel) -> None:
    algo = recipe.algorithm.algo
    if algo in OFFLINE:
        if not is_pair(record):
            raise RecordError(f"--algo {algo} trains on pairs, and this is none; make some with `pprmctl select-pairs`")
        require(record, "chosen", "rejected")
    elif recipe.needs_gold and record.get("problem") and record.get("answer") is None:
        reason = "--outcome-weight needs it" if recipe.reward else "without --reward-model it is the only reward"
        raise RecordError(f"field `answer` is missing, and {reason}; add the gold answer")
    base.check_problem(record, gold=False)


def _problems(rows: Iterable[Row], tally: Tally) -> list[Record]:
    records = (row.record for row in first_of_each_problem(rows, tally))
    return [{"id": problem_id(r), "problem": r["problem"], "answer": r.get("answer")} for r in records]


def _wording(record: Record) -> str:
    return " ".join(record["problem"].split())


@dataclass(frozen=True)
class Inputs:
    examples: list[Record]
    held_out: list[Record]

    @property
    def digest(self) -> str:
        return digest(self.examples, self.held_out)


def read_inputs(rows: Iterable[Row], recipe: Recipe, base: BaseModel, tally: Tally) -> Inputs:
    """`rows` must have passed `check_example`."""
    held_out = []
    if source := recipe.watch.held_out:
        with Reader([source], lambda record: base.check_problem(record, gold=True)) as reader:
            if not (held_out := _problems(reader, Tally())):
                raise PprmctlError(f"{source} has no problem to evaluate on; check --held-out")
    if recipe.algorithm.algo in OFFLINE:
        kind, examples = "pairs", [{key: row.record.get(key) for key in ("problem", *_OF_A_PAIR)} for row in rows]
    else:
        kind, examples = "problems", _problems(rows, tally)
    unseen = set(map(_wording, held_out))
    kept = [example for example in examples if _wording(example) not in unseen]
    tally.update({kind: len(kept), "left out for being in --held-out": len(examples) - len(kept)})
    if not kept:
        reason = f"all the {kind} are in --held-out" if examples else f"the input has no {kind}"
        raise PprmctlError(f"{reason}, so no model was written")
    return Inputs(kept, held_out)
