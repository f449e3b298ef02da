"""Training examples, tokenised once and kept on disk, split by problem and served in batches."""

import itertools
import math
import pickle
import random
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

from pprmctl.errors import PprmctlError, UsageError
from pprmctl.files.overlap import problem_digest
from pprmctl.files.scratch import scratch_database
from pprmctl.hashing import SetDigest, derive_seed, digest
from pprmctl.masking import masked_urls
from pprmctl.models.reward.packing.encoding import TokenTree, TreeEncoder
from pprmctl.records.counts import Count, count, summary
from pprmctl.records.fields import Record, Row, problem_id, problem_key
from pprmctl.records.observations import is_run
from pprmctl.records.provenance import provenance_of
from pprmctl.training.reward.examples import PAIRS, ExampleMaker, ProblemExamples, TrainingExample

_MOST_VALIDATION_PROBLEMS = 1000
_SCHEMA = "CREATE TABLE problems (key TEXT, reading TEXT, examples BLOB, PRIMARY KEY (key, reading));"

Batch = list[tuple[TokenTree, list[TrainingExample]]]


@dataclass(frozen=True, order=True)
class _StoredProblem:
    """One problem's examples from one kind of label."""

    # By the problem's text, so that one problem under two ids, or with two kinds, stays on one side of the split.
    # A run goes by its problem's id.
    rank: str
    key: str
    # The name of the group of records that were read alike.
    reading: str
    kind: str
    size: int
    digest: str


def _ranks_by_kind(entries: Iterable[_StoredProblem]) -> list[list[str]]:
    """The ranks of each kind's problems in order, the rarest kind first."""
    ranks = defaultdict(set)
    for entry in entries:
        ranks[entry.kind].add(entry.rank)
    return sorted((sorted(ranks[kind]) for kind in sorted(ranks)), key=len)


def _validation_ranks(entries: list[_StoredProblem], share: float) -> set[str]:
    """A share of each kind's problems. The last of each kind is always left to train on."""
    kinds, chosen = _ranks_by_kind(entries), set[str]()
    needed = {ranks[-1] for ranks in kinds}
    for ranks in kinds:
        wanted = min(math.ceil(share * len(ranks)), _MOST_VALIDATION_PROBLEMS)
        chosen.update(islice((rank for rank in ranks if rank not in needed), wanted))
    return chosen


def _problems(entries: Iterable[_StoredProblem], kind: str | None) -> int:
    return len({entry.key for entry in entries if kind in (None, entry.kind)})


class Dataset:
    """The examples of all problems, split into training and validation. The input's order changes nothing.

    A problem with several kinds of label is a part for each kind.
    """

    def __init__(
        self,
        problems: Iterable[list[Row]],
        maker: ExampleMaker,
        encoder: TreeEncoder,
        validation: float,
        seed: int,
    ) -> None:
        self._seed, self.loss = seed, maker.loss
        self._store = scratch_database(_SCHEMA)
        # The tokens of the longest state that an example needs.
        self.longest = 0
        # The examples that the input has, and those of them that the model cannot read.
        self.examples = self.too_long = 0
        # For each kind of label, the number of its records from each source. A source that is not named is "".
        self.sources: dict[str, Counter[str]] = defaultdict(Counter)
        entries: list[_StoredProblem] = []
        content = SetDigest()
        for rows in problems:
            count(Count.READ, len(rows))
            before = len(entries)
            for reading, records in maker.read_alike([row.record for row in rows]).items():
                made = maker.make(records, encoder)
                sources = (str(provenance_of(record, made.kind) or "") for record in records)
                self.sources[made.kind].update(map(masked_urls, sources))
                self.examples += len(made.examples) + made.too_long
                self.too_long += made.too_long
                if made.examples:
                    entries.append(self._add(records[0], reading, made))
                    content.add(made.tree, made.examples, sorted(made.truth.items()))
            count(Count.PROBLEMS_WITHOUT_EXAMPLE, len(entries) == before)
        self._refuse_misread_kinds(entries, maker)
        self.digest = str(content)
        held_out = _validation_ranks(entries, validation)
        self._training = sorted(entry for entry in entries if entry.rank not in held_out)
        self._validation = sorted(entry for entry in entries if entry.rank in held_out)
        self.training_parts, self.validation_parts = len(self._training), len(self._validation)
        self.training_examples = sum(entry.size for entry in self._training)

    def _add(self, record: Record, reading: str, made: ProblemExamples) -> _StoredProblem:
        key, text = problem_key(record), record["problem"]
        self._store.execute("INSERT INTO problems VALUES (?, ?, ?)", [key, reading, pickle.dumps(made)])
        self.longest = max(self.longest, *(made.tree.size(made.tree.paths[node]) for node in made.rated_nodes))
        # A simulated user opens each trial of one task in other words.
        rank = digest(self._seed, str(problem_id(record)) if is_run(record) else text)
        return _StoredProblem(rank, key, reading, made.kind, len(made.examples), problem_digest(text))

    def _refuse_misread_kinds(self, entries: list[_StoredProblem], maker: ExampleMaker) -> None:
        advice = "A search needs problems that the model sometimes solves and sometimes does not"
        if maker.loss == "bt" and self.sources.keys() - {PAIRS}:
            advice = "`loss='bt'` needs a good and a bad solution of one problem; `loss='hard'` takes any solution"
        if not entries:
            raise PprmctlError(
                f"no usable example, so no model was written ({summary() or 'the input is empty'}). {advice}"
            )
        if lost := sorted(self.sources.keys() - {entry.kind for entry in entries}):
            raise PprmctlError(
                f"the {self.sources[lost[0]].total():,} records with `{lost[0]}` give no usable example, so no model "
                f"was written ({summary()}). {advice}; or leave those records out"
            )
        if maker.threshold is not None and len(signals := sorted(self.sources.keys() - {PAIRS})) > 1:
            raise UsageError(
                f"one `threshold=` cannot suit all of {', '.join(signals)}; leave it out, so that each has its own"
            )

    def __getstate__(self) -> dict[str, Any]:
        """For sending it to the other processes of a run."""
        return {**vars(self), "_store": self._store.execute("SELECT * FROM problems").fetchall()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _store=scratch_database(_SCHEMA))
        self._store.executemany("INSERT INTO problems VALUES (?, ?, ?)", state["_store"])

    def _load(self, entry: _StoredProblem) -> ProblemExamples:
        query = "SELECT examples FROM problems WHERE key = ? AND reading = ?"
        made: ProblemExamples = pickle.loads(self._store.execute(query, [entry.key, entry.reading]).fetchone()[0])
        return made

    def sizes(self, kind: str | None = None) -> dict[str, int]:
        """Returns the numbers of examples and problems, of one kind or of all, as a model's folder records them."""
        return {
            "training_examples": sum(entry.size for entry in self._training if kind in (None, entry.kind)),
            "training_problems": _problems(self._training, kind),
            "validation_problems": _problems(self._validation, kind),
        }

    def problem_digests(self) -> tuple[set[str], set[str]]:
        """Returns the digests of the problems for training, and of those for validation."""
        return {entry.digest for entry in self._training}, {entry.digest for entry in self._validation}

    def training(self, start: int = 0, stop: int | None = None) -> Iterator[ProblemExamples]:
        """Yields the training parts from `start` to `stop - 1`, in an order that the seed decides."""
        return map(self._load, self._training[start:stop])

    def problem_numbers(self) -> Iterator[int]:
        """Numbers the training parts from 0 by their problem's text, so that one problem under two ids has one number.

        Each kind's numbers are together, so a fold of every n-th problem holds some of each kind.
        """
        numbers = dict(zip(dict.fromkeys(itertools.chain(*_ranks_by_kind(self._training))), itertools.count()))
        return (numbers[entry.rank] for entry in self._training)

    def validation(self) -> Iterator[ProblemExamples]:
        """Yields the parts that are held out for validation."""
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
