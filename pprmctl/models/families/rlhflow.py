"""RLHFlow: each step is a user's turn, which the assistant answers with a plus sign. One pass reads them all."""

from collections.abc import Sequence

from pprmctl.models.families.checkpoint import Checkpoint
from pprmctl.models.families.family import SignFamily, Solutions
from pprmctl.models.packing.encoding import Segments, encode_whole
from pprmctl.models.prompts import SLOT, around_slots


class RlhFlow(SignFamily):
    """The RLHFlow family, which predicts a sign as the assistant's reply to each step."""

    name = "rlhflow"
    signs = ("-", "+")

    @staticmethod
    def recognises(checkpoint: Checkpoint) -> bool:
        return checkpoint.is_named("prm-deepseek-data") or checkpoint.is_named("prm-mistral-data")

    def _pieces(self, problem: str, steps: Sequence[str]) -> list[str]:
        """Each step's piece ends just before the answer to it, and the next begins with that answer."""
        first, *others = (self.escape(step.strip()) for step in steps)
        problem = self.escape(problem)
        turns = [turn for text in (f"{problem} {first}", *others) for turn in (text, SLOT)]
        opening, *later, _ = around_slots(self.tokenizer, turns)
        shared = max(opening.find(problem.strip()), 0) + len(problem.strip())
        return [opening[:shared], opening[shared:], *("+" + text for text in later), "+"]

    def segments(self, problem: str, solutions: Solutions) -> list[Segments]:
        texts = [self._pieces(problem, steps) for steps in solutions]
        return [segments[:-1] for segments in encode_whole(self.tokenizer, texts)]
