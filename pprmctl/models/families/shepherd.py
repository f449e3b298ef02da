"""Math-Shepherd: the problem and numbered steps as plain text, each step ending in a Cyrillic marker."""

from typing import ClassVar

from pprmctl.models.families.checkpoint import Checkpoint
from pprmctl.models.families.family import SignFamily, Solutions, numbered
from pprmctl.models.packing.encoding import Segments, encode_whole


class MathShepherd(SignFamily):
    """The Math-Shepherd family, which predicts a sign at the marker after each step."""

    name = "math-shepherd"
    between_steps: ClassVar[str] = "\n"

    @staticmethod
    def recognises(checkpoint: Checkpoint) -> bool:
        return checkpoint.is_named("shepherd", "prm")

    def _pieces(self, steps: list[str]) -> list[str]:
        return [f"{self.between_steps if index else ' '}{self.escape(step)} ки" for index, step in enumerate(steps)]

    def segments(self, problem: str, solutions: Solutions) -> list[Segments]:
        texts = [[self.escape(problem), *self._pieces(numbered(steps))] for steps in solutions]
        return encode_whole(self.tokenizer, texts, add_start=True)
