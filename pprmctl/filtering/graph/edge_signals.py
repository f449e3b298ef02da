"""The evidence that step j needs an earlier step i. Each signal is a matrix [j, i], read only where i < j.

The first three are those of CCPO's Eq. 21. Alone they are little better than a chain, since many a step follows from
the one before without sharing a term with it. The others are ours, and say when that is so. Stored weights name their
signals, so a signal never changes its meaning: add a new one instead.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from pprmctl.filtering.graph.flow import Flow
from pprmctl.filtering.graph.number_roles import Quantities
from pprmctl.filtering.graph.terms import Terms, read_terms, without_step_number

Matrix = NDArray[np.float64]
LEXICAL = "lexical"
# Time and memory grow with the square of this.
MOST_STEPS = 500
# Beyond this many steps, distance counts no further, so that a long solution can still use an early result.
_FAR = 8
# Closer scores than this are tied, so that no machine's rounding chooses between them.
_TIE = 1e-6

Mask = NDArray[np.bool_]


class Embedder(Protocol):
    """The interface of a sentence-embedding model."""

    model: str
    revision: str | None

    def embed(self, texts: Sequence[str]) -> Matrix:
        """Returns one unit-length embedding per text, as the rows of a matrix."""


def _lexical_similarity(steps: Sequence[Terms], problem: Terms) -> Matrix:
    """Returns the TF-IDF cosine similarity of each pair of different steps.

    The corpus is the solution and its problem, so no other record changes the result.
    """
    bags = [Counter([*terms.words, *terms.fragments, *terms.numbers]) for terms in (*steps, problem)]
    document_frequency = Counter(term for bag in bags for term in bag)
    postings: dict[str, dict[int, float]] = {}
    for step, bag in enumerate(bags[:-1]):
        vector = {
            term: (1 + math.log(count)) * math.log((len(bags) + 1) / document_frequency[term])
            for term, count in bag.items()
        }
        length = math.hypot(*vector.values())
        for term, weight in vector.items():
            postings.setdefault(term, {})[step] = weight / length
    cosines = np.zeros((len(steps), len(steps)))
    for weights in postings.values():
        if len(weights) > 1:
            rows, column = np.array(list(weights)), np.array(list(weights.values()))
            cosines[rows[:, None], rows] += column[:, None] * column
    return cosines


def _embedding_similarity(steps: Sequence[str], embedder: Embedder) -> Matrix:
    """Returns the cosine similarity of each pair of steps' embeddings, with negative values clipped to 0."""
    vectors = embedder.embed([without_step_number(step) for step in steps])
    return np.maximum(vectors @ vectors.T, 0)


def _variable_overlap(steps: Sequence[Terms]) -> Matrix:
    """The share of j's numbers and symbols that were last mentioned in i."""
    overlap = np.zeros((len(steps), len(steps)))
    last_mention: dict[str, int] = {}
    for later, terms in enumerate(steps):
        variables = terms.symbols.union(terms.numbers)
        for variable in variables:
            if variable in last_mention:
                overlap[later, last_mention[variable]] += 1
            last_mention[variable] = later
        overlap[later] /= max(len(variables), 1)
    return overlap


def _output_use(steps: Sequence[Terms], given: set[str]) -> tuple[Matrix, Matrix]:
    """Half for taking a number that i works out or brings in, half for taking i's last number. Then whether j takes
    anything from i that the problem does not give."""
    graded, certain = np.zeros((2, len(steps), len(steps)))
    operands = [set(terms.numbers) - terms.results for terms in steps]
    seen = set(given)
    for earlier, terms in enumerate(steps):
        outputs, last = (set(terms.numbers) - seen) | terms.results, set(terms.numbers[-1:])
        seen.update(terms.numbers)
        for later in range(earlier + 1, len(steps)):
            takes_output, takes_last = not outputs.isdisjoint(operands[later]), bool(last & operands[later])
            graded[later, earlier] = (takes_output + takes_last) / 2
            certain[later, earlier] = takes_output or (takes_last and not last <= given)
    return graded, certain


def _relative(similarity: Matrix) -> Matrix:
    """As a share of j's best match among earlier steps, since wordy and terse solutions differ in level."""
    earlier = np.tril(similarity, -1)
    relative: Matrix = earlier / np.maximum(earlier.max(axis=1, keepdims=True), 1e-9)
    return relative


def _introduces_given_number(steps: Sequence[Terms], given: set[str]) -> list[bool]:
    """A number of the problem that no step has used yet tends to start a new line of reasoning."""
    unused, found = set(given), []
    for terms in steps:
        found.append(not unused.isdisjoint(terms.numbers))
        unused.difference_update(terms.numbers)
    return found


def _share_of_problem_words(steps: Sequence[Terms], problem: Terms) -> list[float]:
    words = set(problem.words)
    return [len(words.intersection(terms.words)) / max(len(set(terms.words)), 1) for terms in steps]


class _Subjects(NamedTuple):
    # The share of i's subject that j's words cover, with rare words counting more.
    named: Matrix
    # The Jaccard index of the two steps' subjects.
    jaccard: Matrix


def _subject_overlaps(steps: Sequence[Quantities], terms: Sequence[Terms]) -> _Subjects:
    columns = {word: column for column, word in enumerate({word for step in steps for word in step.subject})}
    subjects, words = np.zeros((2, len(steps), len(columns)))
    for row, (step, own) in enumerate(zip(steps, terms, strict=True)):
        subjects[row, [columns[word] for word in step.subject]] = 1
        words[row, [columns[word] for word in own.words if word in columns]] = 1
    # Whole numbers add up to the same in any order, so no tie between steps depends on the machine.
    rarity = np.ceil(16 * np.log((len(steps) + 1) / np.maximum(words.sum(axis=0), 1)))
    named = (words * rarity) @ subjects.T / np.maximum(subjects @ rarity, 1)
    shared, sizes = subjects @ subjects.T, subjects.sum(axis=1)
    return _Subjects(named, shared / np.maximum(np.add.outer(sizes, sizes) - shared, 1))


def _first_calculations(steps: Sequence[Quantities]) -> Matrix:
    """For a step i that works nothing out, the share of its numbers that j is the next to calculate with."""
    shares = np.zeros((len(steps), len(steps)))
    waiting: defaultdict[str, list[int]] = defaultdict(list)
    for later, step in enumerate(steps):
        for value in step.operands:
            for earlier in waiting.pop(value, ()):
                shares[later, earlier] += 1
        for value in () if step.results else step.inputs.keys() - step.operands:
            waiting[value].append(later)
    return shares / [max(len(step.inputs), 1) for step in steps]


def _taken_by_announced_work(steps: Sequence[Quantities], takes: Mask) -> Mask:
    """Whether the work that j announces takes from i. That is the next step, and one more if the next is prose."""
    taken = np.zeros_like(takes)
    for later, step in enumerate(steps[:-1]):
        if step.is_prose and (step.names_operation or step.ends_in_colon):
            taken[later] = takes[later + 1 : later + 2 + steps[later + 1].is_prose].any(axis=0)
    return taken


def _best_of_later_steps(scores: Matrix, earlier: Mask) -> Mask:
    """Whether j has the highest score for i, of all the steps after i."""
    best: Mask = (scores > 0) & (scores >= (scores * earlier).max(axis=0) - _TIE)
    return best


class _Solution:
    """What the signals read from a solution. Numbers are traced only if a signal asks, since that takes the longest."""

    def __init__(self, problem: str, texts: Sequence[str], embedder: Embedder | None) -> None:
        self._problem, self._texts = problem, texts
        self.terms, problem_terms = [read_terms(text) for text in texts], read_terms(problem)
        self.given = set(problem_terms.numbers)
        self.output_use, self.uses = _output_use(self.terms, self.given)
        self.problem_words = np.array(_share_of_problem_words(self.terms, problem_terms))
        self.similarity = (
            _embedding_similarity(texts, embedder) if embedder else _lexical_similarity(self.terms, problem_terms)
        )
        self.gaps = np.subtract.outer(np.arange(len(texts)), np.arange(len(texts)))
        self.earlier, self.neighbours = self.gaps > 0, self.gaps == 1

    @cached_property
    def steps(self) -> list[Quantities]:
        return [Quantities(text) for text in self._texts]

    @cached_property
    def subjects(self) -> _Subjects:
        return _subject_overlaps(self.steps, self.terms)

    @cached_property
    def flow(self) -> Flow:
        return Flow(Quantities(self._problem), self.steps, self.subjects.named)

    @cached_property
    def takes(self) -> Mask:
        return self.flow.number | self.flow.stated | self.flow.symbol

    def to_previous_step(self, of_each_step: Sequence[float] | Matrix) -> Matrix:
        """Puts each step's value on its edge from the step before."""
        return np.diag(np.array(of_each_step[1:], dtype=float), -1)


def _leads_in(solution: _Solution) -> Matrix:
    """An opening step that names operations is a plan of the whole solution, and leads into no one step."""
    leads = [step.ends_in_colon or (i > 0 and _only_names_operation(step)) for i, step in enumerate(solution.steps)]
    return np.diag(np.array(leads[:-1], dtype=float), -1)


def _only_names_operation(step: Quantities) -> bool:
    return step.is_prose and step.names_operation


def _parallel(solution: _Solution) -> Mask:
    numbers = solution.flow.number.astype(float)
    parallel: Mask = (numbers.T @ numbers > 0) & ~solution.flow.number
    return parallel


def _same_subject(solution: _Solution) -> Matrix:
    works_something_out = [bool(step.results) for step in solution.steps]
    return solution.subjects.jaccard * np.outer(works_something_out, works_something_out)


def _same_form(solution: _Solution) -> Mask:
    forms = np.array([step.form for step in solution.steps])
    same: Mask = (forms[:, None] == forms) & (forms != "") & ~solution.flow.new_result
    return same


EDGE_SIGNALS: dict[str, Callable[[_Solution], NDArray[Any]]] = {
    "variable_overlap": lambda s: _variable_overlap(s.terms),
    "output_use": lambda s: s.output_use,
    "similarity": lambda s: _relative(s.similarity),
    # j opens as "Therefore" or "Simplifying" does.
    "carries_on": lambda s: s.to_previous_step([terms.carries_on for terms in s.terms]),
    "new_given": lambda s: s.to_previous_step(_introduces_given_number(s.terms, s.given)),
    # A step in the problem's own words tends to need no other.
    "problem_words": lambda s: s.earlier * s.problem_words[:, None],
    "takes": lambda s: s.takes,
    "takes_result": lambda s: s.flow.new_result,
    "takes_symbol": lambda s: s.flow.definition,
    "takes_stated": lambda s: _first_calculations(s.steps),
    # A step is written to be used. So its only taker needs it, and if it has none, the next step tends to.
    "only_taker": lambda s: s.takes & (s.takes.sum(axis=0) == 1),
    "untaken": lambda s: s.neighbours & ~s.takes.any(axis=0),
    "names_best": lambda s: _best_of_later_steps(s.subjects.named, s.earlier),
    "most_alike": lambda s: _best_of_later_steps(s.similarity, s.earlier),
    # "Now add the two costs" needs those costs, and the sum that follows needs it.
    "announces": lambda s: _taken_by_announced_work(s.steps, s.takes),
    "leads_in": _leads_in,
    # j simplifies, substitutes or solves.
    "rewrites": lambda s: s.to_previous_step([step.rewrites for step in s.steps]),
    # A bare formula or answer goes on from the step before.
    "terse": lambda s: s.to_previous_step([len(set(terms.words)) <= 1 for terms in s.terms]),
    # A later step combines the two, and no number passes between them.
    "parallel": _parallel,
    # "The pens cost 3 * 4 = 12" and "the books cost 5 * 7 = 35" are parallel too.
    "same_subject": _same_subject,
    "same_form": _same_form,
    # i only says what is to be done; or j does, and names no operation.
    "plan": lambda s: s.earlier & [step.is_plan for step in s.steps],
    "heading": lambda s: s.to_previous_step([step.is_plan and not _only_names_operation(step) for step in s.steps]),
    "distance": lambda s: np.log(np.clip(s.gaps, 1, _FAR)),
    "nearness": lambda s: 1 / np.maximum(s.gaps, 1),
    # A later step combines both, so they are likely to be parallel.
    "siblings": lambda s: s.uses.T @ s.uses > 0,
    # If nothing further on uses i, it was written for the next step.
    "loose_end": lambda s: s.neighbours & ~(s.uses * (s.gaps > 1)).any(axis=0),
    "restates_problem": lambda s: s.to_previous_step(s.problem_words),
}
PAPER_SIGNALS = ("variable_overlap", "output_use", "similarity")
# Stored weights of format version 1 weigh these four. Finer signals have taken their place in fitting.
_SUPERSEDED = ("nearness", "siblings", "loose_end", "restates_problem")
FITTED_SIGNALS = tuple(name for name in EDGE_SIGNALS if name not in _SUPERSEDED)


def edge_signals(problem: str, texts: Sequence[str], embedder: Embedder | None, names: Sequence[str]) -> Matrix:
    """Returns the named signals of every pair of steps, shaped [j, i, signal]."""
    signals = np.zeros((len(texts), len(texts), len(names)))
    if len(texts) > 1:
        solution = _Solution(problem, texts, embedder)
        for column, name in enumerate(names):
            signals[..., column] = EDGE_SIGNALS[name](solution)
    return signals
