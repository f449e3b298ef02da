"""Runs lm-evaluation-harness on a loaded model, by default on the first Open LLM Leaderboard, as CCPO does."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from importlib import metadata
from statistics import NormalDist, fmean
from typing import Any

from pprmctl.errors import PprmctlError, UsageError, first_line, import_extra
from pprmctl.settings import Settings, option

# Each of the leaderboard's tasks, with its number of examples and the figure that it reports.
LEADERBOARD = {
    "arc_challenge": (25, "acc_norm,none"),
    "hellaswag": (10, "acc_norm,none"),
    "truthfulqa_mc2": (0, "acc,none"),
    "mmlu": (5, "acc,none"),
    "winogrande": (5, "acc,none"),
    "gsm8k": (5, "exact_match,strict-match"),
}
_STANDARD_ERRORS = NormalDist().inv_cdf(0.975)
_RESAMPLES = 1000


@dataclass(frozen=True)
class HarnessSettings(Settings):
    """Which of the harness's tasks are run, and how."""

    title = "Tasks"

    tasks: tuple[str, ...] = option(
        f"The harness's tasks, with commas or by repeating this. Default: {', '.join(LEADERBOARD)}.",
        default=(),
        metavar="NAME",
    )
    shots: int | None = option(
        "Solved examples before each question. Default: the leaderboard's for its six tasks, else the task's own.",
        default=None,
        at_least=0,
    )
    include_path: str | None = option("A folder with your own tasks' YAML files.", default=None, metavar="FOLDER")
    limit: int | None = option("Use only the first N questions of each task.", default=None, at_least=1)
    chat_template: bool = option(
        "Put the questions in the model's chat format. The leaderboard did not.", default=False
    )
    batch_size: int | None = option(
        "Sequences in one pass. Default: the most that fit a GPU; 8 on a CPU.", default=None, at_least=1
    )
    seed: int = option("Fixes the choice of examples.", default=1234)


def _import(module: str) -> Any:
    return import_extra(module, "harness", "lm-evaluation-harness")


def _figures(name: str, found: dict[str, Any]) -> dict[str, Any]:
    """One task's or group's headline figure, and all the others that the harness gave."""
    if (row := found["results"].get(name)) is None:
        raise UsageError(f"{name} is a tag with no figure of its own; name its tasks: {', '.join(found['results'])}")
    metrics = {key: float(value) for key, value in row.items() if "," in key and not isinstance(value, str)}
    usual = LEADERBOARD.get(name, (0, ""))[1]
    if (metric := usual if usual in metrics else next((key for key in metrics if "_stderr" not in key), None)) is None:
        raise UsageError(f"the group {name} has no figure of its own; name its tasks: {', '.join(found['n-samples'])}")
    error, value = metrics.get(metric.replace(",", "_stderr,", 1)), metrics[metric]
    is_share = metric.startswith(("acc", "exact_match", "f1", "pass"))
    bounds = None if error is None else [value - _STANDARD_ERRORS * error, value + _STANDARD_ERRORS * error]
    return {
        "metric": metric.removesuffix(",none"),
        "value": value,
        "value_interval": [min(max(bound, 0.0), 1.0) for bound in bounds] if bounds and is_share else bounds,
        "is_share": is_share,
        "shots": max(found["n-shot"].values(), default=0),
        "n": sum(counts["effective"] for counts in found["n-samples"].values()),
        "metrics": metrics,
    }


class Harness:
    """The harness with its tasks found. It refuses an unknown task before any model is loaded."""

    def __init__(self, settings: HarnessSettings) -> None:
        self._settings, index = settings, _import("lm_eval.tasks").TaskManager
        named = [name.strip() for given in settings.tasks for name in given.split(",") if name.strip()]
        self.names: Sequence[str] = list(dict.fromkeys(named or LEADERBOARD))
        # Indexing the harness's own thousands of tasks takes a while, and is of no use for tasks that are all yours.
        self._manager = index(include_path=settings.include_path, include_defaults=False)
        if not set(self.names) <= set(self._manager.all_tasks):
            self._manager = index(include_path=settings.include_path)
        for name in (name for name in self.names if name not in self._manager.all_tasks):
            hint = "".join(f"did you mean {close}? " for close in get_close_matches(name, self._manager.all_tasks, 1))
            raise UsageError(f"the harness has no task {name!r}; {hint}`include_path=` adds your own")

    def _run(self, model: Any, name: str) -> dict[str, Any]:
        settings = self._settings
        try:
            return dict(
                _import("lm_eval").simple_evaluate(
                    model,
                    tasks=[name],
                    num_fewshot=LEADERBOARD.get(name, [None])[0] if settings.shots is None else settings.shots,
                    limit=settings.limit,
                    task_manager=self._manager,
                    apply_chat_template=settings.chat_template,
                    fewshot_random_seed=settings.seed,
                    bootstrap_iters=_RESAMPLES,
                    log_samples=False,
                )
            )
        except (OSError, ValueError) as error:  # most often its data cannot be fetched
            raise PprmctlError(f"the harness could not run {name} ({first_line(error):.300})") from error

    def runner(self, network: Any, tokenizer: Any, max_length: int | None) -> Callable[[str], dict[str, Any]]:
        """Returns a function that runs one task on a model of transformers, and gives its figures."""
        batch_size = self._settings.batch_size or ("auto" if network.device.type == "cuda" else 8)
        model = _import("lm_eval.models.huggingface").HFLM(
            network, tokenizer=tokenizer, batch_size=batch_size, max_length=max_length
        )
        return lambda name: _figures(name, self._run(model, name))

    def result(self, tasks: dict[str, dict[str, Any]]) -> dict[str, Any]:
        """Returns the tasks' figures and, if all are shares, their mean."""
        shares = [task["value"] for task in tasks.values() if task["is_share"]]
        return {
            "mean": fmean(shares) if len(shares) == len(tasks) else None,
            "tasks": tasks,
            "limit": self._settings.limit,
            "chat_template": self._settings.chat_template,
            "harness": metadata.version("lm_eval"),
        }
