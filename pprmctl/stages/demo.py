from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pprmctl.files.reading import Source
from pprmctl.pipeline.runner import Run
from pprmctl.settings import option
from pprmctl.stages.stage import Stage


@dataclass(kw_only=True)
class DemoStage(Stage):
    """Run the whole pipeline on a small model: label steps, train a reward model, test it and write a report.

    Its files go to a new folder in the current one.

    Example: pprmctl demo

    >>> folder = pprmctl.demo(model=MODEL, problems="easy", limit=3)  # transcript.txt has what it printed
    >>> (folder / "prm" / "pprmctl.json").exists()
    True
    """

    main_flags = ("--model", "--seed")
    returns = "Path"

    model: str | None = option(
        "Default: Qwen2.5-Math-1.5B-Instruct on a GPU, else SmolLM2-135M-Instruct.",
        "-m",
        "--model",
        default=None,
        metavar="MODEL",
    )
    problems: Literal["easy", "hard"] | None = option(
        "The model must solve them only some of the time. Default: hard on a GPU, else easy.", default=None
    )
    limit: int | None = option("Use only the first N problems of each file.", default=None, at_least=1)
    seed: int = option("Fixes all sampling and training.", default=0)

    def execute(self, run: Run, sources: Sequence[Source]) -> Path:
        from pprmctl.stages.demo_run import Demo, new_folder

        folder = new_folder()
        transcript = None if run.outputs.stdout else run.enter_context((folder / "transcript.txt").open("ab"))
        Demo(folder, transcript or run.outputs.stdout, transcript, self.model, self.problems, self.limit).run(self.seed)  # type: ignore[arg-type]
        return folder
