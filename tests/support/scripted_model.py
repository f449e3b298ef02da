"""A model whose reply follows from the request's seed and prompt, so that what samples from it has exact output."""

import contextlib
import json
import math
import random
import re
from pathlib import Path

from tests.support.servers import Handler, serving

MODELS = Path(__file__).parents[1] / "stored" / "models-1"
_VOCABULARY = json.loads((MODELS / "base" / "tokenizer.json").read_bytes())["model"]["vocab"]
_TOKENS = {number: token for token, number in _VOCABULARY.items()}


def _solution(prompt, draw):
    """The steps that are left of a sum such as 1+2+3, of which some slip by one."""
    problem, _, written = prompt.rpartition(":")
    terms = [int(term) for term in re.findall(r"\d+", problem.rpartition(":")[2])] or [0]
    totals = [int(total) for total in re.findall(r"=(\d+)", written)]
    total, steps = totals[-1] if totals else terms[0], []
    for term in terms[len(totals) + 1 :]:
        steps.append(f"{total}+{term}={(total := total + term + (draw() < 0.2))}")
    return [*steps, rf"\boxed{{{total}}}"]


def _completion(body, draw):
    prompt = "".join(_TOKENS[number] for number in body["prompt"])
    steps = _solution(prompt, draw)
    if "\n\n" in body.get("stop", ()):
        return {"text": steps[0], "stop_reason": "\n\n" if steps[1:] else None}
    if body["model"] == "coder" and prompt.endswith(":"):
        return {"text": f"Let me add.\n\n```python\nprint({prompt[:-1]})", "stop_reason": "\n```\n"}
    # Never a lone paragraph, which may be split by other rules.
    return {"text": "\n\n".join(steps if steps[1:] else ["That is all.", *steps]), "stop_reason": None}


def _chat(message, draw):
    if "```python" in message:
        claim = re.search(r"(?m)^(\d+\+\d+)=(\d+)$", message.rpartition("The step to test")[2])
        return f"```python\nassert {claim[1]} == {claim[2]}, {claim[1]}\n```" if claim else "NOTHING"
    steps = re.findall(r"<paragraph_\d+>\n(.*)", message)
    sums = (re.fullmatch(r"(\d+)\+(\d+)=(\d+)", step) for step in steps)
    wrong = next((index for index, s in enumerate(sums) if s and int(s[1]) + int(s[2]) != int(s[3])), -1)
    wrong = int(draw() * len(steps)) if draw() < 0.25 else wrong
    if "<paragraph_0>" in message:
        return f"I have looked.\n\n\\boxed{{{wrong}}}"
    analyses = [f"<analysis_{n}>Seen.</analysis_{n}>" for n in range(1, (wrong + 1 or len(steps)) + 1)]
    return "\n\n".join([*analyses, f"<conclusion>{'Correct' if wrong < 0 else 'Incorrect'}</conclusion>"])


def _yes_or_no(body):
    """The likeliest first tokens. Such requests all have one seed, so the chance follows from the question."""
    yes = random.Random(json.dumps(body["messages"])).randint(1, 9) / 10
    listed = [{"token": "Yes", "logprob": math.log(yes)}, {"token": "No", "logprob": math.log(1 - yes)}]
    return {"message": {"content": "Yes"}, "logprobs": {"content": [{"top_logprobs": listed}]}}


def scripted_answer(body):
    draw = random.Random(body["seed"]).random
    if body.get("logprobs"):
        text, choice = "Yes", _yes_or_no(body)
    elif "messages" in body:
        text = _chat(body["messages"][-1]["content"], draw)
        choice = {"message": {"content": text}}
    else:
        choice = _completion(body, draw)
        text = choice["text"]
    return 200, {"choices": [{**choice, "finish_reason": "stop"}], "usage": {"completion_tokens": len(text)}}


class _Roomy(Handler):
    def do_GET(self):  # noqa: N802
        self._reply(200, {"data": [{"id": name, "max_model_len": 32768} for name in ("base", "coder", "critic")]})


@contextlib.contextmanager
def scripted_server():
    with serving(_Roomy) as running:
        running.answer = scripted_answer
        yield running


@contextlib.contextmanager
def scripted_url():
    with scripted_server() as running:
        yield running.url
