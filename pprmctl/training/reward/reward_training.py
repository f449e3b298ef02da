"""`train-rm` from start to finish: read, train, calibrate, save. Only the training differs for a probe."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, Self

from pprmctl import __version__
from pprmctl.errors import UsageError
from pprmctl.hashing import digest
from pprmctl.keywords import by_flag
from pprmctl.models.devices.claims import memory_advice
from pprmctl.models.reward.manifest import Manifest
from pprmctl.models.reward.own import encoder_of
from pprmctl.models.reward.packing.encoding import TreeEncoder
from pprmctl.models.reward.seen import read_seen_problems
from pprmctl.models.settings import ModelSettings, PackingSettings
from pprmctl.pipeline.grouping import by_problem
from pprmctl.pipeline.runner import Progress
from pprmctl.records.counts import Count, count
from pprmctl.records.fields import Row, is_pair
from pprmctl.settings import with_values
from pprmctl.training.memory import settle_memory
from pprmctl.training.reward.card import write_card
from pprmctl.training.reward.dataset import Dataset
from pprmctl.training.reward.examples import ExampleMaker
from pprmctl.training.reward.held_out import HeldOut, HeldOutTrees
from pprmctl.training.reward.initial_model import InitialModel, initial_model
from pprmctl.training.reward.memory import RewardJob
from pprmctl.training.reward.result import TrainingResult
from pprmctl.training.reward.settings import ObjectiveSettings, OptimiserSettings
from pprmctl.training.run_folder import RunFolder
from pprmctl.training.settings import RunSettings, refuse_if_most_are_too_long
from pprmctl.training.world import World

# The keys of a run's sizes in the manifest, and how the summary names them.
_STORED_SIZES = {
    "training_examples": Count.TRAINING_EXAMPLES,
    "training_problems": Count.TRAINING_PROBLEMS,
    "validation_problems": Count.VALIDATION_PROBLEMS,
    "updates": Count.UPDATES,
}


@dataclass(frozen=True)
class RewardTraining(ABC):
    """One run of `train-rm`. Every process calls `run`; the first reads the input and writes the model."""

    is_probe: ClassVar[bool]
    # What to advise when memory runs out.
    to_save_memory: ClassVar[str]

    model: ModelSettings
    objective: ObjectiveSettings
    optimiser: OptimiserSettings
    packing: PackingSettings
    output: RunSettings
    maker: ExampleMaker
    # Under a launcher, only the first process has them.
    held_out: HeldOut | None
    # The flags, as the run stores them.
    stored: dict[str, Any]
    # Whether the system prompt is the user's, and not the task's.
    system_given: bool

    @abstractmethod
    def check(self) -> None:
        """Refuses a model that cannot be trained in this way."""

    @abstractmethod
    def memory_job(self, longest: int | None) -> RewardJob:
        """Describes the run to the memory plan, for states of at most `longest` tokens."""

    @abstractmethod
    def _train(
        self,
        dataset: Dataset,
        held_out: HeldOutTrees | None,
        initial: InitialModel,
        folder: RunFolder,
        world: World,
        progress: Progress,
    ) -> TrainingResult | None:
        """Trains, and writes the weights in `folder`. Only the first process gets a result."""

    def _share_held_out(self) -> float:
        return self.objective.validation

    def _planned(self, longest: int, world: World) -> Self:
        """This run with the settings that the user left open chosen to fit the GPUs."""
        chosen = settle_memory(lambda: self.memory_job(longest), self.model, world)
        return replace(self, optimiser=with_values(self.optimiser, chosen), packing=with_values(self.packing, chosen))

    def _initial_model(self) -> InitialModel:
        return initial_model(self.model, self.objective, system_given=self.system_given)

    def _read(self, rows: Iterable[Row], encoder: TreeEncoder) -> tuple[Dataset, HeldOutTrees | None]:
        """Unless a loss was named, input that is all pairs gets `bt`, and any other gets `hard`."""
        has_solutions = False

        def noted() -> Iterator[Row]:
            nonlocal has_solutions
            for row in self.held_out.removed_from(rows) if self.held_out else rows:
                has_solutions = has_solutions or not is_pair(row.record)
                yield row

        problems = by_problem(noted())  # this reads them all
        maker = replace(self.maker, loss=self.maker.loss or ("hard" if has_solutions else "bt"))
        if maker.loss != "bt" and self.objective.center != ObjectiveSettings.center:
            raise UsageError("`center=` has no effect without `loss='bt'`, and solutions get `loss='hard'` by default")
        dataset = Dataset(problems, maker, encoder, self._share_held_out(), self.optimiser.seed)
        return dataset, HeldOutTrees(self.held_out, encoder) if self.held_out else None

    def _for_input(self, dataset: Dataset) -> Self:
        """This run with the loss that the input has decided, and with the digests of that input among its flags."""
        objective, undecided = replace(self.objective, loss=dataset.loss), by_flag(self.objective)
        stored = {flag: value for flag, value in self.stored.items() if flag not in undecided} | by_flag(objective)
        digests = {"data": dataset.digest} | ({"held-out data": self.held_out.digest} if self.held_out else {})
        return replace(self, objective=objective, stored=stored | digests)

    def _describe(self, folder: Path, initial: InitialModel, dataset: Dataset, result: TrainingResult) -> None:
        """Writes what a model's folder holds besides its weights and its tokenizer."""
        run = {
            "pprmctl": __version__,
            "base_revision": initial.checkpoint.revision,
            "base_family": initial.family,
            "settings": self.stored | by_flag(self.packing, only_result=False),
            **({"held_out_solutions": len(self.held_out.solutions)} if self.held_out else {}),
            **result.figures(dataset),
        }
        threshold = result.threshold(calibration := result.calibration())
        manifest = Manifest(initial.input_format, calibration, _weights_digest(folder), run, threshold, result.probe)
        manifest.write(folder)
        write_card(folder, manifest)
        trained_on, chosen_on = dataset.problem_digests()
        chosen_on |= self.held_out.problem_digests() if self.held_out else set()
        read_seen_problems(self.model).with_more(trained_on, chosen_on).write(folder)

    def run(self, rows: Iterable[Row], world: World, progress: Progress) -> None:
        """Trains on rows that have passed `maker.check`, and writes the model."""
        initial = self._initial_model()
        encoder = encoder_of(initial.checkpoint, initial.input_format, probe=self.is_probe)
        with RunFolder(self.output, world) as folder, memory_advice(self.to_save_memory):
            dataset, held_out = world.from_first(lambda: self._read(rows, encoder))
            refuse_if_most_are_too_long(dataset.too_long, dataset.examples, initial.checkpoint.max_length, self.model)
            planned = self._planned(max(dataset.longest, held_out.longest if held_out else 0), world)
            planned = planned._for_input(dataset)
            folder.begin(planned.stored)
            if result := planned._train(dataset, held_out, initial, folder, world, progress):
                for key, number in result.sizes.items():
                    count(_STORED_SIZES[key], number)
                initial.checkpoint.tokenizer.save_pretrained(folder.path)
                planned._describe(folder.path, initial, dataset, result)
                folder.complete()


def _weights_digest(folder: Path) -> str:
    digests = []
    for path in sorted(folder.glob("*.safetensors")):
        with path.open("rb") as file:
            digests.append(hashlib.file_digest(file, "sha256").hexdigest())
    return digest(digests)
