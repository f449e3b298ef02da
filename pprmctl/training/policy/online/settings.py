"""The settings of online training."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from pprmctl.errors import UsageError
from pprmctl.records.fields import Record
from pprmctl.settings import Unused, needing, option
from pprmctl.tasks.chosen import ChosenTask
from pprmctl.tasks.grading import lacks_gold
from pprmctl.training.policy.settings import OnPolicySettings

Credit = Literal["until-error", "step", "min", "worst"]


@dataclass(frozen=True, kw_only=True)
class Online(OnPolicySettings):
    """Reinforcement learning, in which each update samples its own solutions."""

    rate_schedule = "constant_with_warmup"

    algo: Literal["grpo-p", "grpo", "rloo", "remax"] = option(
        "Online, on problems: grpo-p, grpo, rloo or remax.", default="grpo-p", metavar="NAME"
    )
    n: int = option("Online: the solutions of each problem in an update.", "-n", default=8, at_least=1)
    outcome_weight: float | None = option(
        "Online: add this times (correct - the group's share correct) to every advantage. Default: beside a reward "
        "model, whatever puts right solutions above wrong ones, and those without an answer last.",
        default=None,
        at_least=0,
    )
    credit: Credit = option(
        "Online: worst gives all steps their solution's lowest reward; until-error spares the steps after an error. "
        "step (each step's own reward) and min (the lowest so far) compare steps by index, which padding can game.",
        default="until-error",
    )
    kl: float = option("Online: the weight of the KL divergence from -m.", default=0.001, at_least=0)
    save_samples: int = option(
        "Online: the problems of each update whose solutions go to samples.jsonl.",
        default=1,
        at_least=0,
        affects_result=False,
    )
    vllm_memory: float | None = option(
        "Online: the share of each GPU that vLLM gets. Default: from the memory plan.",
        default=None,
        above=0,
        below=1,
        affects_result=False,
    )
    vllm_sleep: bool | None = option(
        "Online: vLLM gives its memory back while it is not sampling. Default: when the memory plan needs it.",
        "--vllm-sleep/--no-vllm-sleep",
        default=None,
        affects_result=False,
    )
    reward_offload: bool | None = option(
        "Online: keep the reward model in the host's memory while it is not scoring. Default: when the memory plan "
        "needs it.",
        "--reward-offload/--no-reward-offload",
        default=None,
        affects_result=False,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.n < 2 and self.algo != "remax":
            raise UsageError(f"`algo={self.algo!r}` compares a problem's solutions, so `n=` must be at least 2")

    def unused(self) -> Unused:
        yield from super().unused()
        if self.reward is None:
            yield from needing("`reward_model=`", "credit", "reward_offload")
        elif self.reward.reward_base_url:
            yield from needing("a reward model that is loaded here", "reward_offload")
        if self.backend == "transformers":
            yield from needing("`backend='vllm'`", "vllm_memory", "vllm_sleep")
        if self.backend == "vllm":
            yield from needing("`backend='transformers'`", "sample_batch_size")

    def why_gold_is_needed(self) -> str | None:
        """Says why every problem must have a gold answer, and what to do about one that has none; or returns None."""
        if self.reward is None:
            return "without `reward_model=` it is the only reward; add the gold answer"
        # A run that began when the least lead was the default weight has stored it, whatever its problems had.
        if self.outcome_weight not in (None, 0, self.least_lead):
            return (
                "`outcome_weight=` needs it; add the gold answer, or leave out the weight, whose default uses the "
                "answers that there are"
            )
        return None

    @property
    def least_lead(self) -> float:
        """The least by which a right solution's advantages exceed a wrong one's, unless `outcome_weight` is given."""
        # A sigmoid's slope is 1/4, so grpo-p's advantages are about a quarter of the others'.
        return 1.0 if self.algo == "grpo-p" else 4.0

    def gold_is_in_charge(self, task: ChosenTask, problems: Iterable[Record]) -> bool:
        """Says whether no wrong solution of these problems can get a higher advantage than a right one."""
        is_first = self.reward is None or self.outcome_weight is None
        return is_first and not any(lacks_gold(task, problem) for problem in problems)

    def default_rate(self) -> float:
        return 1e-5 if self.update.lora else 1e-6  # the second is PPRM's

    def default_warmup(self, updates: int) -> int:
        return 0

    def collapse_remedy(self) -> str:
        if self.credit in ("step", "min"):
            return "use `credit='until-error'`"
        by_gold = "give gold answers and no `outcome_weight=`, " if self.reward else ""
        return f"{by_gold}raise `kl=`, or lower `learning_rate=`"
