"""Training examples, tokenised once and kept on disk, split by problem and served in batches."""

import itertools
import math
import pickle
import random
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

from pprmctl.errors import PprmctlError
from pprmctl.files.scratch import scratch_database
from pprmctl.hashing import SetDigest, derive_seed, digest
from pprmctl.models.reward.packing.encoding import StepEncoder, TokenTree
from pprmctl.records.counts import Count, count, summary
from pprmctl.records.fields import Row, problem_key
from pprmctl.training.reward.examples import ExampleMaker, ProblemExamples, TrainingExample

_MOST_VALIDATION_PROBLEMS = 1000
_SCHEMA = "CREATE TABLE problems (key TEXT PRIMARY KEY, examples BLOB);"

Batch = list[tuple[TokenTree, list[TrainingExample]]]


@dataclass(frozen=True, order=True)
class _StoredProblem:
    # By the problem's text, so that one problem under two ids stays on one side of the split.
    rank: str
    key: str
    size: int


class Dataset:
    """The examples of all problems, split into training and validation. The input's order changes nothing."""

    def __init__(
        self,
        problems: Iterable[list[Row]],
        maker: ExampleMaker,
        encoder: StepEncoder,
        validation: float,
        seed: int,
    ) -> None:
        self._seed = seed
        self._store = scratch_database(_SCHEMA)
        # The tokens of the longest state that an example needs.
        self.longest = 0
        entries, content = [], SetDigest()
        for rows in problems:
            records = [row.record for row in rows]
            count(Count.READ, len(records))
            made = maker.make(records, encoder)
            if not made.examples:
                count(Count.PROBLEMS_WITHOUT_EXAMPLE)
                continue
            entry = _StoredProblem(digest(seed, records[0]["problem"]), problem_key(records[0]), len(made.examples))
            self._store.execute("INSERT INTO problems VALUES (?, ?)", [entry.key, pickle.dumps(made)])
            content.add(made.tree, made.examples, sorted(made.truth.items()))
            entries.append(entry)
            self.longest = max(self.longest, *(made.tree.size(made.tree.paths[node]) for node in made.rated_nodes))
        if not entries:
            raise PprmctlError(
                f"no usable example, so no model was written ({summary() or 'the input is empty'}). "
                "A search needs problems that the model sometimes solves and sometimes does not. "
                "Labels with one solution for each problem give no pairs, and need `loss='hard'` or `probe=True`"
            )
        self.digest = str(content)
        ranks = sorted({entry.rank for entry in entries})
        held_out = set(ranks[: min(math.ceil(validation * len(ranks)), len(ranks) - 1, _MOST_VALIDATION_PROBLEMS)])
        self._training = sorted(entry for entry in entries if entry.rank not in held_out)
        self._validation = sorted(entry for entry in entries if entry.rank in held_out)
        self.training_problems, self.validation_problems = len(self._training), len(self._validation)
        self.training_examples = sum(entry.size for entry in self._training)

    def __getstate__(self) -> dict[str, Any]:
        """For sending it to the other processes of a run."""
        return {**vars(self), "_store": self._store.execute("SELECT key, examples FROM problems").fetchall()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _store=scratch_database(_SCHEMA))
        self._store.executemany("INSERT INTO problems VALUES (?, ?)", state["_store"])

    def _load(self, entry: _StoredProblem) -> ProblemExamples:
        stored = self._store.execute("SELECT examples FROM problems WHERE key = ?", [entry.key]).fetchone()[0]
        made: ProblemExamples = pickle.loads(stored)
        return made

    def sizes(self) -> dict[str, int]:
        """Returns the numbers of examples and problems, as a model's folder records them."""
        return {
            "training_examples": self.training_examples,
            "training_problems": self.training_problems,
            "validation_problems": self.validation_problems,
        }

    def training(self, start: int = 0, stop: int | None = None) -> Iterator[ProblemExamples]:
        """Yields the training problems from `start` to `stop - 1`, in an order that the seed decides."""
        return map(self._load, self._training[start:stop])

    def problem_numbers(self) -> Iterator[int]:
        """Numbers the training problems from 0 by their text, so that one problem under two ids has one number."""
        groups = itertools.groupby(self._training, lambda entry: entry.rank)
        return (number for number, (_, entries) in enumerate(groups) for _ in entries)

    def validation(self) -> Iterator[ProblemExamples]:
        """Yields the held-out problems."""
        return map(self._load, self._validation)

    def _portions(self, epoch: int, portion_size: int | None) -> list[tuple[_StoredProblem, range]]:
        """One epoch's examples, by their indices. Those in a portion are of one problem, and share its prefixes."""
        draws = random.Random(derive_seed(self._seed, epoch))
        portions = []
        for entry in self._training:
            parts = math.ceil(entry.size / portion_size) if portion_size else 1
            # Sorted examples lie beside those with the same prefix, so a portion is a run of them.
            portions += [(entry, range(entry.size * i // parts, entry.size * (i + 1) // parts)) for i in range(parts)]
        return draws.sample(portions, len(portions))

    def _slices(self, batch_size: int, portion_size: int | None) -> Iterator[list[tuple[_StoredProblem, slice]]]:
        for epoch in itertools.count():
            batch: list[tuple[_StoredProblem, slice]] = []
            room = batch_size
            for entry, portion in self._portions(epoch, portion_size):
                start = portion.start
                while taken := min(room, portion.stop - start):
                    batch.append((entry, slice(start, start + taken)))
                    start, room = start + taken, room - taken
                    if not room:
                        yield batch
                        batch, room = [], batch_size
            if batch:
                yield batch

    def batches(self, batch_size: int, problems: int, start: int, stop: int) -> Iterator[Batch]:
        """Yields the batches for updates `start` to `stop - 1`, through as many epochs as that takes.

        Each problem's examples are cut into portions, `problems` of which fill a batch, and the portions are shuffled.
        """
        portion_size = math.ceil(batch_size / problems) if problems > 1 else None
        for slices in islice(self._slices(batch_size, portion_size), start, stop):
            loaded = ((self._load(entry), part) for entry, part in slices)
            yield [(problem.tree, problem.examples[part]) for problem, part in loaded]
