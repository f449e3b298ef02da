"""The optimisation loop of `train-rm`."""

import logging
import math
import time
from typing import Any

import torch

from pprmctl.errors import PprmctlError
from pprmctl.models.packing import forward_passes, pack_tree
from pprmctl.records.stage import Progress
from pprmctl.training.dataset import Batch, Dataset
from pprmctl.training.metrics import Log
from pprmctl.training.run_folder import RunFolder
from pprmctl.training.settings import ObjectiveSettings, OptimiserSettings, RunSettings
from pprmctl.training.trainable import TrainableModel
from pprmctl.training.validation import Validation, example_losses, validate

_log = logging.getLogger(__name__)
_SECONDS_BETWEEN_CHECKPOINTS = 15 * 60


def rate_factor(step: int, total: int, warmup: float) -> float:
    """For the update after `step` finished ones: a linear rise, then half a cosine. No update gets a rate of 0."""
    rising = math.ceil(warmup * total)
    if step < rising:
        return (step + 1) / rising
    return (1 + math.cos(math.pi * (step - rising) / (total - rising))) / 2


def accumulate_gradients(trainable: TrainableModel, batch: Batch, objective: ObjectiveSettings) -> tuple[float, int]:
    """Adds the gradient of the batch's mean loss, however many passes it takes. Returns that loss, and the tokens."""
    network, size = trainable.network, sum(len(examples) for _, examples in batch)
    packs = [
        pack
        for tree, examples in batch
        for pack in pack_tree(tree, [(example, example.nodes) for example in examples], network.pack_tokens)
    ]
    losses = []
    for together in forward_passes(packs, network.batch_tokens):
        with trainable.autocast():
            rewards, places = network(together)
        located = [(example, place) for pack, place in zip(together, places, strict=True) for example in pack.items]
        index = torch.tensor(
            [[place[node] for node in example.nodes] for example, place in located], device=rewards.device
        )
        loss = example_losses(rewards[index], [example for example, _ in located], objective).sum() / size
        loss.backward()
        losses.append(loss.detach())
    return torch.stack(losses).sum().item(), sum(len(row.ids) for pack in packs for row in pack.rows)


class TrainingLoop:
    def __init__(
        self, trainable: TrainableModel, dataset: Dataset, objective: ObjectiveSettings, settings: OptimiserSettings
    ) -> None:
        self._trainable, self._dataset, self._objective, self._settings = trainable, dataset, objective, settings
        self._weights = list(trainable.parameters.values())
        groups: list[dict[str, Any]] = [
            {"params": [value for value in self._weights if value.ndim > 1], "weight_decay": settings.weight_decay},
            {"params": [value for value in self._weights if value.ndim <= 1], "weight_decay": 0.0},
        ]
        self._optimiser = torch.optim.AdamW(groups, fused=True)
        self.total = settings.max_steps or settings.epochs * math.ceil(dataset.training_examples / settings.batch_size)
        self.step = 0

    def _state(self) -> dict[str, Any]:
        weights = {name: value.detach() for name, value in self._trainable.parameters.items()}
        return {"step": self.step, "weights": weights, "optimiser": self._optimiser.state_dict()}

    def restore(self, state: dict[str, Any]) -> None:
        for name, value in self._trainable.parameters.items():
            value.data.copy_(state["weights"][name])
        self._optimiser.load_state_dict(state["optimiser"])
        self.step = state["step"]
        _log.info("resuming after update %d of %d", self.step, self.total)

    def _update(self, batch: Batch) -> dict[str, float]:
        torch.manual_seed(self._settings.seed + self.step)  # any dropout that is left must survive resuming
        rate = self._settings.peak_rate * rate_factor(self.step, self.total, self._settings.warmup)
        loss, tokens = accumulate_gradients(self._trainable, batch, self._objective)
        norm = torch.nn.utils.clip_grad_norm_(self._weights, self._settings.max_grad_norm).item()
        if not (math.isfinite(loss) and math.isfinite(norm)):
            raise PprmctlError(
                f"the loss or its gradient is NaN or infinite at update {self.step + 1}, so no model was written; "
                "lower --learning-rate"
            )
        for group in self._optimiser.param_groups:
            group["lr"] = rate
        self._optimiser.step()
        self._optimiser.zero_grad()
        self.step += 1
        return {"loss": loss, "gradient_norm": norm, "learning_rate": rate, "tokens": tokens}

    def validate(self) -> Validation | None:
        if not self._dataset.validation_problems:
            return None
        with self._trainable.autocast():
            return validate(self._trainable.network, self._dataset.validation(), self._objective)

    def run(self, run: RunSettings, folder: RunFolder, log: Log, progress: Progress) -> None:
        eval_every = run.eval_every or max(self.total // 5, 20)
        saved_at = time.monotonic()
        progress.start(self.total, "updates", self.step)
        for batch in self._dataset.batches(self._settings.batch_size, self.step, self.total):
            metrics = self._update(batch)
            if self.step % eval_every == 0 and self.step < self.total and (validation := self.validate()):
                metrics |= validation.metrics
            log(self.step, metrics)
            progress.advance(note=f"loss {metrics['loss']:.3f}")
            overdue = time.monotonic() - saved_at > _SECONDS_BETWEEN_CHECKPOINTS
            if self.step % run.save_every == 0 if run.save_every else overdue:
                folder.save_checkpoint(self._state())
                saved_at = time.monotonic()
        self._optimiser.state.clear()
