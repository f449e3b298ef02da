import contextlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pprmctl.errors import UsageError
from pprmctl.evaluation.harness import Harness, HarnessSettings
from pprmctl.files.reading import Source
from pprmctl.models.settings import LoadingSettings, ModelSettings
from pprmctl.pipeline.runner import Run
from pprmctl.reports.evaluation_tables import harness_reports
from pprmctl.settings import option
from pprmctl.stages.options import plot_option
from pprmctl.stages.results import Result, ResultSettings, check_plot_name, distinct, publish
from pprmctl.stages.stage import Stage


@dataclass(kw_only=True)
class EvalHarnessStage(Stage):
    """Run lm-evaluation-harness on a policy; by default on the six tasks of the first Open LLM Leaderboard.

    A policy that was trained with --lora can be named by its folder, or by the adapter/ inside it. It needs the harness
    extra, and runs on transformers.

    Example: pprmctl eval harness -m meta-llama/Meta-Llama-3-8B-Instruct -m policy/

    >>> result = pprmctl.eval_harness(model=MODEL, tasks="sums", include_path="tasks/")
    >>> result["tasks"]["sums"]["metric"]
    'acc'
    """

    main_flags = ("--model", "--tasks", "--shots", "--output")

    harness: HarnessSettings
    loading: LoadingSettings
    shown: ResultSettings
    model: tuple[Any, ...] = option(
        "A hub id, a folder, or a LoRA adapter's folder. May repeat.", "-m", "--model", metavar="MODEL"
    )
    base_model: str | None = option(
        "For a LoRA adapter: its base. Default: the one that it names.", default=None, metavar="MODEL"
    )
    plot: Path | None = plot_option()

    def _parts(self, name: str) -> tuple[ModelSettings, Path | None]:
        """The model that holds the weights, and the folder of any adapter on top of it."""
        from pprmctl.models.loading import find_file, load_config

        settings = self.loading.of(name)
        if (adapter := find_file(settings, "adapter_config.json")) is not None:
            if not (base := self.base_model or json.loads(adapter.read_bytes()).get("base_model_name_or_path")):
                raise UsageError(f"{name} is an adapter that names no base; name it with `base_model=`")
            find_file(settings, "adapter_model.safetensors")  # for one on the hub, this fetches it
            settings = ModelSettings(**{**vars(self.loading), "model": base, "revision": None})
        load_config(settings)
        return settings, adapter and adapter.parent

    @contextlib.contextmanager
    def _loaded(self, settings: ModelSettings, adapter: Path | None) -> Iterator[Any]:
        from peft import PeftModel
        from transformers import AutoModelForCausalLM

        from pprmctl.models.devices import choose_dtype, memory_advice, release_memory
        from pprmctl.models.loading import load_config, load_weights, refuse_missing
        from pprmctl.models.memory.placing import Placer

        claim = Placer([load_config(settings)], settings, {}, samples=True).claim(lambda: None)
        with contextlib.closing(claim), memory_advice("lower `batch_size=` or `max_length=`"):
            devices = claim.groups[0]
            dtype = choose_dtype(settings.dtype, devices[0])
            network, missing = load_weights(AutoModelForCausalLM, settings, devices, dtype)
            refuse_missing(settings.model, missing)
            yield PeftModel.from_pretrained(network, adapter).eval() if adapter else network
            del network
            release_memory()

    def execute(self, run: Run, sources: Sequence[Source]) -> Result:
        from pprmctl.models.loading import load_config, load_tokenizer, revision_of

        check_plot_name(self.plot)
        run.outputs.claim(self.shown.output, self.plot)
        if not self.model:
            raise UsageError("name a policy with `model=`")
        planned, harness, runs = [self._parts(str(name)) for name in self.model], Harness(self.harness), []
        for name, (settings, adapter) in zip(distinct(map(str, self.model)), planned, strict=True):
            with self._loaded(settings, adapter) as network:
                figures = harness.evaluate(network, load_tokenizer(settings), settings.max_length)
                del network
            runs.append({"model": name, "revision": revision_of(load_config(settings), settings), **figures})
        result = runs[0] if len(runs) == 1 else {"runs": [{"name": each["model"], **each} for each in runs]}
        if self.plot:
            from pprmctl.reports.plots import plot_harness

            plot_harness(result, self.plot)
        return publish(run, result, harness_reports, self)
