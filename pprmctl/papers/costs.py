"""Estimates what a plan of `make --dry-run` will cost, by following the records from each command to the next.

`make help` must work before anything is installed, so this uses only the standard library. It therefore repeats a few
of the commands' defaults, which a test holds to their own dry runs.
"""

import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise, takewhile
from pathlib import Path

from pprmctl.evaluation.reduction import TEST_PROBLEMS

# Tokens in a problem, and in a solution or a judge's review, as `--dry-run` assumes.
PROBLEM_TOKENS, REPLY_TOKENS = 128, 512
# Tokens a second for a 7B model on one H100. Only reading is measured. Training costs four forward passes.
GENERATING, READING, TRAINING = 3_000, 32_000, 8_000
# A model of at most this many billion parameters is so many times as fast.
SMALL, SMALL_SPEED = 3, 3
LOADING_SECONDS = 120
# A file that is not there yet, such as a stand-in of SCALE=tiny.
UNKNOWN_RECORDS = 100

_RECORDS = TEST_PROBLEMS | {
    "math:train": 7_500,
    "gsm8k:train": 7_473,
    "math-shepherd": 445_000,
    "ultrafeedback": 61_000,
    "processbench": 3_400,
    "mmlu-stem": 3_018,
    "sat": 32,
    "phyx-open": 1_000,
    "minif2f-isabelle": 244,
    "leetcode": 228,
    "livecodebench": 1_055,
    "humaneval-plus": 164,
    "mbpp-plus": 378,
}
# What the leaderboard's six tasks read with their examples, in all and for each question of --limit.
_HARNESS_TOKENS, _HARNESS_TOKENS_EACH = 55e6, 50e3
_LOOP = re.compile(r"for \w+ in ([^;]*); do (.*); done >(\S+)\.partial")


@dataclass
class Cost:
    """The tokens that are generated, and the seconds on one GPU for each kind of work."""

    tokens: float = 0
    generating: float = 0
    reading: float = 0
    training: float = 0
    loading: float = 0

    @property
    def hours(self) -> float:
        """The whole time."""
        return (self.generating + self.reading + self.training + self.loading) / 3600


class _Command:
    """A recipe's command. Its input comes before the first flag, or else just before the output."""

    def __init__(self, line: str) -> None:
        self.name, *words = (word for word in shlex.split(line)[1:] if word != "--overwrite")
        self.inputs = [*takewhile(lambda word: not word.startswith("-"), words)] or [words[-3]]
        self._pairs = [*pairwise(words), *(word.partition("=")[::2] for word in words if "=" in word)]

    def values(self, *flags: str) -> list[str]:
        return [value for flag, value in self._pairs if flag in flags]

    def text(self, *flags: str) -> str:
        return next(reversed(self.values(*flags)), "")

    def number(self, *flags: str, default: float) -> float:
        return float(self.text(*flags) or default)


def _commands(plan: str) -> Iterator[_Command]:
    for line in plan.replace("\\\n", " ").splitlines():
        if loop := _LOOP.match(line):
            yield from (_Command(f"{loop[2]} -o {loop[3]}") for _ in loop[1].split())
        elif line.startswith("pprmctl "):
            yield _Command(line)


class _Estimate:
    def __init__(self) -> None:
        self.cost = Cost()
        self._records: dict[str, float] = {}
        # The model that each trained one began as.
        self._origins: dict[str, str] = {}

    def _records_in(self, source: str) -> float:
        if known := self._records.get(source) or _RECORDS.get(source):
            return known
        if not Path(source).is_file():
            return UNKNOWN_RECORDS
        with Path(source).open("rb") as file:
            return sum(1 for _ in file)

    def _speed(self, model: str) -> int:
        size = re.search(r"([\d.]*\d)b\b", self._origins.get(model.partition("/round-")[0], model), re.IGNORECASE)
        return SMALL_SPEED if size and float(size[1]) <= SMALL else 1

    def _work(self, model: str, *, generated: float = 0, read: float = 0, trained: float = 0) -> None:
        speed = self._speed(model)
        self.cost.tokens += generated
        self.cost.generating += generated / GENERATING / speed
        self.cost.reading += read / READING / speed
        self.cost.training += trained / TRAINING / speed
        self.cost.loading += LOADING_SECONDS

    def add(self, command: _Command) -> None:
        """Counts a command's work, and notes how many records it writes."""
        model, output = command.text("-m"), command.text("-o")
        records = min(sum(map(self._records_in, command.inputs)), command.number("--limit", default=float("inf")))
        records /= int(command.text("--shard").partition("/")[2] or 1)
        reply = min(REPLY_TOKENS, command.number("--max-tokens", default=2 * REPLY_TOKENS) / 2)
        whole = PROBLEM_TOKENS + reply
        match command.name:
            case "sample" | "repair":
                records *= command.number("-n", default=1)
                self._work(model, generated=records * reply)
            case "judge":
                reviews = records * command.number("--votes", default=1)
                self._work(model, generated=reviews * reply, read=reviews * whole)
            case "rollout":
                k, searches = command.number("-k", "--rollouts", default=16), command.number("--searches", default=50)
                # Both lines are fitted to `rollout --locate bisect --dry-run`.
                self._work(model, generated=records * k * reply * (4.6 + 0.15 * searches))
                records *= k + 1.3 * searches
            case "search":
                candidates = records * command.number("--candidates", default=8)
                self._work(model, generated=candidates * reply)
                self._work(command.text("--reward-model"), read=candidates * whole)
            case "score":
                self._work(model, read=records * whole)
            case "train-rm":
                self._work(model, trained=self._examples(command, records) * whole)
            case "train-policy":
                self._train_policy(command, records, reply)
            case "eval" if command.inputs == ["harness"]:
                limit = command.number(
                    "--limit", default=UNKNOWN_RECORDS if command.text("--tasks") else _RECORDS["gsm8k"]
                )
                for each in command.values("-m"):
                    self._work(each, generated=limit * reply, read=min(limit * _HARNESS_TOKENS_EACH, _HARNESS_TOKENS))
        self._records[output] = self._records.get(output, 0) + records
        self._origins[output] = self._origins.get(model, model)

    def _examples(self, command: _Command, records: float) -> float:
        capped = command.number("--max-steps", default=0) * command.number("--batch-size", default=128)
        return capped or records * command.number("--epochs", default=1)

    def _train_policy(self, command: _Command, problems: float, reply: float) -> None:
        model, algorithm, whole = command.text("-m"), command.text("--algo"), PROBLEM_TOKENS + reply
        examples = self._examples(command, problems)
        if algorithm in ("dpo", "ipo"):
            self._work(model, read=2 * examples * whole, trained=2 * examples * whole)
        elif algorithm == "ccpo":
            self._records[f"{command.text('-o')}/round-1/pairs.jsonl"] = problems
            generated = problems * command.number("-n", default=5) * reply
            for _ in range(int(command.number("--rounds", default=3))):
                self._work(model, generated=generated, read=2 * examples * whole, trained=2 * examples * whole)
        else:
            # ReMax also takes a greedy solution. Each one is read by the reference model and by the reward model.
            solutions = examples * (command.number("-n", default=8) + (algorithm == "remax"))
            self._work(model, generated=solutions * reply, read=solutions * whole, trained=solutions * whole)
            if rewarder := command.text("--reward-model"):
                self._work(rewarder, read=solutions * whole)


def cost_of(plan: str) -> Cost:
    """Adds up the cost of the commands in a plan, in which each begins with the word pprmctl."""
    estimate = _Estimate()
    for command in _commands(plan):
        estimate.add(command)
    return estimate.cost
