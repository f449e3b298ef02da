"""Grades a proof by building its theory with Isabelle. This has never run against the real program."""

import re
from pathlib import Path

from pprmctl.errors import UsageError
from pprmctl.records.fields import Record
from pprmctl.tasks.executed import Outcome
from pprmctl.tasks.proofs.isabelle_source import THEORY, isabelle_theory
from pprmctl.tasks.proofs.prover import ProverGrader, ProverTimeoutError
from pprmctl.tasks.proofs.sources import Source

_SCRIPT = (
    f'mkdir proof && printf "%s\\n" "$1" >proof/ROOT && cat >proof/{THEORY}.thy && shift && '
    'HOME=$PWD USER_HOME=$PWD exec "$@" -D proof'
)
_PLACE = re.compile(rf'\s*\(line (\d+) of "[^"]*{THEORY}\.thy"\)')
_IMPORTED_SESSION = re.compile(r'"?([\w-]+)\.\w+')


def isabelle_outcome(source: Source, status: int, output: str) -> Outcome:
    """Reads what `isabelle build` printed. Proofs are checked in parallel, so its errors come in any order."""
    if status == 0:
        return Outcome("match")
    reported = "\n".join(line[4:] for line in output.split("\n") if line.startswith("*** "))
    if re.search(r"^Timeout\b", reported, re.MULTILINE):
        raise ProverTimeoutError
    errors = re.split(r"(?<=\.thy\"\))\n(?!At command)", reported)
    placed = sorted((int(place[1]), error) for error in errors if (place := _PLACE.search(error)))
    if not placed or placed[0][0] == 1:
        return Outcome("error", f"Isabelle could not load the problem's theory ({(reported or output).strip()[:200]})")
    line, error = placed[0]
    reason = " ".join(_PLACE.sub("", error.partition("\nAt command")[0]).split())
    return Outcome("mismatch", reason, source.origin_of(line))


class IsabelleGrader(ProverGrader):
    """Checks each proof in a session of its own, on top of HOL or of the first session in the user's project."""

    program = "isabelle"
    installing = "install Isabelle"

    def set_up(self, program: Path) -> list[Path]:
        self._isabelle, self._parent = program.resolve(), "HOL"
        if self.project:
            root = self.project / "ROOT"
            if not (session := root.is_file() and re.search(r'\bsession\s+"?([\w-]+)', root.read_text("utf-8"))):
                raise UsageError(f"{root} names no session; check `prover_project=`")
            self._parent = session[1]
        # Isabelle's scripts call awk and the like, which Debian reaches through /etc/alternatives.
        return [self._isabelle.parents[1], Path("/etc/alternatives"), *filter(None, [self.project])]

    def check(self, record: Record, listing: str) -> Outcome:
        source = isabelle_theory(record, listing)
        imported = dict.fromkeys(_IMPORTED_SESSION.findall(source.text.partition(" begin\n")[0]))
        sessions = "sessions " + " ".join(f'"{name}"' for name in imported) if imported else ""
        root = f'session Proof = "{self._parent}" + {sessions} theories {THEORY}'
        options = ["-o", f"timeout={self.seconds}", "-o", "threads=1", "-o", "quick_and_dirty=false"]
        command = [str(self._isabelle), "build", *options, *(["-d", str(self.project)] if self.project else [])]
        return isabelle_outcome(source, *self.ask(_SCRIPT, [root, *command], source.text, {}))
