"""The solutions of one problem as a tree of steps, with a signal's value at each state."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from statistics import mean

from pprmctl.records import limits
from pprmctl.records.fields import Record, Steps
from pprmctl.records.observations import path_of
from pprmctl.records.provenance import holds_consistency
from pprmctl.records.signals import LABELS, SOUNDNESS, Signal, first_error

# A prefix, a value for it if there is one, and the record that says so.
Opinion = tuple[Steps, float | None, Record]

# Pairs are ranked by lengths, so another figure would give other pairs.
_CHARACTERS_PER_TOKEN = 3.5


@dataclass(frozen=True, slots=True, eq=False)
class State:
    """The first `depth` steps of `path`, which the states along a solution share.

    `length` is that of the shortest rollout that it came from, in tokens. In a tree, `number` counts the nodes in the
    order of their steps, so that `parent` is a number too, and the states below this one are those up to `last_below`.
    """

    path: Steps
    depth: int
    value: float
    length: float
    number: int = 0
    parent: int = 0
    last_below: int = 0
    ends_a_solution: bool = False

    @property
    def steps(self) -> Steps:
        """The steps that lead to the state."""
        return self.path[: self.depth]


def rollout_length(record: Record) -> float:
    """Returns a solution's tokens, or a guess at them if nobody counted."""
    tokens: int | None = record.get("tokens")
    return tokens if tokens is not None else sum(map(len, record.get("steps") or ())) / _CHARACTERS_PER_TOKEN


def _mean(values: list[float]) -> float:
    """Exact, so that equal values on a threshold stay on it."""
    return float(values[0] if len(set(values)) == 1 else mean(values))


def merge_states(opinions: Iterable[Opinion]) -> dict[Steps, State]:
    """Averages the opinions of each state over the solutions that pass through it. Parents come before children."""
    values: dict[Steps, list[float]] = defaultdict(list)
    lengths: dict[Steps, list[float]] = defaultdict(list)
    for steps, value, record in opinions:
        if value is not None and steps:
            values[steps].append(value)
            lengths[steps].append(rollout_length(record))
    return {steps: State(steps, len(steps), _mean(values[steps]), min(lengths[steps])) for steps in sorted(values)}


@dataclass(slots=True)
class _Node:
    path: Steps
    depth: int
    children: dict[str, "_Node"] = field(default_factory=dict)
    opinions: list[tuple[float, float]] = field(default_factory=list)
    # Those of solutions that are faulted for stopping here. They say nothing of a step from which others go on.
    of_endings: list[tuple[float, float]] = field(default_factory=list)
    ends_a_solution: bool = False

    def child(self, path: Steps) -> "_Node":
        if (found := self.children.get(step := path[self.depth])) is None:
            found = self.children[step] = _Node(path, self.depth + 1)
        return found


def _faults_the_ending(record: Record, signal: Signal) -> bool:
    """The last value of rollouts is the solution's grade, and `label` must blame some step for a wrong answer."""
    follows_the_grade = signal.monte_carlo or (signal.field == SOUNDNESS and first_error(record) is None)
    return follows_the_grade and not record.get("correct") and signal.marks(record)[-1:] == [False]


class StepTree:
    """The prefixes of one problem's solutions. Its time and memory grow with the number of steps.

    With `soft`, a state has the signal's value as it is stored, in place of the one that makes it good or bad.
    """

    def __init__(self, solutions: Iterable[Record], signal: Signal, *, soft: bool = False) -> None:
        self._root = _Node((), 0)
        for record in solutions:
            path, length, nodes = path_of(record), rollout_length(record), [self._root]
            values = signal.soft_values(record) if soft else signal.values(record)
            if not soft and signal.origin != "given" and holds_consistency(record, signal.field):
                # As a target for training, a value below a half would teach that the step is wrong.
                values = [value and max(value, 0.5) for value in values]
            for value in values:
                nodes.append(node := nodes[-1].child(path))
                is_about_the_ending = node.depth == len(values) and _faults_the_ending(record, signal)
                if value is not None:
                    (node.of_endings if is_about_the_ending else node.opinions).append((value, length))
            nodes[-1].ends_a_solution = True
            for other in record.get("alternatives") or () if signal.field in (LABELS, SOUNDNESS) else ():
                if other.get("label") is not None:
                    node = nodes[other["depth"]].child((*path[: other["depth"]], other["text"]))
                    node.opinions.append((other["label"], length))

    def states(self) -> Iterator[State]:
        """Yields each state that has a value, in the order of their steps."""
        order: list[tuple[_Node, int]] = []
        waiting = [(self._root, 0)]
        while waiting:
            order.append(waiting.pop())
            children = order[-1][0].children
            waiting += ((children[step], len(order) - 1) for step in sorted(children, reverse=True))
        sizes = [1] * len(order)
        for number in range(len(order) - 1, 0, -1):
            sizes[order[number][1]] += sizes[number]
        for number, (node, parent) in enumerate(order):
            if opinions := node.opinions if node.children else node.opinions + node.of_endings:
                values, lengths = zip(*opinions, strict=True)
                place = number, parent, number + sizes[number] - 1
                yield State(node.path, node.depth, _mean(list(values)), min(lengths), *place, node.ends_a_solution)


def rated_states(solutions: Iterable[Record], signal: Signal, *, soft: bool = False) -> dict[Steps, State]:
    """Returns each state of one problem's solutions to which the signal gives a value, by its steps."""
    solutions = list(solutions)
    values = map(signal.soft_values if soft else signal.values, solutions)
    depths = (depth for own in values for depth, value in enumerate(own, 1) if value is not None)
    if solutions:
        limits.check_depths(solutions[0].get("problem_id"), sum(depths))
    return {state.steps: state for state in StepTree(solutions, signal, soft=soft).states()}


def shown_ratings(solutions: list[Record], signal: Signal) -> dict[Steps, tuple[float | None, bool | None]]:
    """Returns what a drawing of the tree shows for each rated state: its value, and whether it counts as good."""
    shown, judged = (rated_states(solutions, signal, soft=soft) for soft in (True, False))
    return {
        steps: (
            shown[steps].value if steps in shown else None,
            signal.is_good(judged[steps].value) if steps in judged else None,
        )
        for steps in shown.keys() | judged.keys()
    }
