"""`train-rm` from start to finish: read, train, calibrate, save."""

import contextlib
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Self

import torch

from pprmctl.models.devices import memory_advice
from pprmctl.models.loading import context_length, load_config, load_tokenizer
from pprmctl.models.packing.encoding import StepEncoder
from pprmctl.models.settings import ModelSettings, PackingSettings
from pprmctl.pipeline.grouping import by_problem
from pprmctl.pipeline.runner import Progress
from pprmctl.records.fields import Row
from pprmctl.settings import by_flag, with_values
from pprmctl.training.memory import settle_memory
from pprmctl.training.metrics import Log, open_metrics
from pprmctl.training.reward.dataset import Dataset
from pprmctl.training.reward.examples import ExampleMaker
from pprmctl.training.reward.loop import TrainingLoop
from pprmctl.training.reward.memory import RewardJob
from pprmctl.training.reward.model_folder import input_format, write_manifest
from pprmctl.training.reward.settings import ObjectiveSettings, OptimiserSettings
from pprmctl.training.reward.trainable import TrainableModel, check_trainable
from pprmctl.training.reward.validation import Validation, validate
from pprmctl.training.run_folder import RunFolder, folder_in_first, partial_path
from pprmctl.training.settings import RunSettings
from pprmctl.training.world import World, launcher_shards_with


@dataclass(frozen=True)
class RewardTraining:
    """One run of `train-rm`. Every process calls `run`; the first reads the input and writes the model."""

    model: ModelSettings
    objective: ObjectiveSettings
    optimiser: OptimiserSettings
    packing: PackingSettings
    output: RunSettings
    maker: ExampleMaker
    # The flags, as the run stores them.
    stored: dict[str, Any]

    def check(self) -> None:
        """Refuses a model that cannot be trained."""
        check_trainable(load_config(self.model), self.model)

    def memory_job(self, longest: int | None) -> RewardJob:
        """Describes the run to the memory plan, for states of at most `longest` tokens."""
        return RewardJob.of(self.model, self.optimiser, self.packing, longest, 2 if self.objective.pairwise else 1)

    def _planned(self, longest: int, world: World) -> Self:
        """This run with the settings that the user left open chosen to fit the GPUs."""
        planned = self
        if self.optimiser.fsdp is None and launcher_shards_with("FSDP"):
            planned = replace(self, optimiser=replace(self.optimiser, fsdp=True))
        chosen = settle_memory(lambda: planned.memory_job(longest), self.model, world)
        return replace(
            self, optimiser=with_values(planned.optimiser, chosen), packing=with_values(self.packing, chosen)
        )

    def _train(
        self, dataset: Dataset, folder: RunFolder | None, settings: dict[str, Any], world: World, progress: Progress
    ) -> tuple[int, Validation | None]:
        """Trains, and writes the weights in `folder`. Returns the number of updates, and the last validation."""
        checkpoint = folder.begin(settings) if folder else None
        if world.from_first(lambda: checkpoint is not None) and not folder:
            checkpoint = torch.load(partial_path(self.output) / "checkpoint.pt", "cpu", weights_only=True, mmap=True)
        torch.manual_seed(self.optimiser.seed)
        trainable = TrainableModel(self.model, self.optimiser, self.packing, world)
        loop = TrainingLoop(trainable, dataset, self.objective, self.optimiser, world)
        if checkpoint:
            loop.restore(checkpoint)
            del checkpoint
        with contextlib.ExitStack() as opened:
            log: Log = lambda *_: None  # noqa: E731
            if folder:
                log = opened.enter_context(open_metrics(folder.path, self.output.report_to, loop.step, settings))
            loop.run(self.output, folder.save_checkpoint if folder else lambda _: None, log, progress)
            validation, weights = validate(trainable, dataset, self.objective, world), trainable.final_weights()
            if folder:
                trainable.export(weights, folder.path)
            if validation:
                log(loop.total, validation.metrics)
        return loop.total, validation

    def run(self, rows: Iterable[Row], world: World, progress: Progress) -> None:
        """Trains on rows that have passed `maker.check`, and writes the model."""
        model, objective, optimiser = self.model, self.objective, self.optimiser
        config, tokenizer = load_config(model), load_tokenizer(model)
        layout = input_format(model, tokenizer, objective)
        encoder = StepEncoder(tokenizer, layout, context_length(config, model))
        with (
            folder_in_first(self.output, world) as folder,
            memory_advice(
                "lower `batch_tokens=` or `max_length=`, or add `gradient_checkpointing=True` or `lora=True`"
            ),
        ):
            dataset = world.from_first(
                lambda: Dataset(by_problem(rows), self.maker, encoder, objective.validation, optimiser.seed)
            )
            settings = {**self.stored, "data": dataset.digest}
            planned = self._planned(dataset.longest, world)
            updates, validation = planned._train(dataset, folder, settings, world, progress)
            if folder is None:
                return
            tokenizer.save_pretrained(folder.path)
            settings |= by_flag(planned.packing, only_result=False)
            write_manifest(folder.path, model, layout, settings, dataset.sizes() | {"updates": updates}, validation)
            folder.complete()
