"""Labelled solutions as examples for the conformal filter, and the checks that they can carry a guarantee."""

import logging
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from pprmctl.errors import PprmctlError, RecordError
from pprmctl.filtering.conformal.risk import entry_levels, step_risks
from pprmctl.filtering.conformal.threshold import Level, nonconformity_score, tie_break
from pprmctl.filtering.graph.parents import (
    CHAIN,
    GIVEN,
    Parents,
    chain,
    checked_parents,
    graph_name,
    is_chain,
    same_graph,
)
from pprmctl.filtering.settings import RiskSettings
from pprmctl.hashing import SetDigest, digest
from pprmctl.records.fields import Record, is_independent, problem_key
from pprmctl.records.provenance import Provenance, provenance_of
from pprmctl.records.signals import LABELS, Signal, Values

_log = logging.getLogger(__name__)
# A judge stops too, but at a step that it condemns. This many stops at a true error that passed are no chance.
_SUSPECT_SHARE = 0.25
_ENOUGH_TO_WARN = 20


@dataclass(frozen=True, slots=True)
class ScoredSteps:
    """All that the filter sees of a solution."""

    values: Values
    parents: Parents | None
    tie: str

    @classmethod
    def of(cls, record: Record, signal: Signal) -> "ScoredSteps":
        """Reads a solution's signal and graph, and raises `RecordError` if the filter cannot use them."""
        if signal.unbounded:
            raise RecordError(f"`{signal.field}` is unbounded, and a risk needs a signal from 0 to 1; use step_scores")
        values, parents = signal.values(record), checked_parents(record)
        if parents is not None:
            if len(values) > len(parents):
                raise RecordError(f"field `parents` has {len(parents)} lists for {len(values)} values; give one a step")
            values = values + [None] * (len(parents) - len(values))
        own_id = digest(record.get("problem"), record.get("steps")) if record.get("id") is None else record["id"]
        return cls(values, parents, tie_break(own_id))

    def risks_and_levels(self, settings: RiskSettings) -> tuple[list[float], list[float]]:
        """Returns each step's own risk, and the level at which it enters with its ancestors."""
        parents = chain(len(self.values)) if self.parents is None or settings.method == "chain" else self.parents
        risks = step_risks(self.values, parents, settings.beta, settings.ancestor_mean)
        return risks, entry_levels(risks, parents)


@dataclass(frozen=True, slots=True)
class Example:
    """A labelled solution, as the filter sees it."""

    steps: ScoredSteps
    sound: list[bool]

    def score(self, settings: RiskSettings) -> Level:
        """Returns the level at which the first unsound step enters.

        The cascade calibrates as if steps needed nothing, so its threshold is lower than it has to be.
        """
        risks, levels = self.steps.risks_and_levels(settings)
        return Level(nonconformity_score(risks if settings.method == "cascade" else levels, self.sound), self.steps.tie)


def known_sound(record: Record, truth: str | None, count: int) -> list[bool]:
    """Says of each step whether it is known to be sound. Unlabelled steps, and those after an error, are not."""
    field = truth if truth not in (None, LABELS) else LABELS if record.get(LABELS) is not None else "label"
    assert field is not None
    found = record.get(field)
    if found is None:
        raise RecordError(
            f"field `{field}` is missing; give the first wrong step as `label` (from 0, or -1 for none), "
            "or name a judge's or a check's field with `truth=`"
        )
    if isinstance(found, int) and not isinstance(found, bool) and found >= -1:
        return [found < 0 or step < found for step in range(count)]
    if not isinstance(found, list):
        raise RecordError(f"field `{field}` is {found!r:.60}; `truth=` takes a signal, or the index of a first error")
    signal = Signal.of(record, field)
    sound = [value is not None and signal.is_good(value) for value in signal.values(record)]
    return (sound + [False] * count)[:count]


def check_example(record: Record, signal: Signal, truth: str | None) -> None:
    """Raises `RecordError` unless the solution has the signal and the labels that calibration needs."""
    known_sound(record, truth, len(ScoredSteps.of(record, signal).values))


class CalibrationSet:
    """The independent solutions of each problem, in an order that the input's order does not change."""

    def __init__(self, records: Iterable[Record], signal: Signal, truth: str | None = None) -> None:
        self.signal, self.truth = signal, truth or LABELS
        self._graphs: set[str] = set()
        self._sources: set[Provenance | None] = set()
        data = SetDigest()
        found: dict[str, list[tuple[str, Example]]] = {}
        for record in filter(is_independent, records):
            steps = ScoredSteps.of(record, signal)
            example = Example(steps, known_sound(record, truth, len(steps.values)))
            # Not the hash that breaks ties: the least of several of those would not be exchangeable with a new one.
            order = digest("pick", str(record["id"]), record.get("steps"))
            found.setdefault(problem_key(record), []).append((order, example))
            self._graphs.add(graph_name(record))
            self._sources.add(provenance_of(record, signal.field))
            data.add(record.get("problem"), record.get("steps") or record["id"], example.sound)
        if not found:
            raise PprmctlError("there is no labelled, independent solution to calibrate on")
        self.problems = [
            [example for _, example in sorted(found[key], key=lambda pair: pair[0])] for key in sorted(found)
        ]
        self.data_hash = str(data)

    @property
    def examples(self) -> list[Example]:
        """All the solutions."""
        return [example for solutions in self.problems for example in solutions]

    def one_per_problem(self) -> list[Example]:
        """Picks one solution of each problem, since several are not exchangeable with that of a new problem."""
        return [solutions[0] for solutions in self.problems]

    def source(self) -> str | None:
        """Returns what made the signal, if the records say. Refuses a mix of sources."""
        sources = sorted(filter(None, self._sources), key=str)
        if len(known := [str(each) for each in sources if each is sources[0] or not each.matches(sources[0])]) > 1:
            raise PprmctlError(
                f"`{self.signal.field}` comes from several sources ({'; '.join(known[:3])}), and a threshold suits "
                "only one; take them one at a time"
            )
        return known[0] if known else None

    def graph(self, settings: RiskSettings) -> str:
        """Names the graphs that `settings` filter over. Refuses those that cannot carry the guarantee."""
        sparse = any(example.steps.parents and not is_chain(example.steps.parents) for example in self.examples)
        if settings.method == "chain" or (self._graphs <= {CHAIN, GIVEN} and not sparse):
            return CHAIN
        if not all(same_graph(graph, min(self._graphs)) for graph in self._graphs):
            raise PprmctlError(
                f"the records' graphs were made in different ways ({'; '.join(sorted(self._graphs)[:3])}); "
                "run one `pprmctl build-graph` over all of them, or use `method='chain'`"
            )
        self._refuse_scores_that_stop_at_the_error()
        return min(self._graphs)

    def _refuse_scores_that_stop_at_the_error(self) -> None:
        """Over a graph, steps after the error can enter first. Scores that hide them make the threshold too high."""
        seen: Counter[str] = Counter()
        for example in self.examples:
            if False not in example.sound:
                continue
            error, values = example.sound.index(False), example.steps.values
            if error == len(values) - 1:
                seen["ends there"] += 1
            elif values[error] is not None and all(value is None for value in values[error + 1 :]):
                seen["stops, passing it" if values[error] else "stops, failing it"] += 1
            else:
                seen["other"] += 1
        stopped = seen["stops, passing it"] + seen["stops, failing it"]
        longer = stopped + seen["other"]
        if stopped and (stopped == longer or seen["stops, passing it"] >= _SUSPECT_SHARE * longer):
            raise PprmctlError(
                f"`{self.signal.field}` stops at the true first error in {stopped:,} of the {longer:,} solutions that "
                "go on after one, and such scores are valid over a chain only; score all steps, or use `method='chain'`"
            )
        if not longer and seen["ends there"] >= _ENOUGH_TO_WARN:
            _log.warning(
                "every wrong solution ends at its error; if they were cut there, only `method='chain'` is valid"
            )
