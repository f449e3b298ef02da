"""The settings of training on pairs."""

from dataclasses import dataclass
from typing import Literal

from pprmctl.settings import Unused, needing, option
from pprmctl.training.policy.settings import AlgorithmSettings, eta_option


@dataclass(frozen=True, kw_only=True)
class Offline(AlgorithmSettings):
    """Training on the pairs that the user gives, against the model that it starts from."""

    algo: Literal["sppo", "dpo", "ipo"] = option("Offline, on pairs: sppo, dpo or ipo.", default="dpo", metavar="NAME")
    eta: float = eta_option()
    beta: float = option("For dpo and ipo: the higher, the closer the policy stays to -m.", default=0.1, above=0)

    def unused(self) -> Unused:
        if self.algo == "sppo":
            yield from needing("`algo=` ccpo or dpo or ipo", "beta")
        else:
            yield from needing("`algo=` ccpo or sppo", "eta")
        if self.held_out is None:  # nothing else is sampled
            yield from needing("`held_out=`", "max_tokens", "keep_best", "sample_batch_size")

    def default_rate(self) -> float:
        if self.algo == "sppo":
            return 5e-6 if self.update.lora else 5e-7  # the second is SPPO's own
        return 1e-5 if self.update.lora else 1e-6  # and this is TRL's
