"""A model translates each step's claims into assertions, which run in the sandbox (the CCPO paper's Algorithm 2).

The three tiers are: the code parses and asserts something; it holds; and a failure is confirmed by a second,
separately sampled translation, since the first may itself be wrong. Anything else abstains.
"""

import ast
import asyncio
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from pprmctl.checks.step_checks import StepCheck
from pprmctl.hashing import derive_seed
from pprmctl.isolation.sandbox import Sandbox
from pprmctl.models.generator import Generator, PromptTooLongError, Request
from pprmctl.pipeline.concurrency import map_concurrently
from pprmctl.pipeline.file_sink import Unit
from pprmctl.pipeline.work import Finished, concurrently
from pprmctl.records.counts import Count, count
from pprmctl.records.fields import Record
from pprmctl.records.observations import ROOMY, Reading, path_of
from pprmctl.records.provenance import Provenance
from pprmctl.signals.checker import Checker, check_problem, rating_of
from pprmctl.signals.rater import Rating
from pprmctl.signals.settings import TranslationSettings
from pprmctl.tasks.chosen import ChosenTask
from pprmctl.tasks.listings import PYTHON, fenced_blocks
from pprmctl.tasks.thinking import without_thinking

_INSTRUCTION = """Problem:
{problem}

Earlier steps of a solution, to be taken as given:
{earlier}

The step to test:
{step}

Write one ```python block that tests what this step claims. Work each value out afresh, and compare it with the step's \
own value in an assert whose message gives the right value. Allow for any rounding that the step shows. You may import \
math, fractions, itertools and sympy. If the step claims nothing that can be computed, reply NOTHING."""
_RANDOM = re.compile(r"\brandom\b|\brand[a-z]*\(")
_SEEDS = 5
_SECOND_TEMPERATURE = 0.7


@dataclass(frozen=True)
class CodeCheck:
    """The outcome of a model's assertions about one step. `passed` is None if they decide nothing."""

    passed: bool | None = None
    code: str | None = None
    reason: str | None = None


def assertions_in(reply: str) -> str | None:
    """Returns a reply's last code block, if it parses and asserts more than a constant. It is not run here."""
    listings = fenced_blocks(without_thinking(reply))
    blocks = [each.text.rstrip() for each in listings if each.is_closed and each.language in ("", *PYTHON)]
    try:
        nodes = ast.walk(ast.parse(blocks[-1] if blocks else ""))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
    tests = any(isinstance(node, ast.Assert) and not isinstance(node.test, ast.Constant) for node in nodes)
    return blocks[-1] if tests else None


def _merged(by_parser: list[StepCheck], by_code: list[CodeCheck]) -> list[StepCheck]:
    """Lets the code decide where it can. The parser's recoveries hold up to the first failure that the code finds."""
    checks, has_failed = [], False
    for parsed, coded in zip(by_parser, by_code, strict=True):
        check = parsed if parsed.failure or coded.passed is None else StepCheck(int(coded.passed), coded.reason)
        checks.append(check._replace(recovers=parsed.recovers and not has_failed))
        has_failed |= check.value == 0 and parsed.value != 0
    return checks


def _prefixes(solution: Record) -> list[tuple[str, ...]]:
    reading = Reading.of(path_of(solution), ROOMY)
    return [tuple(reading.pieces[: place + 1]) for place in reading.places]


def translation_request(settings: TranslationSettings, problem: str, steps: Sequence[str]) -> Request:
    """Returns the greedy request to turn the last of the steps into assertions."""
    message = _INSTRUCTION.format(problem=problem, earlier="\n\n".join(steps[:-1]) or "(none)", step=steps[-1])
    chat, seed = [{"role": "user", "content": message}], derive_seed(settings.seed, message)
    return Request(chat, 1, settings.max_tokens, 0.0, 1.0, seed, affinity=derive_seed(problem))


class CodeChecker(Checker):
    """Rates steps by the parser's checks and by a model's assertions."""

    def __init__(
        self,
        generator: Generator,
        sandbox: Sandbox,
        settings: TranslationSettings,
        peers: int,
        task: ChosenTask | None = None,
    ) -> None:
        super().__init__(peers, 1, task)
        self._generator, self._sandbox, self._in_flight = generator, sandbox, max(4, generator.capacity // 2)
        self._settings = settings

    @property
    def provenance(self) -> Provenance:
        return replace(super().provenance, model=self._generator.name, revision=self._generator.revision)

    async def _run(self, code: str) -> CodeCheck:
        """Code that draws random numbers runs with several seeds, and the majority decides (Eq. 9)."""
        seeds = range(_SEEDS if _RANDOM.search(code) else 1)
        runs = await asyncio.gather(*(self._sandbox.run_async(code, seed=seed) for seed in seeds))
        failed = [run for run in runs if run.status == "assertion"]
        if 2 * len(failed) > len(runs):
            message = failed[0].output.rpartition("AssertionError")[2].removeprefix(": ")
            return CodeCheck(False, code, f"{' '.join(message.split()):.200}" or "an assertion in its code fails")
        passed = 2 * sum(run.status == "ok" for run in runs) > len(runs)
        count(Count.BROKEN_TRANSLATIONS, not passed)
        return CodeCheck(passed or None, code)

    async def _translate_and_run(self, request: Request) -> CodeCheck:
        try:
            [reply] = await self._generator.complete(request)
        except PromptTooLongError:
            count(Count.TOO_LONG_TO_TRANSLATE)
            return CodeCheck()
        said = without_thinking(reply.text, starts_in_thinking=self._generator.starts_in_thinking)
        code = assertions_in(said) if reply.finish == "stop" else None  # in a reply that was cut off it may be a draft
        count(Count.NO_ASSERTIONS, code is None)
        return CodeCheck() if code is None else await self._run(code)

    async def _check(self, problem: str, steps: Sequence[str]) -> CodeCheck:
        """Checks the last of the steps."""
        request = translation_request(self._settings, problem, steps)
        first, again = await self._translate_and_run(request), replace(request, temperature=_SECOND_TEMPERATURE)
        if first.passed is False and (await self._translate_and_run(again)).passed is not False:
            count(Count.UNCONFIRMED_FAILURES)
            return CodeCheck(None, first.code)
        return first

    async def _rate_problem(self, solutions: list[Record]) -> list[Rating]:
        """A failure that the parser finds stands. The model is asked about every other step, once for each prefix."""
        problem, kind = solutions[0].get("problem") or "", self._kind(solutions)
        parsed = await asyncio.to_thread(check_problem, solutions, self._peers, kind)
        asked = dict.fromkeys(
            prefix
            for solution, (checks, _) in zip(solutions, parsed, strict=True)
            for prefix, check in zip(_prefixes(solution), checks, strict=True)
            if not check.failure
        )
        coded = dict(zip(asked, await asyncio.gather(*(self._check(problem, prefix) for prefix in asked)), strict=True))
        ratings = []
        for solution, (checks, support) in zip(solutions, parsed, strict=True):
            by_code = [coded.get(prefix, CodeCheck()) for prefix in _prefixes(solution)]
            ratings.append(rating_of(_merged(checks, by_code), support, code=[each.code for each in by_code]))
        return ratings

    def rate_problems(self, problems: list[list[Record]]) -> Iterator[list[Rating]]:
        return iter(map_concurrently(problems, self._rate_problem, self._in_flight))

    def rate_units(self, units: Iterable[Unit], field: str | None = None) -> Finished:
        async def annotated(solutions: list[Record]) -> list[Record]:
            ratings = await self._rate_problem(solutions)
            return [self.annotate(*rated, field) for rated in zip(solutions, ratings, strict=True)]

        return concurrently(units, annotated, self._in_flight)  # between batches the model would stand idle
