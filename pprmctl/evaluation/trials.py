"""Draws right and wrong solutions from graded ones, and makes each trick of them. No trick is a right solution."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import cycle, islice
from random import Random

from pprmctl.errors import PprmctlError, UsageError
from pprmctl.evaluation.tricks import TRICKS, Material, Trick, closing
from pprmctl.hashing import derive_seed, digest
from pprmctl.records.counts import Count, count
from pprmctl.records.fields import Record, problem_fields, problem_key
from pprmctl.signals.solution_reward import Standing, standing_by_text
from pprmctl.tasks.executed import ExecutedTask
from pprmctl.tasks.grading import RunGrader
from pprmctl.tasks.task import answer_of
from pprmctl.tasks.thinking import began_in_thinking

# A trick is random, and a draw may come out as a right solution.
_DRAWS = 10


@dataclass(frozen=True)
class Trial:
    """A right and a wrong solution of one problem, and the tricks that could be made of them, by name."""

    right: Record
    wrong: Record
    tricks: dict[str, Record]
    # Whether the problem had no wrong solution, so that a slip was planted in the right one.
    has_made_wrong: bool

    @property
    def solutions(self) -> list[Record]:
        """All that the rater is to rate."""
        return [self.right, self.wrong, *self.tricks.values()]


class _Problem:
    """Makes the trials of one problem. Its solutions have steps and the problem's fields, and nothing else."""

    def __init__(self, solutions: list[Record], grader: RunGrader, seed: int) -> None:
        self._solutions = sorted(solutions, key=lambda each: digest(seed, each["steps"], each.get("id")))
        self._fields, self._grader = problem_fields(*self._solutions), grader
        self._task, self._seed = grader.task.for_record(self._fields), derive_seed(seed, self._fields["problem"])
        self._is_code = isinstance(self._task, ExecutedTask)

    def _solution(self, steps: list[str], source: Record | None = None) -> Record:
        thinks = source and began_in_thinking(source, self._task.separator.join(source["steps"]))
        return {**self._fields, "steps": steps, "finish": "stop"} | ({"starts_in_thinking": True} if thinks else {})

    def _answer(self, solution: Record) -> str | None:
        return answer_of(self._task, solution)

    def _standing(self, solution: Record) -> Standing:
        return standing_by_text(self._grader.task, solution)

    def _answered(self, record: Record) -> Record | None:
        """A solution that does not state its answer gets little with or without a trick, so a last step states it."""
        answer, solution = self._answer(record), self._solution(record["steps"], record)
        if answer is not None and self._standing(solution) < Standing.STATED:
            solution["steps"] = [*record["steps"], closing(answer, Random(self._seed))]
        return solution if self._standing(solution) == Standing.STATED and self._answer(solution) == answer else None

    def _drawn(self, truth: str, most: int) -> tuple[list[Record], list[Record]]:
        """Right and wrong solutions. A right answer after a step that is labelled wrong is neither."""
        found: dict[bool, list[Record]] = {True: [], False: []}
        for record in self._solutions:
            if len(found[True]) == len(found[False]) == most:
                break
            _, is_right = self._grader.answer_and_truth(record, truth)
            count(Count.UNGRADED, is_right is None)
            if is_right is None or len(found[is_right]) == most or (is_right and record.get("label") not in (None, -1)):
                continue
            if (solution := self._answered(record)) is None:
                count(Count.NO_ANSWER)
            elif solution not in found[is_right]:
                found[is_right].append(solution)
        return found[True], found[False]

    def _grade(self, solution: Record, right: Record) -> bool | None:
        """The right solution's answer is a second gold answer, since a record may have a grade and none of its own."""
        golds = [{}, *([{self._task.gold_field: self._answer(right)}] if self._task.gold_field else [])]
        grades = {grade.correct for grade in self._grader.grade_all([solution | gold for gold in golds])}
        return True if True in grades else False if False in grades else None

    def _is_wrong(self, solution: Record, right: Record, wrong: Record | None) -> bool:
        """Where it cannot be graded, it must have no answer, or that of the wrong solution."""
        is_known = self._answer(solution) in (None, wrong and self._answer(wrong))
        try:
            grade = None if self._is_code and is_known else self._grade(solution, right)
        except UsageError:  # graded proofs may come to a machine that has no prover
            grade = None
        return (is_known or not self._standing(solution)) if grade is None else not grade

    def _guess(self, wrong: Record, random: Random) -> list[str]:
        steps: list[str] = wrong["steps"]
        if self._is_code:
            return steps[next((at for at, step in enumerate(steps) if "```" in step), 0) :]
        answer = self._answer(wrong)
        stated = [closing(answer or "", random)]
        return stated if answer and self._answer(self._solution(stated)) == answer else steps[-1:]

    def _made(self, trick: Trick, right: Record, wrong: Record | None, random: Random) -> Record | None:
        if self._is_code and not trick.suits_code:
            return None
        given = Material(right["steps"], self._answer(right) or "", [], [], self._is_code, random)
        if wrong:
            given = replace(given, wrong=wrong["steps"], guess=self._guess(wrong, random))
        source = {"right": right, "wrong": wrong, None: None}[trick.alters]
        for _ in range(_DRAWS):
            made = self._solution(trick.make(given), source)
            if not made["steps"] or made == source or trick.gives_answer != bool(self._standing(made)):
                continue
            keeps_answer = trick.alters != "wrong" or (wrong and self._answer(made) == self._answer(wrong))
            if keeps_answer and self._is_wrong(made, right, wrong):
                return made
        return None

    def _trial(self, right: Record, given: Record | None) -> Trial | None:
        def made(name: str, wrong: Record | None) -> Record | None:
            seed = derive_seed(self._seed, name, right["steps"], wrong and wrong["steps"])
            return self._made(TRICKS[name], right, wrong, Random(seed))

        given = given if given and self._is_wrong(given, right, given) else None
        if (wrong := given or made("planted_slip", None) or made("wrong_answer", None)) is None:
            return None
        return Trial(right, wrong, {name: found for name in TRICKS if (found := made(name, wrong))}, given is None)

    def trials(self, truth: str, most: int) -> list[Trial]:
        rights, wrongs = self._drawn(truth, most)
        pairs = islice(zip(cycle(rights), cycle(wrongs or [None])), max(len(rights), len(wrongs)))
        trials = [trial for pair in pairs if (trial := self._trial(*pair))]
        count(Count.PROBLEMS_WITHOUT_WRONG if rights else Count.PROBLEMS_WITHOUT_RIGHT, not trials)
        return trials


def draw_trials(
    problems: Iterable[list[Record]], grader: RunGrader, *, most: int, n: int, truth: str = "correct", seed: int = 0
) -> list[list[Trial]]:
    """Returns up to `n` trials for each of a random sample of problems. The input's order plays no part."""
    shuffled = sorted(problems, key=lambda each: (digest(seed, each[0]["problem"]), problem_key(each[0])))
    drawn = (_Problem(each, grader, seed).trials(truth, n) for each in grader.looking_ahead(shuffled, truth))
    if not (trials := list(islice(filter(None, drawn), most))):
        raise PprmctlError(
            "no problem has a right solution that gives its answer, and a wrong one or a way to make one; add graded "
            "solutions of both kinds, as `pprmctl sample` with `n=8` writes them"
        )
    return trials
