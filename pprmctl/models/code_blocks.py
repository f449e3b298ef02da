"""Runs the Python block that a model has just written, and words its output for the model."""

from pprmctl.isolation.sandbox import Execution, Sandbox
from pprmctl.records.counts import Count, count

FENCE = "\n```\n"
_LONGEST_OUTPUT = 1000


def _shown(execution: Execution) -> str:
    output = execution.output
    if len(output) > _LONGEST_OUTPUT:
        output = f"{output[: _LONGEST_OUTPUT // 2]}\n...\n{output[-_LONGEST_OUTPUT // 2 :]}"
    return output.replace("```", "`\u200b``")


async def run_block(sandbox: Sandbox, code: str, earlier: list[str]) -> str:
    """Runs a block after the `earlier` ones, which it joins if it succeeds.

    Returns its output as the model is shown it: shortened, and unable to end its fence.
    """
    execution = await sandbox.run_async(code, earlier)
    count(Count.CODE_BLOCKS_RUN if execution.status == "ok" else Count.CODE_BLOCKS_FAILED)
    if execution.status == "ok":
        earlier.append(code)
    return _shown(execution)
