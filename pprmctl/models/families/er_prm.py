"""ER-PRM: Math-Shepherd's layout, without the line break after each marker."""

from pprmctl.models.families.checkpoint import Checkpoint
from pprmctl.models.families.shepherd import MathShepherd


class ErPrm(MathShepherd):
    """The ER-PRM family, which reads Math-Shepherd's format with nothing between steps."""

    name = "er-prm"
    between_steps = ""

    @staticmethod
    def recognises(checkpoint: Checkpoint) -> bool:
        return checkpoint.is_named("llama3.1-math-prm") or checkpoint.is_named("er-prm", "llama")
