"""Turns one problem's pairs or solutions into training examples on its token tree."""

from collections.abc import Mapping
from dataclasses import dataclass

from pprmctl.errors import RecordError
from pprmctl.models.reward.packing.encoding import StepEncoder, TokenTree
from pprmctl.records.counts import Count, count
from pprmctl.records.fields import Record, Steps, is_pair, require
from pprmctl.records.signals import LABELS, Signal, SignalChoice
from pprmctl.records.tree import merge_states, rated_states
from pprmctl.signals.pairs import select_pairs
from pprmctl.signals.settings import PairSettings, QSettings
from pprmctl.training.reward.settings import Loss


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


class ExampleMaker:
    """Makes the examples that a loss needs, from pairs or from solutions with a signal.

    With `up_to_first_error`, `hard` and `soft` learn whether a step goes wrong, given that none before it did.
    """

    def __init__(
        self,
        loss: Loss,
        signal: str | None,
        threshold: float | None,
        pairing: PairSettings | None = None,
        *,
        up_to_first_error: bool = False,
    ) -> None:
        self._loss, self._pairing, self._up_to_first_error = loss, pairing or PairSettings(), up_to_first_error
        self._choice = SignalChoice(signal, threshold, LABELS)

    def check(self, record: Record) -> None:
        """Raises `RecordError` for a record that this loss cannot use."""
        if not is_pair(record):
            require(record, "problem", "steps")
            if self._loss != "outcome":
                self._choice.check(record)
            elif "correct" not in record:
                raise RecordError("`loss='outcome'` needs the field `correct`; add it with `pprmctl grade`")
        elif self._loss == "outcome":
            raise RecordError("`loss='outcome'` trains on graded solutions, not on pairs; leave out select-pairs")
        else:
            require(record, "problem", "chosen", "rejected")
            if self._loss == "soft":
                require(record, "chosen_value", "rejected_value")

    def _solution_ratings(self, solutions: list[Record]) -> _Ratings:
        if not solutions:
            return _Ratings({}, {})
        if self._loss == "outcome":
            signal = Signal("correct")
            states = merge_states((tuple(record["steps"]), record["correct"], record) for record in solutions)
        else:
            signal = self._choice.signal
            states = rated_states(solutions, signal)
        values = {steps: state.value for steps, state in states.items()}
        return _Ratings(values, {steps: signal.is_good(value) for steps, value in values.items()})

    def _ratings(self, solutions: list[Record], pairs: list[Record]) -> _Ratings:
        """A state in pairs is good if it is chosen at least as often as it is rejected."""
        sides = [(tuple(pair[side]), side, pair) for pair in pairs for side in ("chosen", "rejected")]
        values = merge_states((steps, pair.get(f"{side}_value"), pair) for steps, side, pair in sides)
        wins = merge_states((steps, side == "chosen", pair) for steps, side, pair in sides)
        rated = self._solution_ratings(solutions)
        return _Ratings(
            {steps: state.value for steps, state in values.items()} | rated.values,
            {steps: state.value >= 0.5 for steps, state in wins.items()} | rated.good,
        )

    def _wanted(self, records: list[Record]) -> tuple[list[tuple[tuple[Steps, ...], float]], dict[Steps, bool]]:
        """Each example's states and target, and the truth."""
        pairs = [record for record in records if is_pair(record)]
        solutions = [record for record in records if not is_pair(record)]
        ratings = self._ratings(solutions, pairs)
        truth = _first_error_truth(ratings.good)
        if self._loss == "outcome" or any(len(pair["chosen"]) != len(pair["rejected"]) for pair in pairs):
            truth = ratings.good  # whole solutions: nothing is known of their steps
        if self._loss != "bt":
            targets: Mapping[Steps, float] = ratings.values if self._loss == "soft" else ratings.good
            if self._up_to_first_error:
                targets = truth if self._loss == "hard" else {s: value for s, value in targets.items() if s in truth}
            return [((steps,), float(target)) for steps, target in sorted(targets.items())], truth
        if solutions:
            pairs += select_pairs(solutions, self._choice.signal, self._pairing, QSettings())
        distinct = {(tuple(pair["chosen"]), tuple(pair["rejected"])) for pair in pairs}
        return [(sides, 1.0) for sides in sorted(distinct)], truth

    def make(self, records: list[Record], encoder: StepEncoder) -> ProblemExamples:
        """Makes one problem's examples, in which each state counts once. The records' order changes nothing."""
        wanted, truth = self._wanted(records)
        states = sorted({*truth, *(steps for sides, _ in wanted for steps in sides)})
        tree, routes = encoder.encode(records[0]["problem"], states)
        node_of = {steps: route[-1] for steps, route in zip(states, routes, strict=True) if len(route) == len(steps)}
        examples = []
        for sides, target in wanted:
            if len(set(sides)) < len(sides):
                count(Count.EQUAL_PAIRS)
            elif all(steps in node_of for steps in sides):
                examples.append(TrainingExample(tuple(node_of[steps] for steps in sides), target))
            else:
                count(Count.LONG_EXAMPLES)
        return ProblemExamples(
            tree, examples, {node_of[steps]: truth[steps] for steps in sorted(truth) if steps in node_of}
        )
