"""Settings that choose the task, and that limit its grading."""

from dataclasses import dataclass
from typing import Any

from pprmctl.isolation.settings import Isolation, sandbox_option
from pprmctl.settings import Settings, Unused, needing, option
from pprmctl.tasks.response_parts import StepsFrom
from pprmctl.tasks.splitting import SplitRule


def system_option(purpose: str = "") -> Any:
    """Declares a group's `system` setting. A stage fills in its task's system prompt where none was given."""
    return option(f"The system prompt{purpose}; '' for none. Default: the task's.", default=None, metavar="TEXT")


@dataclass(frozen=True)
class TaskSettings(Settings):
    """The kind of problem."""

    title = "Input and output"

    task: Any = option(
        "How problems are asked, split into steps and graded: maths, choice, code, physics, lean, isabelle, agent, "
        "open, or your own pprmctl.Task as FILE.py:OBJECT. Default: the one that a record's `task` names, else "
        "maths.",
        default=None,
        metavar="NAME|FILE.py:OBJECT",
    )
    split_by: SplitRule | None = option(
        "How text becomes steps. Default: auto, but blank-lines for text that comes with labels or signals.",
        default=None,
    )
    steps_from: StepsFrom | None = option(
        "Which part of a response with thinking becomes steps. The rest stays in thinking or after_thinking. Default: "
        "the response as it is given.",
        default=None,
    )


@dataclass(frozen=True)
class GraderSettings(Settings):
    """Who grades, and the time and the processes that it may use."""

    title = "Grading"

    grader: Any = option(
        "Your own function, which takes a solution's record and returns true, false or None. No gold answer is needed.",
        default=None,
        metavar="FILE.py:FUNCTION",
    )
    grade_timeout: float = option("CPU seconds for comparing one answer; past them it is wrong.", default=5.0, above=0)
    grade_workers: int | None = option(
        "Processes that compare answers, or run tests or a prover. Default: one a core, up to 16.",
        default=None,
        at_least=1,
        affects_result=False,
    )
    tolerance: float | None = option(
        "For physics: the relative error that an answer may have. Default: 0.01, or the gold answer's rounding.",
        default=None,
        at_least=0,
        below=1,
    )
    test_timeout: float | None = option(
        "For code and proofs: the CPU seconds after which a solution fails. Default: 15 for assertions, other limits "
        "for some benchmarks, and 300 for a proof.",
        default=None,
        above=0,
    )
    test_memory: float | None = option(
        "For code and Lean: GiB for one solution. Default: 4 for code, and 8 for Lean.", default=None, at_least=0.1
    )
    prover: str | None = option(
        "The lean or isabelle program. Default: the one on PATH.", default=None, metavar="PROGRAM"
    )
    prover_project: str | None = option(
        "Your built Lake project with Mathlib, or Isabelle session, in which proofs are checked.",
        default=None,
        metavar="FOLDER",
    )
    sandbox: Isolation = sandbox_option()

    def unused(self) -> Unused:
        if self.grader is not None:
            running = ("test_timeout", "test_memory", "prover", "prover_project", "sandbox")
            yield from needing("the task's own grading, which `grader=` replaces", *running)
