"""Makes steps of the text that a model adds to a partial solution, as its task would split the whole solution."""

from collections.abc import Sequence

from pprmctl.tasks import listings, splitting
from pprmctl.tasks.executed import ExecutedTask
from pprmctl.tasks.task import Task, splits_by_auto
from pprmctl.tasks.thinking import after_thinking


def split_continuation(task: Task, prefix: Sequence[str], text: str) -> list[str]:
    """Splits the text that continues the steps in `prefix`."""
    if isinstance(task, ExecutedTask):
        return task.steps_after(prefix, text)
    given = task.separator.join(prefix)
    if prefix and splits_by_auto(task) and splitting.is_long_thinking(given + task.separator + text):
        is_thinking = after_thinking(given) is None
        return splitting.split_thinking(text, len(given)) if is_thinking else splitting.split_steps(text)
    before = task.split_steps(prefix[-1])[-1:] if prefix else []
    steps = task.split_steps(task.separator.join([*before, text]))
    return steps[len(before) :] if steps[: len(before)] == before else task.split_steps(text)


def as_step(task: Task, text: str) -> str:
    """Returns text that was sampled up to a separator as a step. Code keeps its indentation."""
    return listings.trimmed(text) if isinstance(task, ExecutedTask) else text.strip()


def needs_more(task: Task, text: str) -> bool:
    """Says whether text is no step by itself, as a heading or a lead-in is not."""
    return splits_by_auto(task) and bool(text.strip()) and splitting.is_no_step(text.strip())
