"""Keeps one figure from pooling the solutions of two policies, or the values of two raters."""

from collections import Counter

from pprmctl.errors import PprmctlError
from pprmctl.hashing import digest
from pprmctl.records.fields import Record
from pprmctl.records.provenance import Provenance, provenance_of
from pprmctl.settings import same_model

_REMEDY = "one figure would describe neither; give each its own file, and set them side by side with `compare=True`"


def _policy_of(solution: Record) -> str | None:
    """A benchmark's own `generator` does not count, since such a set mixes several on purpose."""
    name = solution.get("generator") if "branch" in solution else solution.get("model")
    return name if isinstance(name, str) and name else None


class OnePolicy:
    """Refuses solutions that name different policies."""

    def __init__(self) -> None:
        self.name: str | None = None

    def check(self, solution: Record) -> None:
        """Takes one more solution."""
        name = _policy_of(solution)
        if name and self.name and not same_model(name, self.name):
            raise PprmctlError(f"the input has solutions by {self.name:.100} and by {name:.100}, and {_REMEDY}")
        self.name = self.name or name


class OneRater:
    """Refuses a signal whose values come from different raters."""

    def __init__(self, field: str) -> None:
        self._field, self._sources = field, list[Provenance | None]()
        # Where no source is named: the values that each solution first came with, and how often it came with others.
        self._values: dict[str, str] = {}
        self._rescored = Counter[str]()

    def check(self, solution: Record) -> None:
        """Takes one more solution."""
        if (source := provenance_of(solution, self._field)) not in self._sources:
            if self._sources and not (source and (first := self._sources[0]) and source.is_same_rater(first)):
                names = (f"{str(each or 'no named source')!r:.150}" for each in (self._sources[0], source))
                raise PprmctlError(f"`{self._field}` comes from {' and from '.join(names)}, and {_REMEDY}")
            self._sources.append(source)
        if source is None and (solution.get("steps") or solution.get("label") is not None):
            values = solution.get(self._field) or ()
            key = digest(*map(solution.get, ("id", "subset", "problem_id", "problem", "steps", "label")), len(values))
            if self._values.setdefault(key, own := digest(values)) != own:
                self._rescored[key] += 1

    def conclude(self) -> list[str]:
        """Returns the sources, which differ at most in how the one rater was run.

        Without any, two raters show in that most solutions come again with other values. Equal samples may share an id,
        but then only a few do, or a few ids stand for very many.
        """
        rescored = len(self._rescored)
        if rescored >= len(self._values) / 2 and rescored > max(self._rescored.values(), default=0):
            raise PprmctlError(
                f"{rescored:,} solutions come again with other values in `{self._field}`, as if from another "
                f"rater, and {_REMEDY}"
            )
        return sorted(map(str, filter(None, self._sources)))
