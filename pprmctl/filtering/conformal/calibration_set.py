"""Labelled solutions as examples for the conformal filter, and the checks that they can carry a guarantee."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from pprmctl.errors import PprmctlError, RecordError
from pprmctl.filtering.conformal.refinement import refined_values
from pprmctl.filtering.conformal.risk import Level, entry_levels, kept_steps, nonconformity_score, step_risks, tie_break
from pprmctl.filtering.conformal.traits import Facts
from pprmctl.filtering.conformal.truth import known_sound, refuse_if_told_the_truth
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
from pprmctl.filtering.settings import FilterMethod, RiskSettings
from pprmctl.hashing import SetDigest, digest
from pprmctl.records.counts import Count, count
from pprmctl.records.fields import Record, is_independent, problem_key
from pprmctl.records.nulls import steps_reached
from pprmctl.records.provenance import (
    Provenance,
    is_of_checks,
    named_source,
    provenance_of,
    related_field,
    sourced_fields,
)
from pprmctl.records.signals import LABELS, SIGNALS, Signal, Values, was_fitted_on
from pprmctl.signals.combining.weights import CombinationWeights, problem_keys

# A judge stops too, but at a step that it condemns. This many stops at a true error that passed are no chance.
_SUSPECT_SHARE = 0.25
# Nor is it chance if this many wrong solutions all end at their error.
_ENOUGH_ENDINGS = 20


def picking_order(name: str | int, record: Record) -> str:
    """Returns a hash of a solution and its name. Of a problem's solutions, the one with the least stands for it."""
    # Not the hash that breaks ties: the least of several of those would not be exchangeable with a new one.
    return digest("pick", name, record.get("steps"))


def _rated_parts(record: Record, field: str) -> dict[str, Values]:
    """The signals that went into a combination or a label, but for `verify`'s, which often abstain to the end."""
    names, source = record.get(related_field(field, "parts")), provenance_of(record, field)
    if not isinstance(names, list):
        if source is None or not source.parts:
            return {}
        present = (*SIGNALS, *sourced_fields(record))
        names = [name for name in present if (provenance_of(record, name) or named_source(name)) in source.parts]
    rated = (name for name in names if isinstance(name, str) and not is_of_checks(name))
    return {name: record[name] for name in rated if isinstance(record.get(name), list)}


def _without_unread(values: Values, record: Record, field: str) -> Values:
    """The checks alone do not vouch for the steps that a model among the parts never read. Rollouts skip by design."""
    for name, part in _rated_parts(record, field).items():
        if not Signal.of(record, name).monte_carlo:
            read = steps_reached(part)
            values = [value if step < read else None for step, value in enumerate(values)]
    return values


@dataclass(frozen=True, slots=True)
class ScoredSteps:
    """All that the filter sees of a solution."""

    values: Values
    parents: Parents | None
    tie: str

    @classmethod
    def of(cls, record: Record, signal: Signal, weights: CombinationWeights | None = None) -> "ScoredSteps":
        """Reads a solution's signal, refined by any `weights`, and its graph. Raises `RecordError` if it cannot."""
        if signal.unbounded:
            raise RecordError(f"`{signal.field}` is unbounded, and a risk needs a signal from 0 to 1; use step_scores")
        values = signal.soft_values(record) if weights is None else refined_values(record, signal, weights)
        values, parents = _without_unread(values, record, signal.field), checked_parents(record)
        if parents is not None:
            if len(values) > len(parents):
                raise RecordError(f"field `parents` has {len(parents)} lists for {len(values)} values; give one a step")
            values = values + [None] * (len(parents) - len(values))
        own_id = digest(record.get("problem"), record.get("steps")) if record.get("id") is None else record["id"]
        return cls(values, parents, tie_break(own_id))

    def premises(self, settings: RiskSettings) -> Parents:
        """Returns the steps that each step needs, as the filter's method sees them."""
        return chain(len(self.values)) if self.parents is None or settings.method == "chain" else self.parents

    def risks_and_levels(self, settings: RiskSettings) -> tuple[list[float], list[float]]:
        """Returns each step's own risk, and the level at which it enters with its ancestors."""
        parents = self.premises(settings)
        risks = step_risks(self.values, parents, settings.beta, settings.ancestor_mean)
        return risks, entry_levels(risks, parents)

    def kept(self, settings: RiskSettings, threshold: Level) -> list[int]:
        """Returns the indices of the steps that the filter keeps at a threshold."""
        return kept_steps(self.risks_and_levels(settings)[1], self.tie, threshold)


@dataclass(frozen=True, slots=True)
class LabelledSteps:
    """A labelled solution, as the filter sees it."""

    steps: ScoredSteps
    sound: list[bool]
    facts: Facts

    @property
    def is_sound_after_an_error(self) -> bool:
        """Whether a step is known to be sound although an earlier one is not. First-error labels never say so."""
        return self.sound != sorted(self.sound, reverse=True)

    def score(self, settings: RiskSettings) -> Level:
        """Returns the level at which the first unsound step enters.

        The cascade calibrates as if steps needed nothing, so its threshold is lower than it has to be.
        """
        risks, levels = self.steps.risks_and_levels(settings)
        return Level(nonconformity_score(risks if settings.method == "cascade" else levels, self.sound), self.steps.tie)


def check_example(record: Record, signal: Signal, truth: str | None) -> None:
    """Raises `RecordError` unless the solution has the signal and the labels that calibration needs."""
    refuse_if_told_the_truth(record, signal.field, truth)
    known_sound(record, truth, len(ScoredSteps.of(record, signal).values))


def _ending(values: Values, sound: list[bool]) -> str:
    """Says where a wrong solution's values end, in relation to its first error."""
    error = sound.index(False)
    if error == len(sound) - 1:
        return "ends there"
    if error < len(values) and values[error] is not None and all(value is None for value in values[error + 1 :]):
        return "stops, passing it" if values[error] else "stops, failing it"
    return "other"


class CalibrationSet:
    """The independent solutions of each problem, in an order that the input's order does not change.

    With `weights`, the signal is one of `verify`, and they refine it. Solutions that the signal's model or weights were
    fitted on are left out, since it rates them better than it will rate new ones.
    """

    def __init__(
        self,
        records: Iterable[Record],
        signal: Signal,
        truth: str | None = None,
        weights: CombinationWeights | None = None,
    ) -> None:
        self.signal, self.truth, self.weights, self.fitted_on = signal, truth or LABELS, weights, 0
        self._endings: dict[str, Counter[str]] = defaultdict(Counter)
        self._graphs: set[str] = set()
        self._sources: set[Provenance | None] = set()
        self.problem_keys: set[str] = set()
        data = SetDigest()
        found: dict[str, list[tuple[str, LabelledSteps]]] = {}
        for record in filter(is_independent, records):
            if was_fitted_on(record, signal.field) or (weights and weights.saw(record)):
                self.fitted_on += 1
                continue
            steps = ScoredSteps.of(record, signal, weights)
            example = LabelledSteps(steps, known_sound(record, truth, len(steps.values)), Facts.of(record, truth))
            order = picking_order(str(record["id"]), record)
            if (key := problem_key(record)) not in found:
                self.problem_keys.add(problem_keys(record)[0])
            found.setdefault(key, []).append((order, example))
            self._graphs.add(graph_name(record))
            self._sources.add(provenance_of(record, signal.field))
            if False in example.sound:
                for name, values in {**_rated_parts(record, signal.field), signal.field: steps.values}.items():
                    self._endings[name][_ending(values, example.sound)] += 1
            data.add(record.get("problem"), record.get("steps") or record["id"], example.sound)
        count(Count.SEEN, self.fitted_on)
        if self.fitted_on and not found:
            raise PprmctlError(
                f"no solution is left to calibrate on, since all {self.fitted_on:,} are of problems that the signal's "
                "model or weights were trained or chosen on; use other problems"
            )
        if not found:
            raise PprmctlError("there is no labelled, independent solution to calibrate on")
        self.problems = [
            [example for _, example in sorted(found[key], key=lambda pair: pair[0])] for key in sorted(found)
        ]
        self.data_hash, self.problems_hash = str(data), digest(sorted(found))

    @property
    def examples(self) -> list[LabelledSteps]:
        """All the solutions."""
        return [example for solutions in self.problems for example in solutions]

    def one_per_problem(self) -> list[LabelledSteps]:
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

    def method(self, settings: RiskSettings) -> FilterMethod:
        """Returns the method in `settings`, or else the one that suits the labels.

        A graph gains by keeping sound steps after an error. If none is labelled so, it only lets more errors in.
        """
        return settings.method or ("graph" if any(each.is_sound_after_an_error for each in self.examples) else "chain")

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
        if sparse and (seen := self._endings[self.signal.field]).total() == seen["ends there"] >= _ENOUGH_ENDINGS:
            raise PprmctlError(
                f"all {seen.total():,} wrong solutions end at their error, as if they were cut there, and such "
                "solutions are valid over a chain only; give whole solutions, or use `method='chain'`"
            )
        return min(self._graphs)

    def _refuse_scores_that_stop_at_the_error(self) -> None:
        """Over a graph, steps after the error can enter first. Scores that hide them make the threshold too high."""
        for field, seen in self._endings.items():
            stopped = seen["stops, passing it"] + seen["stops, failing it"]
            longer = stopped + seen["other"]
            if stopped and (stopped == longer or seen["stops, passing it"] >= _SUSPECT_SHARE * longer):
                raise PprmctlError(
                    f"`{field}` stops at the true first error in {stopped:,} of the {longer:,} solutions that go on "
                    "after one, and such scores are valid over a chain only; score all steps, or use `method='chain'`"
                )
