import contextlib
import json
import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import IO, Any, Literal

from rich.text import Text

from pprmctl.errors import PprmctlError
from pprmctl.evaluation.best_of_n import whole_rows
from pprmctl.files.json_text import encode
from pprmctl.files.reading import Source
from pprmctl.pipeline.runner import Run
from pprmctl.reports.tables import Cell, Report, for_terminal, rate
from pprmctl.reports.terminal import console_on, printable
from pprmctl.settings import option
from pprmctl.stages.calls import StrPath, run_stage
from pprmctl.stages.stage import Stage
from pprmctl.tasks.solutions import read_records

_FILES = Path(__file__).parents[1] / "demo_files"
_CPU_MODEL, _GPU_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct", "Qwen/Qwen2.5-Math-1.5B-Instruct"
# A small model needs to be shown the form of a short solution; one trained on maths knows its own.
_SAMPLING = {
    "easy": "--examples examples.jsonl --system '' --temperature 1 --max-tokens 48",
    "hard": "--max-tokens 1536",
}
_TRAINING = {"easy": "--probe --system ''", "hard": "--probe"}
_TASKS = {"easy": "The task is easy: two steps of arithmetic on small numbers", "hard": "The task is narrow"}
_SUBJECTS = {"easy": "easy arithmetic", "hard": "a narrow task"}
_CAVEAT = (
    "{}, and the test problems are of the same kinds as the training ones. "
    "So the run shows that a reward model learns from these labels, and proves no accuracy on harder problems."
)


def demo(*, model: StrPath | None = None, seed: int | None = None, **settings: Any) -> Path:
    """Run the whole pipeline on a small model: label steps, train a reward model, test it and write a report.

    Its files go to a new folder in the current one.

    Example: pprmctl demo

    `settings` takes the other flags of `pprmctl demo --help` as keywords.

    >>> folder = pprmctl.demo(model=MODEL, problems="easy", limit=3)  # transcript.txt has what it printed
    >>> (folder / "prm" / "pprmctl.json").exists()
    True
    """
    return run_stage(DemoStage, None, model=model, seed=seed, **settings)


@dataclass(kw_only=True)
class DemoStage(Stage[Path]):
    """Runs the demo in a new folder."""

    name = "demo"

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
        folder = _new_folder()
        stdout = run.outputs.stdout or run.enter_context((folder / "transcript.txt").open("ab"))
        messages = None if run.outputs.stdout else stdout
        _Demo(folder, stdout, messages, self.model, self.problems, self.limit).run(self.seed)
        return folder


def _selection_report(alone: dict[str, Any], with_checks: dict[str, Any]) -> Report:
    """Sets the ways of picking one solution side by side, from two results of `eval bon`."""
    model, both = whole_rows(alone)[-1], whole_rows(with_checks)[-1]
    rows: list[list[Cell]] = [
        ["one at random (pass@1)", rate(model, "pass_at_1")],
        ["majority vote", rate(model, "majority")],
        ["the reward model alone", rate(model, "best")],
        ["the reward model with the checks", rate(both, "best")],
        ["any right one (pass@n)", rate(model, "pass_at_n")],
    ]
    title = f"Best of n = {model['n']} on {alone['problems']} new problems, in % with 95% intervals"
    return Report(title, ["picked by", "right"], rows)


def _new_folder() -> Path:
    """Makes the first folder of the form pprmctl-demo-N that does not exist yet."""
    for number in count(1):
        folder = Path("pprmctl-demo" if number == 1 else f"pprmctl-demo-{number}")
        with contextlib.suppress(FileExistsError):
            folder.mkdir()
            break
    return folder


class _Demo:
    """Runs the demo's commands in `folder`. Their messages go to `messages`, or else to our standard error."""

    def __init__(
        self,
        folder: Path,
        stdout: IO[bytes],
        messages: IO[bytes] | None,
        model: str | None,
        level: str | None,
        limit: int | None,
    ) -> None:
        from pprmctl.models.devices.gpus import visible_gpus

        on_gpu = bool(visible_gpus())
        model = model or (_GPU_MODEL if on_gpu else _CPU_MODEL)
        self._model = shlex.quote(str(Path(model).resolve()) if Path(model).is_dir() else model)
        self._level = level or ("hard" if on_gpu else "easy")
        self._limit = f" --limit {limit}" if limit else ""
        self._stdout, self._messages, self._console, self._folder = stdout, messages, console_on(stdout), folder

    def _say(self, text: str, style: str = "") -> None:
        self._console.print(Text(printable(text), style), soft_wrap=True)
        self._stdout.flush()

    def _command(self, command: str, *, shown: bool = False) -> None:
        self._say(f"$ pprmctl {command}", "bold cyan")
        arguments = [sys.executable, "-m", "pprmctl", *shlex.split(command)]
        output = self._stdout if shown else subprocess.DEVNULL  # the tables are kept for the end
        status = subprocess.call(
            arguments, cwd=self._folder, stdin=subprocess.DEVNULL, stdout=output, stderr=self._messages
        )
        if status:
            raise PprmctlError(f"that command ended with status {status}; the files so far are in {self._folder}/")

    def _pick_located_error(self) -> None:
        """The wrong solution with the surest label, and if possible with a sound step before its error."""
        wrong = [record for record in read_records(self._folder / "labelled.jsonl") if record["correct"] is False]
        stopped = [record for record in wrong if record["finish"] == "stop" and record["steps"]]
        best = max(stopped or wrong, key=lambda r: (bool(r["first_error"]), r["first_error_probability"] or 0))
        (self._folder / "one.jsonl").write_bytes(encode([best]))

    def _result(self, name: str) -> dict[str, Any]:
        return dict(json.loads((self._folder / name).read_bytes()))

    def run(self, seed: int) -> None:
        """Runs the pipeline, and prints each command and the results."""
        level, limit = self._level, self._limit
        model = self._model + (f" --seed {seed}" if seed else "")
        for name in ("train", "test"):
            shutil.copyfile(_FILES / f"{level}-{name}.jsonl", self._folder / f"{name}.jsonl")
        for name in ("examples.jsonl", "planted-errors.jsonl", "unchecked.jsonl"):
            shutil.copyfile(_FILES / name, self._folder / name)
        self._say(f"Working in {self._folder}/. The first run downloads the model.")

        self._say("\nFind wrong steps by rollouts and by checking the arithmetic, and train a reward model.", "bold")
        self._command(f"rollout -m {model} {_SAMPLING[level]}{limit} train.jsonl -o tree.jsonl")
        self._command("verify tree.jsonl -o evidence.jsonl")
        self._command("label evidence.jsonl -o labelled.jsonl")
        self._command(f"train-rm -m {model} {_TRAINING[level]} labelled.jsonl -o prm/")

        self._say("\nTest it on new problems: pick the best of 8 solutions.", "bold")
        self._command(f"sample -m {model} {_SAMPLING[level]} -n 8{limit} test.jsonl -o samples.jsonl")
        self._command("score -m prm/ samples.jsonl -o scored.jsonl")
        self._command("eval bon scored.jsonl -o best-of-n.json")
        self._command("verify scored.jsonl -o verified.jsonl")
        self._command("combine verified.jsonl -o combined.jsonl")
        self._command("eval bon combined.jsonl -o best-of-n-with-checks.json")

        self._say("\nCheck steps by execution, and keep those that are sound with 80% confidence.", "bold")
        self._command("build-graph planted-errors.jsonl -o checked.jsonl")
        self._command("calibrate checked.jsonl --alpha 0.2 -o calibration.json")
        self._command("build-graph unchecked.jsonl -o graphs.jsonl")
        self._command("filter graphs.jsonl --calibration calibration.json -o filtered.jsonl")
        self._command("show filtered.jsonl", shown=True)

        self._say("A wrong solution from labelled.jsonl, with the chance that it is sound up to each step.", "bold")
        self._pick_located_error()
        self._command("show one.jsonl", shown=True)
        selection = _selection_report(self._result("best-of-n.json"), self._result("best-of-n-with-checks.json"))
        self._console.print(for_terminal(selection), "")
        self._say(_CAVEAT.format(_TASKS[level]), "bold")
        self._say("\nPut the results on one page.", "bold")
        files = "combined.jsonl prm/ filtered.jsonl labelled.jsonl"
        title = f"pprmctl demo: a small reward model on {_SUBJECTS[level]}"
        self._command(f"report {files} --title '{title}' -o report.html")
        self._say(f"Open {self._folder}/report.html in a browser.")
