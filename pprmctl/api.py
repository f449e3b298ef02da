"""The public Python interface. Records are plain dictionaries, as on the command line."""

from collections import Counter
from collections.abc import Iterable
from typing import Any, Self

from pprmctl.errors import PprmctlError
from pprmctl.evaluation.processbench import ProcessBench
from pprmctl.files.reading import read_records
from pprmctl.filtering.conformal.calibration import read_calibration
from pprmctl.filtering.graph.edge_weights import GraphBuilder, read_weights
from pprmctl.models.settings import EngineSettings, FormatSettings, ModelSettings
from pprmctl.pipeline.concurrency import peek
from pprmctl.records.fields import Record
from pprmctl.records.signals import Signal
from pprmctl.signals.checks.consistency import verify_solutions
from pprmctl.tasks.maths.grader import Grader

__all__ = [
    "Grader",
    "GraphBuilder",
    "PprmctlError",
    "RewardModel",
    "evaluate_processbench",
    "read_calibration",
    "read_records",
    "read_weights",
    "verify_solutions",
]


class RewardModel:
    """Ours or any public family. Use it as a context manager, so that its memory is given back."""

    def __init__(
        self, model: str, *, device: str | None = None, format: Any = "auto", base_url: str | None = None
    ) -> None:
        from pprmctl.signals.reward_model.planning import ScorerPlan

        engine = EngineSettings(base_url=(base_url,) if base_url else ())
        plan = ScorerPlan(ModelSettings(str(model), device=device), FormatSettings(format), None, engine)
        self._scorer, self._source = plan.load(), plan.source

    def score(self, solutions: Iterable[Record]) -> list[Record]:
        """Copies with `step_scores` and `step_rewards`, in their order."""
        from pprmctl.signals.reward_model.scorer import check_scorable, score_records

        records = list(solutions)
        for record in records:
            check_scorable(record)
        scored = dict(score_records(self._scorer, records, self._source, Counter()))
        return [scored[index] for index in range(len(records))]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._scorer.close()


def evaluate_processbench(
    solutions: Iterable[Record], signal: str = "step_scores", threshold: float | None = None
) -> dict[str, Any]:
    """What `pprmctl eval processbench` prints."""
    first, solutions = peek(solutions)
    chosen = Signal.of(first or {}, signal, threshold)
    return ProcessBench(vote=threshold is None).evaluate(solutions, chosen, Counter()).result
