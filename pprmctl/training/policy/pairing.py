"""How self-play turns one problem's solutions into a pair: the ranking, and the filter on the winner."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial

from pprmctl.errors import UsageError
from pprmctl.filtering.conformal.calibration import Calibration, read_calibration
from pprmctl.filtering.graph.edge_weights import GraphBuilder, read_weights, shipped_builder
from pprmctl.filtering.graph.parents import CHAIN
from pprmctl.models.settings import LoadingSettings
from pprmctl.records.fields import Record
from pprmctl.records.provenance import Provenance
from pprmctl.signals.comparer import BradleyTerry, Comparer
from pprmctl.signals.lookup import plan_comparer
from pprmctl.tasks.open_ended import OpenEnded
from pprmctl.tasks.task import Task
from pprmctl.training.policy.settings import AlgorithmSettings, LostAnswer, Recipe
from pprmctl.training.policy.winner_filter import WinnerFilter
from pprmctl.training.policy.winners import Blend, best_and_worst, strength


def _graph_builder(settings: AlgorithmSettings, calibration: Calibration | None) -> GraphBuilder:
    """Without weights from the user, it builds the graphs that were calibrated on, or else `build-graph`'s."""
    if calibration and calibration.graph == CHAIN:
        return GraphBuilder(None)
    calibrated = shipped_builder(calibration.graph) if calibration and not settings.graph_weights else None
    return calibrated or GraphBuilder(read_weights(settings.graph_weights, edition=2))


def _blend(settings: AlgorithmSettings, calibration: Calibration | None, builder: GraphBuilder) -> Blend | None:
    """With a calibration, the ranking takes the filter's beta, mean and graph."""
    if settings.scoring == "independent":
        return None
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

    def __init__(self, recipe: Recipe, task: Task, reward_source: Provenance | None, device: str | None = None) -> None:
        settings, self._task = recipe.algorithm, task
        calibration = None if settings.calibration is None else read_calibration(settings.calibration)
        builder = _graph_builder(settings, calibration)
        self._filter = WinnerFilter(calibration, builder, recipe, task, reward_source) if calibration else None
        self._comparer: Comparer = BradleyTerry(partial(strength, blend=_blend(settings, calibration, builder)))
        self._start_comparer: Callable[[], AbstractContextManager[Comparer]] = lambda: self._comparer
        if settings.comparer is not None:
            self._start_comparer = plan_comparer(settings.comparer, LoadingSettings(device=device))

    @contextmanager
    def started(self) -> Iterator[None]:
        """Loads any comparer for the length of a `with` block, so that it takes no memory while the policy trains."""
        with self._start_comparer() as self._comparer:
            yield

    def _answered(self, solution: Record) -> Record:
        """Where problems have no one answer, any reply that came to its end may win."""
        has_none = isinstance(self._task.for_record(solution), OpenEnded) and solution["finish"] == "stop"
        return {**solution, "final_answer": ""} if has_none else solution

    def __call__(self, solutions: Sequence[Record], lost_answer: LostAnswer = "drop") -> Record | None:
        """Returns the pair, or None. Whatever it drops or shortens is counted."""
        solutions = list(map(self._answered, solutions))
        keep = partial(self._filter.kept, solutions=solutions, lost_answer=lost_answer) if self._filter else None
        return best_and_worst(solutions, keep, self._comparer)
