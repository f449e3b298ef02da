"""A model translates each step's claims into assertions, which run in the sandbox (the CCPO paper's Algorithm 2).

The three tiers are: the code parses and asserts something; it holds; and a failure is confirmed by a second,
separately sampled translation, since the first may itself be wrong. Anything else abstains.
"""

import ast
import asyncio
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from pprmctl.hashing import derive_seed
from pprmctl.isolation.sandbox import Sandbox
from pprmctl.models.generators.engine import Engine, PromptTooLongError, Request
from pprmctl.models.prompts import Prompt
from pprmctl.records.fields import Record, Tally
from pprmctl.signals.checks.consistency import CONSISTENCY, with_checks
from pprmctl.signals.checks.step_checks import StepCheck, check_steps
from pprmctl.solving.settings import TranslationSettings

_INSTRUCTION = """Problem:
{problem}

Earlier steps of a solution, to be taken as given:
{earlier}

The step to test:
{step}

Write one ```python block that tests what this step claims. Work each value out afresh, and compare it with the step's \
own value in an assert whose message gives the right value. Allow for any rounding that the step shows. You may import \
math, fractions, itertools and sympy. If the step claims nothing that can be computed, reply NOTHING."""
_BLOCK = re.compile(r"```(?:python3?|py)?[ \t]*\n(.*?)\n[ \t]*```", re.DOTALL)
_RANDOM = re.compile(r"\brandom\b|\brand[a-z]*\(")
_SEEDS = 5
_SECOND_TEMPERATURE = 0.7


@dataclass(frozen=True)
class CodeCheck:
    passed: bool | None = None
    code: str | None = None
    reason: str | None = None


def assertions_in(reply: str) -> str | None:
    """The reply's last block, if it parses and has an assertion that is no bare constant. It is not run here."""
    blocks = _BLOCK.findall(reply.rpartition("</think>")[2])
    try:
        nodes = ast.walk(ast.parse(blocks[-1] if blocks else ""))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
    tests = any(isinstance(node, ast.Assert) and not isinstance(node.test, ast.Constant) for node in nodes)
    return blocks[-1] if tests else None


class CodeChecker:
    def __init__(
        self,
        sampler: Engine,
        prompt_for: Callable[[str], Prompt],
        sandbox: Sandbox,
        settings: TranslationSettings,
        tally: Tally,
    ) -> None:
        self._sampler, self._prompt_for, self._sandbox = sampler, prompt_for, sandbox
        self._max_tokens, self._seed, self._tally = settings.max_tokens, settings.seed, tally

    async def _run(self, code: str) -> CodeCheck:
        """Code that draws random numbers runs with several seeds, and the majority decides (Eq. 9)."""
        seeds = range(_SEEDS if _RANDOM.search(code) else 1)
        runs = await asyncio.gather(*(self._sandbox.run_async(code, seed=seed) for seed in seeds))
        failed = [run for run in runs if run.status == "assertion"]
        if 2 * len(failed) > len(runs):
            message = failed[0].output.rpartition("AssertionError")[2].removeprefix(": ")
            return CodeCheck(False, code, f"{' '.join(message.split()):.200}" or "an assertion in its code fails")
        passed = 2 * sum(run.status == "ok" for run in runs) > len(runs)
        self._tally["translations that did not run"] += not passed
        return CodeCheck(passed or None, code)

    async def _translate_and_run(self, problem: str, message: str, temperature: float) -> CodeCheck:
        seed, affinity = derive_seed(self._seed, message), derive_seed(problem)
        request = Request(self._prompt_for(message), 1, self._max_tokens, temperature, 1.0, seed, affinity=affinity)
        try:
            [reply] = await asyncio.wrap_future(self._sampler.submit(request))
        except PromptTooLongError:
            self._tally["steps too long to translate"] += 1
            return CodeCheck()
        self._tally["tokens"] += reply.tokens
        code = assertions_in(reply.text)
        self._tally["replies without assertions"] += code is None
        return CodeCheck() if code is None else await self._run(code)

    async def check(self, problem: str, steps: Sequence[str]) -> CodeCheck:
        """Checks the last of the steps."""
        message = _INSTRUCTION.format(problem=problem, earlier="\n\n".join(steps[:-1]) or "(none)", step=steps[-1])
        first = await self._translate_and_run(problem, message, 0.0)
        if (
            first.passed is False
            and (await self._translate_and_run(problem, message, _SECOND_TEMPERATURE)).passed is not False
        ):
            self._tally["failures not confirmed"] += 1
            return CodeCheck(None, first.code)
        return first

    async def verify(self, solutions: list[Record], peers: int, field: str, model: str) -> list[Record]:
        """One problem's solutions. A failure that the parser finds stands; the model is asked about every other step,
        once for each distinct prefix."""
        problem, paths = solutions[0].get("problem") or "", [tuple(solution["steps"]) for solution in solutions]
        parsed = await asyncio.to_thread(lambda: [check_steps(problem, steps) for steps in paths])
        prefixes = [[steps[: index + 1] for index in range(len(steps))] for steps in paths]
        own = [list(zip(*pair, strict=True)) for pair in zip(prefixes, parsed, strict=True)]
        asked = list(dict.fromkeys(prefix for steps in own for prefix, check in steps if check.value != 0))
        coded = dict(zip(asked, await asyncio.gather(*(self.check(problem, prefix) for prefix in asked)), strict=True))

        def merged(prefix: tuple[str, ...], check: StepCheck) -> StepCheck:
            if check.value == 0 or (found := coded[prefix]).passed is None:
                return check
            return StepCheck(int(found.passed), found.reason)

        checks = [[merged(*step) for step in steps] for steps in own]
        verified = with_checks(solutions, checks, peers=peers, field=field, model=model)
        for record, steps in zip(verified, prefixes, strict=True):
            codes = [coded.get(prefix, CodeCheck()).code for prefix in steps]
            record["step_code" if field == CONSISTENCY else f"{field}_code"] = codes
        return verified
