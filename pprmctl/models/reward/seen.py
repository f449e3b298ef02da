"""The problems that a reward model or a policy has seen, which flatter it. Its folder keeps their digests."""

from pathlib import Path

from pydantic import BaseModel

from pprmctl.files.overlap import problem_digest
from pprmctl.files.versioned import read_stored
from pprmctl.hashing import json_bytes
from pprmctl.models.loading import find_file
from pprmctl.models.settings import ModelSettings

FILE_NAME = "pprmctl-problems.json"


class SeenProblems(BaseModel, frozen=True):
    """The digests of the problems that a model was trained on, and of those that chose its checkpoint or threshold."""

    format: str = "pprmctl seen problems"
    format_version: int = 1
    trained_on: frozenset[str] = frozenset()
    chosen_on: frozenset[str] = frozenset()

    def holds(self, problem: str) -> bool:
        """Says whether the model was trained or chosen on the problem, however that is spaced or its LaTeX is spelt."""
        if not (self.trained_on or self.chosen_on):
            return False
        return (found := problem_digest(problem)) in self.trained_on or found in self.chosen_on

    def with_more(self, trained_on: set[str], chosen_on: set[str]) -> "SeenProblems":
        """Returns what the model has seen once it is trained further."""
        trained = self.trained_on | trained_on
        return SeenProblems(trained_on=trained, chosen_on=(self.chosen_on | chosen_on) - trained)

    def write(self, folder: Path) -> None:
        """Writes the digests into a model's folder."""
        content = {name: sorted(value) if isinstance(value, frozenset) else value for name, value in self}
        (folder / FILE_NAME).write_bytes(json_bytes(content) + b"\n")


def read_seen_problems(settings: ModelSettings) -> SeenProblems:
    """Reads the problems that a model has seen. A model whose folder lists none has none."""
    path = find_file(settings, FILE_NAME)
    return SeenProblems() if path is None else read_stored(path, SeenProblems, "restore it, or train again")
