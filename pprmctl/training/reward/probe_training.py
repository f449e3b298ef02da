"""`train-rm --probe` from start to finish: run the frozen model over the data once, fit the head, save."""

import logging
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save, save_file
from transformers import AutoModelForCausalLM

from pprmctl.errors import PprmctlError, UsageError
from pprmctl.files.atomic import whole_file
from pprmctl.models.devices import choose_dtype, memory_advice
from pprmctl.models.families.manifest import ProbeLayout
from pprmctl.models.loading import context_length, load_config, load_tokenizer, load_weights, refuse_missing
from pprmctl.models.memory.inference import number_width
from pprmctl.models.packing.network import node_places
from pprmctl.models.packing.packs import Pack
from pprmctl.models.probe import head
from pprmctl.models.probe.head import StepFeatures
from pprmctl.models.probe.network import ProbeEncoder, ProbeNetwork
from pprmctl.models.settings import ModelSettings, PackingSettings
from pprmctl.pipeline.grouping import by_problem
from pprmctl.pipeline.runner import Progress
from pprmctl.records.fields import Row
from pprmctl.settings import by_flag, with_values
from pprmctl.training.memory import settle_memory
from pprmctl.training.metrics import open_metrics
from pprmctl.training.reward.dataset import Dataset
from pprmctl.training.reward.examples import ExampleMaker, ProblemExamples
from pprmctl.training.reward.memory import RewardJob
from pprmctl.training.reward.model_folder import input_format, write_manifest
from pprmctl.training.reward.probe_fitting import FittedProbe, ProbeExamples, fit_probe
from pprmctl.training.reward.settings import ObjectiveSettings, OptimiserSettings, ProbeSettings
from pprmctl.training.reward.validation import measure
from pprmctl.training.run_folder import WORK, folder_in_first, partial_path
from pprmctl.training.settings import RunSettings
from pprmctl.training.world import World

_log = logging.getLogger(__name__)
# The features of this many problems go into one file, which is the most that a kill loses.
_PROBLEMS_PER_FILE = 64


def _features_of(network: ProbeNetwork, problems: list[ProblemExamples]) -> StepFeatures:
    """The features of each problem's rated nodes, in order."""
    packs: list[Pack[tuple[int, int]]] = []
    for index, problem in enumerate(problems):
        packs += network.pack(problem.tree, [((index, node), [node]) for node in problem.rated_nodes])
    row_of: dict[tuple[int, int], int] = {}
    parts, offset = [], 0
    for together in network.passes(packs):
        parts.append(network.features([row for pack in together for row in pack.rows]))
        for pack, place in zip(together, node_places(together), strict=True):
            row_of |= {item: offset + place[item[1]] for item in pack.items}
        offset += len(parts[-1].steps)
    return StepFeatures.joined(parts).picked([row_of[item] for item in sorted(row_of)])


def _numbered(dataset: Dataset) -> Iterator[tuple[int, ProblemExamples, dict[int, int]]]:
    """Each problem with its number, and the row of each of its rated nodes among all the features."""
    rows = 0
    for number, problem in zip(dataset.problem_numbers(), dataset.training(), strict=True):
        row_of = {node: row for row, node in enumerate(problem.rated_nodes, rows)}
        yield number, problem, row_of
        rows += len(row_of)


def _examples(dataset: Dataset) -> ProbeExamples:
    listed = (
        ([row_of[node] for node in example.nodes], example.target, number)
        for number, problem, row_of in _numbered(dataset)
        for example in problem.examples
    )
    rows, targets, numbers = zip(*listed, strict=True)
    return ProbeExamples(torch.tensor(rows), torch.tensor(targets, dtype=torch.float64), torch.tensor(numbers))


def _held_out(dataset: Dataset, fitted: FittedProbe) -> Iterator[tuple[ProblemExamples, dict[int, float]]]:
    for number, problem, row_of in _numbered(dataset):
        if number in fitted.held_out:
            yield problem, dict(zip(row_of, fitted.held_out[number][list(row_of.values())].tolist(), strict=True))


@dataclass(frozen=True)
class ProbeTraining:
    """One run of `train-rm --probe`. Every process calls `run` and reads its share; the first fits the head."""

    model: ModelSettings
    objective: ObjectiveSettings
    probe: ProbeSettings
    packing: PackingSettings
    output: RunSettings
    maker: ExampleMaker
    # The flags, as the run stores them.
    stored: dict[str, Any]
    seed: int

    def check(self) -> None:
        """Refuses a layer that the model does not have."""
        self._layer(load_config(self.model))

    def _layer(self, config: Any) -> int:
        depth: int = config.get_text_config().num_hidden_layers
        layer = self.probe.probe_layer or math.ceil(0.75 * depth)
        if layer > depth:
            raise UsageError(f"`probe_layer={layer}` is too deep, since {self.model.model} has {depth} layers")
        return layer

    def memory_job(self, longest: int | None) -> RewardJob:
        """Describes the run to the memory plan, for states of at most `longest` tokens."""
        job = RewardJob.of(self.model, OptimiserSettings(), self.packing, longest, 1)
        return replace(job, probe=True, width=number_width(self.model))

    def _feature_files(self, dataset: Dataset) -> list[Path]:
        files = math.ceil(dataset.training_problems / _PROBLEMS_PER_FILE)
        return [partial_path(self.output) / WORK / f"features-{index}.safetensors" for index in range(files)]

    def _store_features(self, network: ProbeNetwork, dataset: Dataset, world: World, progress: Progress) -> None:
        files = self._feature_files(dataset)
        missing = world.from_first(lambda: [index for index, path in enumerate(files) if not path.exists()])
        done = min((len(files) - len(missing)) * _PROBLEMS_PER_FILE, dataset.training_problems)
        if done:
            _log.info("resuming with the features of %d problems", done)
        progress.start(dataset.training_problems, "problems", done)
        for index in missing[world.rank :: world.size]:
            problems = list(dataset.training(index * _PROBLEMS_PER_FILE, (index + 1) * _PROBLEMS_PER_FILE))
            features = _features_of(network, problems)
            if not (features.steps.isfinite().all() and features.symbols.isfinite().all()):
                raise PprmctlError(f"{self.model.model} gives numbers that are not finite; try `dtype='float32'`")
            with whole_file(files[index]) as file:
                file.write(save(vars(features)))
            progress.advance(min(len(problems) * world.size, dataset.training_problems - done))
            done = min(done + len(problems) * world.size, dataset.training_problems)
        world.wait_for_all()

    def run(self, rows: Iterable[Row], world: World, progress: Progress) -> None:
        """Trains on rows that have passed `maker.check`, and writes the model."""
        model, config, tokenizer = self.model, load_config(self.model), load_tokenizer(self.model)
        layout, layer = input_format(model, tokenizer, self.objective), self._layer(config)
        encoder = ProbeEncoder(tokenizer, layout, context_length(config, model))
        with (
            folder_in_first(self.output, world) as folder,
            memory_advice("lower `batch_tokens=` or `max_length=`"),
        ):
            dataset = world.from_first(lambda: Dataset(by_problem(rows), self.maker, encoder, 0, self.seed))
            settings = {**self.stored, "data": dataset.digest}
            if folder:
                folder.resumes(settings)
            packing = with_values(self.packing, settle_memory(lambda: self.memory_job(dataset.longest), model, world))
            dtype = choose_dtype(model.dtype, world.device)
            frozen, missing = load_weights(AutoModelForCausalLM, model, [world.device], dtype)
            refuse_missing(model.model, missing)
            self._store_features(ProbeNetwork(frozen, tokenizer, layer, packing), dataset, world, progress)
            if folder is None:
                return
            files = self._feature_files(dataset)
            fitted = fit_probe(
                lambda: (StepFeatures(**load_file(path)) for path in files),
                _examples(dataset),
                self.objective,
                world.device if world.device.type == "cuda" else torch.device("cpu"),  # MPS has no float64
            )
            validation = measure(_held_out(dataset, fitted), self.objective) if fitted.held_out else None
            with open_metrics(folder.path, self.output.report_to, 0, settings) as log:
                log(1, {"loss": fitted.loss, "penalty": fitted.penalty, **(validation.metrics if validation else {})})
            save_file(fitted.head.state_dict(), folder.path / head.FILE_NAME)
            frozen.save_pretrained(folder.path)
            tokenizer.save_pretrained(folder.path)
            sizes = dataset.sizes() | {"validation_problems": len(fitted.held_out)}
            settings |= by_flag(packing, only_result=False)
            write_manifest(folder.path, model, layout, settings, sizes, validation, ProbeLayout(layer))
            folder.complete()
