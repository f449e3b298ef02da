"""Grades a proof by running Lean 4 on it."""

import json
import os
import re
import subprocess
from pathlib import Path

from pprmctl.errors import PprmctlError, first_line
from pprmctl.records.fields import Record
from pprmctl.tasks.executed import Outcome
from pprmctl.tasks.proofs.lean_source import LeanFile, lean_file
from pprmctl.tasks.proofs.prover import ProverGrader

# Lean's own three, on which Mathlib rests. `native_decide` adds another, since it trusts the compiler.
_STANDARD_AXIOMS = frozenset({"propext", "Classical.choice", "Quot.sound"})
_AXIOMS = re.compile(r"'\S+' (?:does not depend on any axioms|depends on axioms: \[(.*)\])\s*", re.DOTALL)
_SCRIPT = 'ulimit -t "$1"; shift; exec "$@"'
_MEMORY_GIB = 8


def _blamed_line(error: Record) -> int:
    """Lean reports unsolved goals at the `by` of their block, but it is the block's end that falls short."""
    place = error.get("endPos") if error["data"].startswith("unsolved goals") else None
    return int((place or error["pos"])["line"])


def lean_outcome(file: LeanFile, status: int, output: str) -> Outcome:
    """Reads what `lean --json` printed for a proof's file."""
    messages = [json.loads(line) for line in output.split("\n") if line.startswith("{") and line.endswith("}")]
    if errors := sorted((each for each in messages if each["severity"] == "error"), key=_blamed_line):
        first, reason = errors[0], " ".join(errors[0]["data"].split())
        if first["pos"]["line"] <= file.header_lines:
            advice = "; name your built Mathlib project with `prover_project=`" * bool(
                re.search("module|package", reason)
            )
            return Outcome("error", f"Lean rejects the problem's own header or statement ({reason:.120}){advice}")
        if reason.startswith("Type mismatch") and first["pos"]["line"] == len(file.source.lines) - 1:
            return Outcome("mismatch", "its declarations change the theorem's meaning", 0)
        return Outcome("mismatch", reason, file.source.origin_of(_blamed_line(first)))
    last = [each["data"] for each in messages if each["pos"]["line"] == len(file.source.lines)]
    if status or len(last) != 1 or not (axioms := _AXIOMS.fullmatch(last[0])):
        return Outcome("crash", f"Lean ended with status {status}, and no verdict ({output.strip()[-200:]})")
    if added := sorted(set(re.findall(r"[^\s,]+", axioms[1] or "")) - _STANDARD_AXIOMS):
        return Outcome("mismatch", f"it rests on the axiom {added[0]}")
    return Outcome("match")


class LeanGrader(ProverGrader):
    """Checks proofs with the Lean that the user's project names, and with that project's libraries."""

    program = "lean"
    installing = "install Lean 4 with elan or from conda-forge"

    def _printed(self, *command: str | Path) -> str:
        try:
            return subprocess.run(command, cwd=self.project, capture_output=True, text=True, check=True).stdout.strip()
        except (OSError, subprocess.CalledProcessError) as error:
            cause = (getattr(error, "stderr", "") or "").strip()[-300:] or first_line(error)
            raise PprmctlError(f"{command[0]} failed ({cause}); check `prover=` and `prover_project=`") from None

    def set_up(self, program: Path) -> list[Path]:
        prefix = Path(self._printed(program, "--print-prefix")).resolve()
        self._lean, self._libraries = prefix / "bin" / "lean", []
        if self.project:
            listed = self._printed(program.with_name("lake"), "env", "printenv", "LEAN_PATH").split(os.pathsep)
            self._libraries = [(self.project / folder).resolve() for folder in listed if folder]
        return [prefix / "bin", prefix / "lib", *self._libraries]

    def check(self, record: Record, listing: str) -> Outcome:
        file, megabytes = lean_file(record, listing), int((self.settings.test_memory or _MEMORY_GIB) * 1024)
        command = [str(self.seconds), str(self._lean), "--json", "--stdin", "--threads=1", f"--memory={megabytes}"]
        variables = {"LEAN_PATH": os.pathsep.join(map(str, self._libraries))}
        return lean_outcome(file, *self.ask(_SCRIPT, command, file.source.text, variables))
