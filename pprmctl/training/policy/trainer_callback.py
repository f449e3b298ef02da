"""One run of a trainer, online or on pairs: loading, logging, evaluating, checkpoints, and the plain model."""

import contextlib
import copy
import logging
import math
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from transformers import PrinterCallback, Trainer, TrainerCallback

from pprmctl.errors import PprmctlError, first_line
from pprmctl.models.settings import ModelSettings
from pprmctl.training.policy.arguments import asks_for_fsdp, launcher_shards_with
from pprmctl.training.policy.checkpoints import Checkpoints
from pprmctl.training.policy.decoding import Decode
from pprmctl.training.policy.run import Run
from pprmctl.training.policy.trends import Metrics, summarise
from pprmctl.training.policy.weights import CPU, export, load_policy, working_dtype

_log = logging.getLogger(__name__)
_SECONDS_BETWEEN_CHECKPOINTS = 15 * 60
# The trainers' metrics that are worth keeping, and their names in metrics.jsonl.
_KEPT = {
    "loss": "loss",
    "grad_norm": "gradient_norm",
    "learning_rate": "learning_rate",
    "kl": "kl",
    "entropy": "entropy",
}


class TrainingCallback(TrainerCallback):
    """`updates` updates from the model `start`, after `before` in earlier rounds."""

    def __init__(self, run: Run, start: ModelSettings, updates: int, before: int = 0) -> None:
        self._run, self._start, self._updates, self._before = run, start, updates, before
        self.dtype = working_dtype(start, run.world.device)
        self._checkpoints = Checkpoints(run.folder, before)
        self._saved_at, self._saving = time.monotonic(), False

    def load(self) -> Any:
        """Trained weights are float32: at a rate of 1e-6, most updates would vanish in bfloat16's rounding."""
        run = self._run
        device = CPU if asks_for_fsdp(run) or launcher_shards_with("FSDP") else run.world.device
        model = load_policy(self._start, device, self.dtype if run.recipe.update.lora else torch.float32)
        self._generation_config = copy.deepcopy(model.generation_config)
        torch.manual_seed(run.recipe.update.seed)
        return model

    def _evaluate(self) -> Metrics:
        run = self._run
        solutions = run.world.gather([rollout.record for rollout in run.roll_out(self._decode, run.held_out)])
        summary = summarise(solutions)
        return {f"held_out_{name}": summary[name] for name in ("accuracy", "steps", "tokens") if name in summary}

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if self._run.held_out and self._before + state.global_step == 0:
            self._run.journal.record(0, self._evaluate())

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        step, every = state.global_step, self._run.recipe.run.save_every
        overdue = self._run.world.from_first(lambda: time.monotonic() - self._saved_at > _SECONDS_BETWEEN_CHECKPOINTS)
        control.should_save = step < self._updates and (step % every == 0 if every else overdue)

    def on_log(self, args: Any, state: Any, control: Any, logs: Any = None, **_: Any) -> None:
        if "loss" not in logs:  # the summary at the end
            return
        run, step = self._run, state.global_step
        metrics = self._report() | {name: float(logs[key]) for key, name in _KEPT.items() if logs.get(key) is not None}
        if not math.isfinite(metrics["loss"] + metrics.get("gradient_norm", 0)):
            raise PprmctlError(
                f"the loss or its gradient is NaN or infinite at update {self._before + step}, "
                "so no model was written; lower --learning-rate"
            )
        every = run.recipe.run.eval_every or max(self._updates // 5, 20)
        if run.held_out and (step % every == 0 or step == self._updates):
            metrics |= self._evaluate()
        run.journal.record(self._before + step, metrics)
        run.journal.advance(metrics)
        self._saving = control.should_save

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._run.world.wait_for_all()
        self._run.world.from_first(lambda: self._checkpoints.confirm(state.global_step, sharded=self._sharded))
        self._saved_at, self._saving = time.monotonic(), False

    @contextlib.contextmanager
    def _blaming_the_disk(self) -> Iterator[None]:
        """Each library has its own way to fail on a full disk."""
        try:
            yield
        except (OSError, RuntimeError, SafetensorError) as error:
            if not self._saving or isinstance(error, torch.OutOfMemoryError):
                raise
            if self._run.world.is_first:
                self._checkpoints.keep_only(self._checkpoints.latest(sharded=self._sharded))
            raise PprmctlError(
                f"cannot write the model in {self._run.folder} ({first_line(error)}); is the disk full? "
                "Make room, and run the same command to resume"
            ) from error

    def fit(self, trainer: Trainer, decode: Decode, report: Callable[[], Metrics], target: Path) -> None:
        """`report` gives the metrics of the update that has just been made. The model is written to `target`."""
        run, checkpoints = self._run, self._checkpoints
        self._decode, self._report, self._sharded = decode, report, bool(trainer.is_fsdp_enabled)
        done = run.world.from_first(lambda: checkpoints.latest(sharded=self._sharded))
        run.world.from_first(lambda: checkpoints.keep_only(done))
        if done:
            _log.info("resuming after update %d of %d", done, self._updates)
        run.journal.begin(self._before + done)
        run.journal.count(self._updates, "updates", done)
        trainer.remove_callback(PrinterCallback)
        trainer.add_callback(self)
        saved = checkpoints.path / "trained"
        with self._blaming_the_disk():
            trainer.train(resume_from_checkpoint=str(checkpoints.of(done)) if done else None)
            self._saving = True
            if self._sharded:  # accelerate's default saves shards, which transformers cannot load
                trainer.accelerator.state.fsdp_plugin.set_state_dict_type("FULL_STATE_DICT")
            trainer.save_model(str(saved))
            trainer.accelerator.free_memory()
            run.world.wait_for_all()
            run.world.from_first(lambda: export(self._start, saved, target, self.dtype, self._generation_config))
