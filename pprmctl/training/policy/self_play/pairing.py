"""How self-play turns one problem's solutions into a pair: the ranking, and the filter on the winner."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial

from pprmctl.errors import RecordError, UsageError
from pprmctl.filtering.conformal.calibration import Calibration, read_calibration
from pprmctl.filtering.graph.edge_weights import GraphBuilder, read_weights, shipped_builder
from pprmctl.filtering.graph.parents import CHAIN
from pprmctl.models.settings import LoadingSettings
from pprmctl.records.counts import Count, count
from pprmctl.records.fields import Record
from pprmctl.records.provenance import Provenance, with_field
from pprmctl.signals.checker import CONSISTENCY, verify_solutions
from pprmctl.signals.comparer import BradleyTerry, Comparer
from pprmctl.signals.lookup import named_comparer
from pprmctl.signals.settings import PEERS
from pprmctl.tasks.chosen import ChosenTask
from pprmctl.training.policy.episodes import SCORES, with_committed_answers
from pprmctl.training.policy.self_play.settings import LostAnswer, SelfPlay
from pprmctl.training.policy.self_play.winners import Blend, OutcomeFirst, best_and_worst, strength

_TRIAL = {"id": "trial", "problem": "1 + 1", "steps": ["2"]}


class WinnerFilter:
    """Chooses the steps of a winner to train on. It refuses a calibration for another signal or graph."""

    def __init__(
        self,
        calibration: Calibration,
        builder: GraphBuilder,
        settings: SelfPlay,
        task: ChosenTask,
        source: Provenance | None,
    ) -> None:
        self._calibration, self._builder, self._task = calibration, builder, task
        signal = SCORES if source else CONSISTENCY
        if calibration.signal != signal:
            raise UsageError(
                f"the calibration is for {calibration.signal}, and this run ranks by {signal}; calibrate on that"
            )
        # The threshold holds only for support from as many peers as were calibrated on, which may not be the run's.
        self._other_peers: int | None = None
        peers = settings.supporting_peers
        trial = with_field(_TRIAL, signal, [1.0], source) if source else verify_solutions([_TRIAL], peers)[0]
        if fault := self._misfit(trial):
            others = () if source else (PEERS, *range(settings.n + 1))
            self._other_peers = next((n for n in others if not self._misfit(verify_solutions([_TRIAL], n)[0])), None)
            if self._other_peers is None:
                raise UsageError(f"the calibration does not fit this run: {fault}")

    def _misfit(self, solution: Record) -> RecordError | None:
        try:
            self._calibration.check(self._builder.add_parents(solution))
        except RecordError as error:
            return error
        return None

    def _keeps_answer(self, winner: Record, kept: list[int]) -> bool:
        """The last step must stay, since the last number of any prefix may be read as an answer."""
        steps = winner["steps"]
        if kept[-1:] != [len(steps) - 1]:
            return False
        answer = self._task.for_record(winner).final_answer({**winner, "steps": [steps[step] for step in kept]})
        return answer is not None and str(answer) == winner["final_answer"]

    def kept(self, winner: Record, solutions: Sequence[Record], lost_answer: LostAnswer) -> list[int]:
        """Returns the indices of the steps to train on, or none to drop the pair. The winner is among `solutions`."""
        rated = winner
        if self._other_peers is not None:
            rated = verify_solutions(list(solutions), self._other_peers)[solutions.index(winner)]
        kept, whole = self._calibration.kept(self._builder.add_parents(rated)), list(range(len(winner["steps"])))
        if kept == whole:
            return kept
        if self._keeps_answer(winner, kept):
            count(Count.SHORTENED_WINNERS)
            return kept
        if lost_answer == "whole":
            count(Count.WHOLE_WINNERS)
            return whole
        if lost_answer == "cut" and kept:
            count(Count.CUT_WINNERS)
            return kept
        count(Count.LOST_ANSWERS)
        return []


def _graph_builder(settings: SelfPlay, calibration: Calibration | None) -> GraphBuilder:
    """Without weights from the user, it builds the graphs that were calibrated on, or else `build-graph`'s."""
    if calibration and calibration.graph == CHAIN:
        return GraphBuilder(None)
    calibrated = shipped_builder(calibration.graph) if calibration and not settings.graph_weights else None
    return calibrated or GraphBuilder(read_weights(settings.graph_weights))


def _blend(settings: SelfPlay, calibration: Calibration | None, builder: GraphBuilder) -> Blend | None:
    """With a calibration, the ranking takes the filter's beta, mean and graph."""
    if calibration is None:
        return Blend(builder, settings.beta) if settings.beta else None
    if settings.beta not in (None, calibration.beta):
        raise UsageError(
            f"the calibration is for `beta={calibration.beta:g}`, not {settings.beta:g}; "
            "leave out `beta=`, or calibrate with that value"
        )
    graph = GraphBuilder(None) if calibration.method == "chain" else builder
    return Blend(graph, calibration.beta, calibration.ancestor_mean) if calibration.beta else None


class Pairing:
    """Makes the pair of one problem's rated solutions. It refuses a calibration that does not fit the run."""

    def __init__(
        self, settings: SelfPlay, task: ChosenTask, reward_source: Provenance | None, device: str | None = None
    ) -> None:
        self._task, self._trusts_gold = task, settings.outcome_weight is None
        calibration = None if settings.calibration is None else read_calibration(settings.calibration)
        builder = _graph_builder(settings, calibration)
        self._filter = WinnerFilter(calibration, builder, settings, task, reward_source) if calibration else None
        self._comparer: Comparer = BradleyTerry(partial(strength, blend=_blend(settings, calibration, builder)))
        self._named = None
        if settings.comparer is not None:
            self._named = named_comparer(settings.comparer, LoadingSettings(device=device))

    @contextmanager
    def started(self) -> Iterator[None]:
        """Loads any comparer for the length of a `with` block, so that it takes no memory while the policy trains."""
        with self._named or nullcontext(self._comparer) as self._comparer:
            yield

    def _comparer_for(self, solutions: Sequence[Record]) -> Comparer:
        # One that fails the checks wins only by being right, and not by being the only one with an answer.
        has_winner = self._named or any(each.get("correct") or strength(each) > -math.inf for each in solutions)
        return OutcomeFirst(self._comparer) if self._trusts_gold and has_winner else self._comparer

    def __call__(self, solutions: Sequence[Record], lost_answer: LostAnswer = "drop") -> Record | None:
        """Returns the pair, or None. A masked solution is neither side. Whatever it drops or shortens is counted."""
        finished = [solution for solution in solutions if not solution.get("masked")]
        solutions = with_committed_answers(self._task, finished, trusts_gold=self._trusts_gold)
        if len(solutions) < 2:
            count(Count.PROBLEMS_WITHOUT_PAIR)
            return None
        keep = partial(self._filter.kept, solutions=solutions, lost_answer=lost_answer) if self._filter else None
        return best_and_worst(solutions, keep, self._comparer_for(solutions))
