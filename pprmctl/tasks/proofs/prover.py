"""What both provers share: the file in which a proof is checked, running the program, and the step signal."""

import re
import shutil
from abc import abstractmethod
from bisect import bisect_right
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate
from pathlib import Path

from pprmctl.errors import PprmctlError, RecordError, UsageError
from pprmctl.isolation.sandbox import FloodError, Room, Sandbox
from pprmctl.isolation.settings import SandboxSettings
from pprmctl.isolation.watch import KILLED, OUT_OF_TIME, TimeLimitError, Watch, past_cpu_limit
from pprmctl.records.fields import Record
from pprmctl.records.provenance import Provenance
from pprmctl.records.signals import PROVED
from pprmctl.tasks.executed import ExecutedTask, ExecutingGrader, RunOutcome
from pprmctl.tasks.listings import Listing
from pprmctl.tasks.response_parts import whole_solution
from pprmctl.tasks.settings import GraderSettings

# A number ends where a keyword may begin, so numbers are tokens too.
_WORD = re.compile(
    r"0[xX][\da-fA-F_]+|0[bBoO][\d_]+|\d[\d_]*(?:\.\d*)?(?:[eE][-+]?\d+)?|[#\\]?<?[A-Za-z_]\w*", re.ASCII
)

_USUAL_SECONDS = 300
_MOST_OUTPUT, _SCRATCH_BYTES = 2**24, 2**31


class RefusedProofError(Exception):
    """A proof is rejected without asking the prover. `line` counts the lines of its listing from 0."""

    def __init__(self, reason: str, code: str, position: int) -> None:
        super().__init__(reason)
        self.line = code.count("\n", 0, position)


@dataclass
class ProverFile:
    """A file for the prover, which remembers where in the solution's listing each of its lines came from."""

    lines: list[str] = field(default_factory=list)
    origins: list[int | None] = field(default_factory=list)

    def add(self, text: str, first_line: int | None = None) -> None:
        """Appends text, which is ours unless it has a line number in the listing."""
        added = text.split("\n")
        self.lines += added
        self.origins += (None if first_line is None else first_line + index for index in range(len(added)))

    def origin_of(self, line: int) -> int | None:
        """Returns the listing's line for a line of the file, from 1. One of ours stands for the listing's before it."""
        return next((origin for origin in reversed(self.origins[:line]) if origin is not None), None)

    @property
    def text(self) -> str:
        """The file's content."""
        return "\n".join(self.lines) + "\n"


def blanked(text: str) -> str:
    """Returns spaces in place of a text, with its line breaks."""
    return re.sub(r"[^\n]", " ", text)


def without_comments(code: str, opening: str, closing: str, *, to_line_end: str | None = None) -> str:
    """Blanks a prover's comments, which nest, and leaves every other character in its place."""
    others = r'"(?:\\.|[^"\\])*+"' + (rf"|{re.escape(to_line_end)}[^\n]*" if to_line_end else "")
    outside = re.compile(rf"{re.escape(opening)}|{others}", re.DOTALL)
    inside = re.compile(f"{re.escape(opening)}|{re.escape(closing)}")
    pieces, position = list[str](), 0
    while mark := outside.search(code, position):
        end, depth = mark.end(), int(mark[0] == opening)
        while depth:
            inner = inside.search(code, end)
            end, depth = (inner.end(), depth + (1 if inner[0] == opening else -1)) if inner else (len(code), 0)
        pieces += code[position : mark.start()], mark[0] if mark[0][0] == '"' else blanked(code[mark.start() : end])
        position = end
    return "".join(pieces) + code[position:]


def refuse_words(code: str, words: Collection[str], reason: str) -> None:
    """Raises `RefusedProofError` at the first of these words in code that has no comments."""
    for word in _WORD.finditer(code):
        if word[0] in words or (not word[0].startswith("\\<") and word[0].lstrip("#\\<") in words):
            raise RefusedProofError(f"it uses `{word[0]}`, {reason}", code, word.start())


def end_of_restatement(code: str, start: int, statement: str) -> int:
    """Returns where a statement ends that the code repeats from `start` on. Only white space may differ."""
    position = start
    for character in "".join(statement.split()):
        while code[position : position + 1].isspace():
            position += 1
        if code[position : position + 1] != character:
            raise RefusedProofError("it changes the theorem's statement", code, min(position, len(code.rstrip())))
        position += 1
    return position


class ProverGrader(ExecutingGrader):
    """Has a prover check each proof, in a sandbox of its own."""

    # The program's usual name, and how to get it.
    program: str
    installing: str

    def __init__(self, task: ExecutedTask, settings: GraderSettings) -> None:
        super().__init__(task, settings)
        self.seconds = settings.test_timeout or _USUAL_SECONDS
        self.project = Path(settings.prover_project).resolve() if settings.prover_project else None

    @abstractmethod
    def set_up(self, program: Path) -> list[Path]:
        """Inspects the installation, outside the sandbox, and returns the folders that the prover needs."""

    @abstractmethod
    def check(self, record: Record, listing: str) -> RunOutcome:
        """Checks one proof with `ask`."""

    def _open_sandbox(self) -> Sandbox:
        if (found := shutil.which(self.settings.prover or self.program)) is None:
            name = self.settings.prover or self.program
            raise UsageError(f"{name} was not found; {self.installing}, and name the program with `prover=`")
        if self.project and not self.project.is_dir():
            raise UsageError(f"{self.project}: no such folder; check `prover_project=`")
        room = Room(tuple(self.set_up(Path(found).absolute())), _SCRATCH_BYTES, needs_proc=True)
        return Sandbox(SandboxSettings(self.settings.sandbox), room)

    def ask(self, script: str, arguments: Sequence[str], text: str, variables: Mapping[str, str]) -> tuple[int, str]:
        """Runs a shell script of ours with the proof's file as its input. Returns its exit status and its output."""
        assert self.sandbox is not None
        command, environment = ["/bin/sh", "-c", script, "prover", *arguments], {"PATH": "/usr/bin:/bin", **variables}
        watching = partial(Watch, seconds=self.seconds, times_itself=False)
        status, output = self.sandbox.outcome(command, text, watching, environment, _MOST_OUTPUT)
        if status in OUT_OF_TIME:
            raise past_cpu_limit(self.seconds)
        if status in KILLED:  # a proof cannot do that
            raise PprmctlError(f"{self.program} is killed again and again; if memory ran out, lower `grade_workers=`")
        return status, output

    def _outcome(self, record: Record, listing: str) -> RunOutcome:
        try:
            return self.check(record, listing)
        except RefusedProofError as refusal:
            return RunOutcome("mismatch", str(refusal), refusal.line, is_checked=False)
        except TimeLimitError as error:
            return RunOutcome("timeout", f"it {error}")
        except FloodError:
            return RunOutcome("crash", f"the prover printed more than {_MOST_OUTPUT >> 20} MiB")
        except RecordError as error:
            return RunOutcome("error", str(error))

    def job(self, solution: Record, listing: Listing) -> Callable[[], RunOutcome]:
        self.sandbox = self.sandbox or self._open_sandbox()
        return partial(self._outcome, solution, listing.text)

    def _proved(self, steps: Sequence[str], listing: Listing, outcome: RunOutcome) -> list[int | None]:
        """The steps before the prover's first error have passed. A time-out does not say which step took the time."""
        starts = list(accumulate((len(step) + len(self.task.separator) for step in steps[:-1]), initial=0))
        lines = listing.text.rstrip().split("\n")

        def step_of(line: int) -> int:
            return bisect_right(starts, listing.start + sum(len(each) + 1 for each in lines[:-1][:line])) - 1

        failed = None if outcome.line is None else step_of(outcome.line)
        end = step_of(len(lines)) + 1 if outcome.verdict == "match" else (outcome.is_checked and failed) or 0
        return [0 if index == failed else 1 if step_of(0) <= index < end else None for index in range(len(steps))]

    def step_fields(self, solution: Record, listing: Listing | None, outcome: RunOutcome) -> Record:
        own, whole = solution["steps"], whole_solution(solution)["steps"]
        proved = self._proved(whole, listing, outcome) if listing else [None] * len(whole)
        skipped = 1 if len(whole) > len(own) and whole[0] == solution.get("thinking") else 0
        return {PROVED: proved[skipped:][: len(own)], "sources": {PROVED: str(Provenance("grade", self.program))}}
