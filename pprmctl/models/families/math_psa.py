"""Math-psa: plain text with five line breaks after each step. It is published as a LoRA adapter."""

from pprmctl.models.families.checkpoint import Checkpoint
from pprmctl.models.families.family import SignFamily, Solutions
from pprmctl.models.packing.encoding import Segments, encode_whole

_MARKER = " \n\n\n\n\n"


class MathPsa(SignFamily):
    """The Math-psa family, which predicts a sign at the five line breaks after each step."""

    name = "math-psa"

    @staticmethod
    def recognises(checkpoint: Checkpoint) -> bool:
        return checkpoint.is_named("math-psa")

    def segments(self, problem: str, solutions: Solutions) -> list[Segments]:
        texts = [
            [self.escape(problem), *(f" {self.escape(step.strip())}{_MARKER}" for step in steps), " "]
            for steps in solutions
        ]
        return [segments[:-1] for segments in encode_whole(self.tokenizer, texts, add_start=True)]
