"""Tool-integrated reasoning: stop at the end of a Python block, run it, append its output, and go on."""

import asyncio

from pprmctl.isolation.sandbox import Sandbox
from pprmctl.models.code_blocks import FENCE, run_block
from pprmctl.models.generator import PromptTooLongError
from pprmctl.models.solver import ModelSolver, Solution
from pprmctl.records.fields import Record
from pprmctl.tasks.listings import open_python_block


class ToolUser:
    """Samples solutions whose Python blocks are run in the sandbox as they are written."""

    def __init__(self, solver: ModelSolver, sandbox: Sandbox, most_calls: int) -> None:
        self._solver, self._sandbox, self._most_calls = solver, sandbox, most_calls

    async def sample(self, problem: Record, n: int, first: int = 0) -> list[Record]:
        """Samples `n` graded solutions of a problem, as records that are numbered from `first`."""
        solutions = await asyncio.gather(*(self._solve(problem, first + index) for index in range(n)))
        return [solution.as_record(problem, index) for index, solution in enumerate(solutions, first)]

    async def _solve(self, problem: Record, index: int) -> Solution:
        """Sample number `index`. Only sampled tokens count against the limit."""
        text, tokens, calls, finish = "", 0, 0, "length"
        earlier: list[str] = []
        while (room := self._solver.max_tokens - tokens) > 0:
            try:
                [more] = await self._solver.complete(problem, (), 1, room, index, stop=FENCE, begun=text)
            except PromptTooLongError:
                if not text:
                    raise
                break
            text, tokens = text + more.text, tokens + max(more.tokens, 1)
            unfenced = text.rstrip().removesuffix("\n```")  # a model may end its turn at the fence, to await the output
            at_fence = more.stop_text in (FENCE, None) or unfenced != text.rstrip()
            code = open_python_block(unfenced) if at_fence and more.finish == "stop" else None
            if code is None and more.stop_text != FENCE:
                finish = more.finish
                break
            text = unfenced + FENCE
            if code is not None:
                if (calls := calls + 1) > self._most_calls:
                    break
                text += f"```output\n{await run_block(self._sandbox, code, earlier)}{FENCE}"
        steps = self._solver.task.for_record(problem).split_steps(text)
        return await self._solver.graded(problem, tuple(steps), 0, tokens, finish)
