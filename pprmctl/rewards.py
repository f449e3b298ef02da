"""A process reward model as the reward of another trainer: TRL's GRPOTrainer, verl or OpenRLHF.

A trainer that shares our environment loads this file by its path. Any other loads `reward_client.py`.
"""

import asyncio
import contextlib
import os
import sys
import threading
import weakref
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, Self

from pprmctl.errors import RecordError, UsageError
from pprmctl.keywords import from_keywords
from pprmctl.records.fields import Record
from pprmctl.reward_client import NO_PROBLEM, VERL_KEYWORDS, call_of_verl, plain, result_for_verl
from pprmctl.serving.settings import TrainerRewardSettings
from pprmctl.serving.solution_rewards import Paid, ReadCompletion, SolutionRewards
from pprmctl.signals.batching import SharedRater
from pprmctl.signals.lookup import named_rater, refuse_model_at_chance
from pprmctl.tasks.chosen import chosen_task
from pprmctl.tasks.grading import RunGrader
from pprmctl.tasks.thinking import after_thinking, ends_in_thinking

__all__ = ["RewardFunction", "compute_score", "reward_func"]

_MODEL_VARIABLE = "PPRMCTL_REWARD_MODEL"
_FIRST_PROCESS = os.getpid()
_creating = threading.Lock()
_shared: list[tuple[dict[str, Any], "RewardFunction"]] = []
_functions: "weakref.WeakSet[RewardFunction]" = weakref.WeakSet()
# What a forked child has of its parent's workers and models. Collecting it might close them.
_inherited: list[contextlib.ExitStack] = []


def _known_to_trl(trainer: Any, prompt: Any, tokens: Sequence[int]) -> Record:
    """What a completion's text does not show: its tools, that it was cut off, or that it begins in thinking."""
    tokenizer, limit = trainer.processing_class, trainer.args.max_completion_length
    is_cut = bool(limit) and len(tokens) >= limit and tokens[-1] not in getattr(trainer, "eos_token_ids", tokens)
    known: Record = {"finish": "length"} if is_cut else {}
    if tools := getattr(trainer, "tools", None):
        from transformers.utils.chat_template_utils import get_json_schema

        known["tools"] = [get_json_schema(tool) if callable(tool) else tool for tool in tools]
    if not isinstance(prompt, str):
        options = {"tokenize": False, "add_generation_prompt": True, **(trainer.args.chat_template_kwargs or {})}
        prompt = tokenizer.apply_chat_template(prompt, **options)
    if ends_in_thinking(prompt):  # TRL may have dropped the closing mark as a special token
        known["starts_in_thinking"] = after_thinking(tokenizer.decode(tokens)) is None
    return known


class RewardFunction:
    """Rewards completions by their answers and step scores. Pass it to TRL's GRPOTrainer as one of `reward_funcs`.

    A reply without an answer gets 0. Any other gets its lowest step score, plus 2 if it is known to be right. One
    that is not known to be right, and only implies its answer, gets a tenth of that score. In a completion with
    tool messages each of the model's turns is a step, and what the tools return is only context.

    `model` is anything that `pprmctl.score` takes, such as a folder, a loaded rater or the URL of `pprmctl serve`.
    The other keywords are those of `pprmctl.serve` that are not about the server, such as `aggregate`, `device` and
    `outcome_weight`. The model loads at the first call. Threads may share it, and their calls are batched together.
    """

    def __init__(self, model: Any, **settings: Any) -> None:
        self.__name__ = "process_reward"  # TRL logs it under this
        self._keywords = {"model": model, **settings}
        self._settings = from_keywords(TrainerRewardSettings, self._keywords)
        self._task = chosen_task(self._settings.task_choice, self._settings.grading)
        self._begin_afresh()
        _functions.add(self)

    def _begin_afresh(self) -> None:
        self._starting, self._opened = threading.Lock(), contextlib.ExitStack()
        self._rewards: SolutionRewards | None = None

    def _started(self) -> SolutionRewards:
        with self._starting:
            if self._rewards is None:
                given, opened = self._settings, self._opened
                if os.getpid() != _FIRST_PROCESS and (torch := sys.modules.get("torch")):
                    torch.set_num_threads(1)  # after a fork, OpenMP would wait for its parent's threads
                refuse_model_at_chance(given.rating)
                shared = SharedRater(opened.enter_context(named_rater(given.rating)))
                grader = opened.enter_context(RunGrader(self._task, given.grading))
                self._loop = asyncio.new_event_loop()
                thread = threading.Thread(target=self._loop.run_forever, daemon=True)
                thread.start()
                opened.callback(self._loop.close)
                opened.callback(thread.join)
                opened.callback(self._loop.call_soon_threadsafe, self._loop.stop)
                self._rewards = SolutionRewards(shared, grader, given.outcome)
            return self._rewards

    def _of(self, completions: Sequence[ReadCompletion], *, reports_accuracy: bool = False) -> Paid:
        paying = self._started().of(completions, reports_accuracy=reports_accuracy)
        return asyncio.run_coroutine_threadsafe(paying, self._loop).result()

    def __call__(self, prompts: Sequence[Any], completions: Sequence[Any], **columns: Any) -> list[float]:
        """Returns a reward for each completion. A data set's problem, gold answer and tests are used if it has them."""
        # TRL passes one of its trainer's methods, which is the only way to its template and its length limit.
        trainer, tokens = getattr(columns.get("log_metric"), "__self__", None), columns.pop("completion_ids", None)
        columns = {
            name: each for name, each in plain(columns).items() if type(each) is list and len(each) == len(prompts)
        }
        read = []
        for row, (prompt, completion) in enumerate(zip(prompts, completions, strict=True)):
            known = _known_to_trl(trainer, prompt, tokens[row]) if tokens and hasattr(trainer, "args") else {}
            own = {name: given[row] for name, given in columns.items()}
            read.append(self._started().completion(prompt, completion, own, known))
        return self._of(read).rewards

    def of_queries(self, queries: Sequence[str], prompts: Sequence[str], labels: Any = None) -> dict[str, list[float]]:
        """Returns the `rewards` and `scores` of texts that each hold a prompt and its response, as OpenRLHF's do."""
        paid = self._of(self._started().completions_in(plain({"query": queries, "prompts": prompts, "labels": labels})))
        return {"rewards": paid.rewards, "scores": paid.scores, "unscored": paid.unscored}

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(RewardFunction, **self._keywords), ()

    def close(self) -> None:
        """Gives back the model's memory and connections. A later call loads it again."""
        with self._starting:
            self._opened.close()
            self._rewards = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _in_a_forked_child() -> None:
    """A child has none of its parent's threads, and would wait for them for ever."""
    global _creating
    _creating = threading.Lock()
    for function in _functions:
        _inherited.append(function._opened)
        function._begin_afresh()


os.register_at_fork(after_in_child=_in_a_forked_child)


def _shared_function(given: Mapping[str, Any]) -> RewardFunction:
    """One for each set of settings in a process, however many threads call."""
    if not (model := given.get("model") or os.environ.get(_MODEL_VARIABLE)):
        raise UsageError(f"name the reward model or its server's URL, with `model=` or in {_MODEL_VARIABLE}")
    settings = plain(given) | {"model": model}
    with _creating:
        if (function := next((each for known, each in _shared if known == settings), None)) is None:
            _shared.append((settings, function := RewardFunction(**settings)))
        return function


def compute_score(
    data_source: str,
    solution_str: str,
    ground_truth: Any = None,
    extra_info: Mapping[str, Any] | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """Returns one solution's reward as `score`, and whether it is right as `acc`. It is verl's custom reward function.

    Its `reward_kwargs` are `RewardFunction`'s. Each row's `extra_info` must hold the problem, as `question` or
    `problem`, and may hold its `task`, `unit` or tests.
    """
    if (call := call_of_verl(data_source, solution_str, ground_truth, extra_info))["prompts"] == [None]:
        raise RecordError(NO_PROBLEM)
    function = _shared_function({name: value for name, value in settings.items() if name not in VERL_KEYWORDS})
    paid = function._of(function._started().completions_in(call), reports_accuracy=True)
    return result_for_verl(paid.rewards[0], paid.correct[0])


def reward_func(queries: Sequence[str], prompts: Sequence[str], labels: Any = None, **_: Any) -> dict[str, Any]:
    """Returns rewards as OpenRLHF's reward file does, by the rater that PPRMCTL_REWARD_MODEL names."""
    import torch

    found = _shared_function({}).of_queries(queries, prompts, labels)
    tensors = {name: torch.tensor(values) for name, values in found.items()}
    return {"extra_logs": {"unscored": tensors.pop("unscored")}, **tensors}
