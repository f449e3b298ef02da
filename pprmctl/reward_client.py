"""Gets rewards from `pprmctl serve`, for verl and OpenRLHF, which need another release of transformers than we do.

This file imports only the standard library, so copy it wherever the trainer runs. PPRMCTL_REWARD_MODEL holds the
server's URL, and PPRMCTL_API_KEY its key.
"""

import json
import math
import os
import time
import urllib.error
import urllib.request
from collections.abc import Mapping, Sequence
from http import HTTPStatus
from http.client import HTTPException
from typing import Any

_PROBLEM_KEYS = ("problem", "question", "prompt", "raw_prompt")
# What verl adds to a call when it runs a reward model of its own.
VERL_KEYWORDS = ("reward_router_address", "reward_model_tokenizer")
NO_PROBLEM = "verl passes no prompt, so `extra_info` must hold the problem, as `question` or `problem`"
_SECONDS_FOR_A_REPLY = 600
# About two minutes in all, in which a server can empty its queue or start again.
_SECONDS_BEFORE_EACH_TRY = (0, 1, 2, 4, 8, 15, 30, 60)
_PASSING = (HTTPStatus.TOO_MANY_REQUESTS, HTTPStatus.BAD_GATEWAY, HTTPStatus.SERVICE_UNAVAILABLE)


def plain(value: Any) -> Any:
    """Returns OmegaConf's and NumPy's containers as lists and dictionaries, and a table's NaN as None."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, Mapping):
        return {str(name): plain(each) for name, each in value.items()}
    if isinstance(value, Sequence) and not isinstance(value, (str, bytes)):
        return list(map(plain, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value


def call_of_verl(data_source: str, solution: str, ground_truth: Any, extra_info: Any) -> dict[str, Any]:
    """Returns verl's arguments as the lists that /get_reward takes. `prompts` holds None if the problem is missing."""
    fields = {**plain(extra_info or {}), "data_source": data_source}
    prompt = next(filter(None, map(fields.get, _PROBLEM_KEYS)), None)
    return {"completions": [solution], "prompts": [prompt], "labels": [plain(ground_truth)], "fields": [fields]}


def result_for_verl(reward: float, correct: Any) -> dict[str, Any]:
    """Returns a reward as verl takes it. Every row must have the same keys, and verl passes over an `acc` of None."""
    return {"score": reward, "acc": None if correct is None else float(correct)}


def _get_reward(url: str, body: Mapping[str, Any]) -> dict[str, Any]:
    if not url.startswith(("http://", "https://")):
        raise ValueError("give the URL of `pprmctl serve` in PPRMCTL_REWARD_MODEL, or as `model` in reward_kwargs")
    # The server reads no integer beyond 64 bits exactly. What JSON cannot hold, such as an image, it has no use for.
    labels = body["labels"] and [
        str(label) if type(label) is int and abs(label) >> 63 else label for label in body["labels"]
    ]
    content = json.dumps({**body, "labels": labels}, default=lambda _: None).encode()
    request = urllib.request.Request(f"{url.rstrip('/')}/get_reward", content, {"Content-Type": "application/json"})
    if key := os.environ.get("PPRMCTL_API_KEY", "").strip():
        request.add_unredirected_header("Authorization", f"Bearer {key}")
    for seconds in _SECONDS_BEFORE_EACH_TRY:
        time.sleep(seconds)
        try:
            with urllib.request.urlopen(request, timeout=_SECONDS_FOR_A_REPLY) as reply:
                return dict(json.load(reply))
        except urllib.error.HTTPError as error:
            failure = f"status {error.code}, {error.read().decode(errors='replace'):.500}"
            if error.code not in _PASSING:
                break
        except (OSError, HTTPException) as error:
            failure = str(error)
    raise RuntimeError(f"`pprmctl serve` gave no reward ({failure})")


def compute_score(
    data_source: str,
    solution_str: str,
    ground_truth: Any = None,
    extra_info: Mapping[str, Any] | None = None,
    model: str = "",
    **others: Any,
) -> dict[str, Any]:
    """Returns one solution's reward as `score`, and whether it is right as `acc`. It is verl's custom reward function.

    Each row's `extra_info` must hold the problem, as `question` or `problem`, and may hold its `task`, `unit` or tests.
    """
    if settings := sorted(others.keys() - set(VERL_KEYWORDS)):
        raise ValueError(f"`{settings[0]}` is the server's to set; give it to `pprmctl serve` as a flag")
    if (call := call_of_verl(data_source, solution_str, ground_truth, extra_info))["prompts"] == [None]:
        raise ValueError(NO_PROBLEM)
    reply = _get_reward(model or os.environ.get("PPRMCTL_REWARD_MODEL", ""), call)
    return result_for_verl(reply["rewards"][0], reply["correct"][0])


def reward_func(queries: Sequence[str], prompts: Sequence[str], labels: Any = None, **_: Any) -> dict[str, Any]:
    """Returns the rewards of texts that each hold a prompt and its response, as OpenRLHF's reward file does."""
    call = plain({"query": queries, "prompts": prompts, "labels": labels})
    return _get_reward(os.environ.get("PPRMCTL_REWARD_MODEL", ""), call)
