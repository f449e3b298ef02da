"""Turns one problem's pairs or solutions into training examples on its token tree.

Where `label` or the adaptive search named a first error, `hard` learns good before it and bad at it. `soft` learns the
chance that a step is sound if those before it are; or for rollouts the values before the error, with the bare problem's
where there is none, and 0 at it. Pairs give `soft` their two values. A state with two kinds of label counts twice.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from pprmctl.errors import RecordError
from pprmctl.models.reward.packing.encoding import TokenTree, TreeEncoder, encode_paths
from pprmctl.records.counts import Count, count
from pprmctl.records.fields import Record, Steps, is_pair, require
from pprmctl.records.observations import count_shortened, path_of
from pprmctl.records.signals import LABELS, SOUNDNESS, Signal, SignalChoice, find_signal
from pprmctl.records.tree import Opinion, merge_states, rated_states
from pprmctl.signals.pairs import select_pairs
from pprmctl.signals.settings import PairSettings, QSettings
from pprmctl.training.reward.settings import Loss

# The kind of a label is the field of its signal, or one of these.
PAIRS, GRADES = "pairs", "correct"


@dataclass(frozen=True)
class TrainingExample:
    """One node with its target; or a chosen and a rejected node."""

    nodes: tuple[int, ...]
    target: float = 1.0


@dataclass(frozen=True)
class ProblemExamples:
    """One problem's token tree, and the examples on it."""

    tree: TokenTree
    examples: list[TrainingExample]
    # Whether each node is good, for validation and calibration.
    truth: dict[int, bool]
    kind: str = ""
    # The examples that were left out, since the model cannot read that far.
    too_long: int = 0

    @property
    def rated_nodes(self) -> list[int]:
        """The nodes that an example or the truth names, in order."""
        return sorted({*self.truth, *(node for example in self.examples for node in example.nodes)})


@dataclass(frozen=True)
class _Ratings:
    values: dict[Steps, float]
    good: dict[Steps, bool]


def _first_error_truth(good: dict[Steps, bool]) -> dict[Steps, bool]:
    """The states that a search for the first error meets: all that lead to a good one, and bad ones just after those.

    A wrong solution that nobody searched ends in a bad state, but its error may be anywhere, so it tells nothing.
    """
    reached = [steps for steps in good if all(good.get(steps[:end], True) for end in range(len(steps) + 1))]
    sound = {steps[:end] for steps in reached for end in range(1, len(steps) + 1)}
    errors = [steps for steps, ok in good.items() if not ok and (len(steps) == 1 or steps[:-1] in sound)]
    return dict.fromkeys(sound, True) | dict.fromkeys(errors, False)


def _pair_ratings(pairs: list[Record]) -> _Ratings:
    """A state in pairs is good if it is chosen at least as often as it is rejected."""
    sides = [(path_of(pair, side), side, pair) for pair in pairs for side in ("chosen", "rejected")]
    values = merge_states((steps, pair.get(f"{side}_value"), pair) for steps, side, pair in sides)
    wins = merge_states((steps, side == "chosen", pair) for steps, side, pair in sides)
    return _Ratings(
        {steps: state.value for steps, state in values.items()},
        {steps: state.value >= 0.5 for steps, state in wins.items()},
    )


def _chances_given_a_sound_start(solution: Record, signal: Signal) -> Iterator[Opinion]:
    """From the chance that a solution is sound up to each step, the chance that the step is if those before it are."""
    steps, before = path_of(solution), 1.0
    for end, (verdict, value) in enumerate(zip(signal.values(solution), signal.soft_values(solution), strict=True), 1):
        if verdict is not None and value is not None and before:
            yield steps[:end], min(value / before, 1.0), solution
        before = before if value is None else value


@dataclass(frozen=True)
class ExampleMaker:
    """Makes the examples that a loss needs, from pairs or from solutions, each read by its own signal and threshold.

    With `up_to_first_error`, `hard` and `soft` learn whether a step goes wrong, given that none before it did. While
    `loss` is None, because the input is to decide it, the maker can only check records.
    """

    loss: Loss | None
    signal: str | None
    threshold: float | None
    pairing: PairSettings | None = None
    up_to_first_error: bool = False

    def check(self, record: Record) -> None:
        """Raises `RecordError` for a record that this loss cannot use."""
        if not is_pair(record):
            require(record, "problem", "steps")
            if self.loss != "outcome":
                (choice := SignalChoice(self.signal, self.threshold, LABELS)).check(record)
                if self.loss == "soft" and choice.signal.unbounded:
                    raise RecordError(f"`loss='soft'` needs values from 0 to 1, and `{self.signal}` holds raw rewards")
            elif "correct" not in record:
                raise RecordError("`loss='outcome'` needs the field `correct`; add it with `pprmctl grade`")
        elif self.loss == "outcome":
            raise RecordError("`loss='outcome'` trains on graded solutions, not on pairs; leave out select-pairs")
        else:
            require(record, "problem", "chosen", "rejected")
            if self.loss == "soft":
                require(record, "chosen_value", "rejected_value")

    def _signal_of(self, solution: Record) -> Signal:
        if self.loss == "outcome":
            return Signal(GRADES)
        signal = find_signal(solution, self.signal, self.threshold, LABELS)
        assert signal is not None, "the record has not passed `check`"
        return signal

    def kind_of(self, record: Record) -> str:
        """Returns the kind of a record's label."""
        return PAIRS if is_pair(record) else self._signal_of(record).field

    def read_alike(self, records: list[Record]) -> dict[str, list[Record]]:
        """Groups records by their kind and threshold. Each group has a name, which sorts the same in any run."""
        groups = defaultdict(list)
        for record in records:
            signal = None if is_pair(record) else self._signal_of(record)
            groups[f"{signal.field} {signal.threshold} {signal.monte_carlo}" if signal else PAIRS].append(record)
        return groups

    def _solution_ratings(self, solutions: list[Record]) -> _Ratings:
        signal = self._signal_of(solutions[0])
        if self.loss == "outcome":
            states = merge_states((path_of(record), record["correct"], record) for record in solutions)
        else:
            states = rated_states(solutions, signal)
        good = {steps: signal.is_good(state.value) for steps, state in states.items()}
        if self.loss == "soft" and signal.field == SOUNDNESS:
            # The stored chances fall along even a sound solution, so no one threshold would suit all its steps.
            chances = (each for record in solutions for each in _chances_given_a_sound_start(record, signal))
            states |= merge_states(chances)
        return _Ratings({steps: state.value for steps, state in states.items()}, good)

    def _wanted(self, records: list[Record]) -> tuple[list[tuple[tuple[Steps, ...], float]], dict[Steps, bool]]:
        """Each example's states and target, and the truth."""
        pairs = records if is_pair(records[0]) else []
        ratings = _pair_ratings(pairs) if pairs else self._solution_ratings(records)
        truth = _first_error_truth(ratings.good)
        if self.loss == "outcome" or any(len(pair["chosen"]) != len(pair["rejected"]) for pair in pairs):
            truth = ratings.good  # whole solutions: nothing is known of their steps
        if self.loss != "bt":
            targets: Mapping[Steps, float] = ratings.values if self.loss == "soft" else ratings.good
            if self.up_to_first_error:
                targets = truth if self.loss == "hard" else {s: value for s, value in targets.items() if s in truth}
            return [((steps,), float(target)) for steps, target in sorted(targets.items())], truth
        pairs = pairs or select_pairs(records, self._signal_of(records[0]), self.pairing or PairSettings(), QSettings())
        distinct = {(path_of(pair, "chosen"), path_of(pair, "rejected")) for pair in pairs}
        return [(sides, 1.0) for sides in sorted(distinct)], truth

    def make(self, records: list[Record], encoder: TreeEncoder) -> ProblemExamples:
        """Makes the examples of one problem's records that are `read_alike`.

        Each state counts once, and the records' order changes nothing.
        """
        wanted, truth = self._wanted(records)
        count_shortened(*records)
        states = sorted({*truth, *(steps for sides, _ in wanted for steps in sides)})
        tree, routes = encode_paths(encoder, records[0]["problem"], states)
        node_of = {steps: route[-1] for steps, route in zip(states, routes, strict=True) if len(route) == len(steps)}
        examples, too_long = [], 0
        for sides, target in wanted:
            if len(set(sides)) < len(sides):
                count(Count.EQUAL_PAIRS)
            elif all(steps in node_of for steps in sides):
                examples.append(TrainingExample(tuple(node_of[steps] for steps in sides), target))
            else:
                too_long += 1
        count(Count.LONG_EXAMPLES, too_long)
        known = {node_of[steps]: truth[steps] for steps in sorted(truth) if steps in node_of}
        return ProblemExamples(tree, examples, known, self.kind_of(records[0]), too_long)
