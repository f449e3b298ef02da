"""`train-rm --held-out`: labelled solutions, whose F1 as ProcessBench has it chooses the checkpoint and threshold."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from pprmctl.errors import PprmctlError
from pprmctl.evaluation.processbench import check_labelled, subset_of
from pprmctl.files.overlap import ProblemSet, problem_digest
from pprmctl.files.reading import Reader, Source, source_name
from pprmctl.hashing import digest
from pprmctl.models.reward.packing.encoding import TreeEncoder, encode_paths
from pprmctl.models.reward.seen import SeenProblems
from pprmctl.records.counts import Count, count, counting
from pprmctl.records.fields import Record, Row, Steps, is_independent, require
from pprmctl.records.observations import path_of
from pprmctl.records.signals import first_error
from pprmctl.tasks.chosen import ChosenTask
from pprmctl.training.reward.examples import ProblemExamples
from pprmctl.training.reward.validation import Window, best_threshold


@dataclass(frozen=True, order=True)
class _Solution:
    problem: str
    # Those after the first error are left off, since they decide nothing.
    steps: Steps
    is_sound: bool
    subset: str


@dataclass(frozen=True)
class HeldOut:
    """The solutions that can be evaluated, and the problems of all that were given."""

    solutions: list[_Solution]
    problems: list[str]

    @property
    def digest(self) -> str:
        """What tells these solutions from others, so that a run is not resumed with another set."""
        return digest(self.solutions)

    def problem_digests(self) -> set[str]:
        """Returns the digests of the problems that are evaluated."""
        return {problem_digest(solution.problem) for solution in self.solutions}

    def removed_from(self, rows: Iterable[Row]) -> Iterator[Row]:
        """Yields the rows of all other problems, and counts the rest."""
        problems = ProblemSet(self.problems)
        for row in rows:
            if problems.holds(row.record["problem"]):
                count(Count.READ)
                count(Count.HELD_OUT)
            else:
                yield row


def _check(record: Record) -> None:
    require(record, "problem", "steps")
    check_labelled(record)


def read_held_out(source: Source, task: ChosenTask, seen: SeenProblems) -> HeldOut:
    """Reads the labelled solutions. It passes over those that an evaluation would, and any that was trained on."""
    with Reader([source], task, _check) as reader, counting():
        reader.image_use, reader.purpose = "unseen", "evaluation"
        reader.drop_copies()
        records = [row.record for row in reader]
    solutions = []
    for record in records:
        if (label := first_error(record)) is None or not is_independent(record):
            count(Count.INCOMPLETE_LABELS if is_independent(record) else Count.NOT_INDEPENDENT)
        elif problem_digest(record["problem"]) in seen.trained_on:
            count(Count.FITTED_ON)
        else:
            steps = path_of(record)[: None if label < 0 else label + 1]
            solutions.append(_Solution(record["problem"], steps, label < 0, subset_of(record)))
    sound, erroneous = ({each.subset for each in solutions if each.is_sound == side} for side in (True, False))
    if not (measurable := sound & erroneous):
        raise PprmctlError(
            f"{source_name(source)} has no F1 to choose by; `held_out=` needs solutions both with and without an "
            "error, in one subset, of problems that the model has not been trained on"
        )
    kept = sorted(each for each in solutions if each.subset in measurable)
    return HeldOut(kept, sorted({record["problem"] for record in records}))


@dataclass(frozen=True)
class HeldOutResult:
    """The best F1 that one set of weights has on the held-out solutions, and the reward at which it has it."""

    f1: float
    threshold: float | None

    @property
    def logged(self) -> dict[str, float]:
        """Its metrics."""
        return {"held_out_f1": self.f1}


class HeldOutTrees:
    """The held-out solutions as token trees. `trees` are to be rated, and `measure` takes their rewards."""

    def __init__(self, held_out: HeldOut, encoder: TreeEncoder) -> None:
        by_problem = defaultdict(list)
        for solution in held_out.solutions:
            by_problem[solution.problem].append(solution)
        self.trees: list[ProblemExamples] = []
        self._routes: list[list[tuple[_Solution, list[int]]]] = []
        # The tokens of the longest solution.
        self.longest = 0
        for problem, solutions in by_problem.items():
            tree, routes = encode_paths(encoder, problem, [solution.steps for solution in solutions])
            self.trees.append(ProblemExamples(tree, [], dict.fromkeys(range(1, len(tree.paths)), True)))
            self._routes.append(list(zip(solutions, routes, strict=True)))
            self.longest = max(self.longest, *map(tree.size, tree.paths[1:]), 0)

    def measure(self, rewards: Iterable[dict[int, float]]) -> HeldOutResult:
        """Finds the best threshold. A solution that goes past the model's length is a miss, whatever its label."""
        subsets: dict[str, list[Window]] = defaultdict(list)
        for routes, reward_of in zip(self._routes, rewards, strict=True):
            for solution, route in routes:
                unread = [-math.inf if solution.is_sound else math.inf] * (len(solution.steps) - len(route))
                found = [reward_of[node] for node in route] + unread
                error = -math.inf if solution.is_sound else found.pop()
                subsets[solution.subset].append((error, min(found, default=math.inf)))
        threshold, f1 = best_threshold(*subsets.values()) or (None, 0.0)
        return HeldOutResult(f1, threshold)
