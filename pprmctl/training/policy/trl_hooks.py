"""Every use of TRL's private hooks. They change between releases; tests/test_policy_hooks.py fails when they do.

TRL gives a whole solution one advantage. Here each update's solutions and per-token advantages come from `collect`,
and TRL does the rest: the reference model, the loss, vLLM's weights, sharding and checkpoints.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from datasets import Dataset
from trl.trainer.grpo_trainer import GRPOTrainer

from pprmctl.isolation.environment import environment
from pprmctl.training.policy.decoding import SampledTokens, TokenRequest, cut_to_length
from pprmctl.training.world import World


@dataclass(frozen=True)
class Experience:
    """A solution to train on, with an advantage for each of its tokens."""

    prompt: list[int]
    drawn: SampledTokens
    advantages: list[float]


def _no_reward(prompts: list[str], **_: Any) -> list[float | None]:
    return [0.0] * len(prompts)


class StepTrainer(GRPOTrainer):
    """TRL's GRPO trainer, with an advantage for each token.

    `collect` takes the number of finished updates, and gives this process's share of `solutions` experiences.
    `args.num_generations` must be the rows of one process in one update. Those beyond its share are left blank.
    """

    def __init__(
        self,
        model: Any,
        args: Any,
        collect: Callable[[int], list[Experience]],
        solutions: int,
        world: World,
        **kwargs: Any,
    ) -> None:
        self._collect, self._world = collect, world
        self._rows: list[Experience] = []
        # TRL averages over all rows, blank ones too.
        self._loss_scale = args.num_generations * world.size / solutions
        clock = Dataset.from_dict({"prompt": [""] * (args.max_steps * world.size)})
        with environment({"TRL_EXPERIMENTAL_SILENCE": "1"}):
            super().__init__(model, _no_reward, args, clock, rollout_func=self._hand_over, **kwargs)

    def _send_telemetry(self) -> None:
        """Nothing about a run leaves the machine."""

    def _hand_over(self, *_: object) -> dict[str, Any]:
        return {
            "prompt_ids": [row.prompt for row in self._rows],
            "completion_ids": [row.drawn.tokens for row in self._rows],
            "logprobs": [row.drawn.log_probs for row in self._rows] if self.use_vllm else None,
        }

    def _generate_and_score_completions(self, inputs: list[dict[str, Any]]) -> dict[str, Any]:
        own, end = self._collect(self.state.global_step), self.eos_token_ids[:1]
        self._rows = own + [Experience(end, SampledTokens(end, True, [0.0]), [0.0])] * (len(inputs) - len(own))
        batch: dict[str, Any] = super()._generate_and_score_completions(inputs)
        width = batch["completion_ids"].size(1)
        padded = [row.advantages + [0.0] * (width - len(row.advantages)) for row in self._rows]
        batch["advantages"] = torch.tensor(padded, device=batch["completion_ids"].device)
        batch["completion_mask"][len(own) :] = 0
        # TRL shuffles the rows next, and the order of sums must survive resuming.
        torch.manual_seed(self.args.seed + self.state.global_step)
        return batch

    def _compute_loss(self, model: Any, inputs: dict[str, Any]) -> torch.Tensor:
        # TRL trims each micro-batch's padding off every tensor but this one.
        trimmed = {**inputs, "advantages": inputs["advantages"][:, : inputs["completion_ids"].size(1)]}
        loss: torch.Tensor = super()._compute_loss(model, trimmed) * self._loss_scale
        return loss

    def decode_with_vllm(self, draws: Sequence[TokenRequest]) -> list[SampledTokens]:
        """Samples with TRL's vLLM, which has one temperature and one stream of random numbers for all its requests."""
        own = self._world.share(draws)
        prompts = [draw.prompt for draw in own]
        # Processes that share an engine must all ask for as many.
        prompts += [draws[0].prompt] * (-(-len(draws) // self._world.size) - len(own))
        self.vllm_generation.temperature = draws[0].temperature  # every request to the engine comes through here
        tokens, log_probs, _ = self._generate_single_turn(prompts, None, {}, 1)
        return [cut_to_length(list(tokens[i]), draw, self.eos_token_ids, log_probs[i]) for i, draw in enumerate(own)]
