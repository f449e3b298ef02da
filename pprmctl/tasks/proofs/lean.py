"""Proofs in Lean 4: their steps, the file in which one is checked, and Lean's verdict on it."""

import json
import os
import re
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from pprmctl.errors import PprmctlError, RecordError, first_line
from pprmctl.hashing import digest
from pprmctl.records.fields import Record
from pprmctl.tasks.executed import RunOutcome
from pprmctl.tasks.proofs.prover import (
    ProverFile,
    ProverGrader,
    RefusedProofError,
    blanked,
    end_of_restatement,
    refuse_words,
    without_comments,
)

_DECLARATION = re.compile(r"(?<![\w.'])(?:theorem|lemma)\s+([^\s:({\[⦃]+)")
_ANY_STATEMENT = re.compile(r"^\s*(?:theorem|lemma|example)\b", re.MULTILINE)
_PROOF_PLACEHOLDER = re.compile(r"(?::=\s*(?:by\b\s*)?(?:sorry\s*)?)?\Z")
_COMMAND = re.compile(r"(?:import|open|set_option|theorem|lemma|example|def|noncomputable|namespace|section|@\[)\b")
_GOES_ON = re.compile(r"<;>|[|_)\]⟩=<>≤≥+*]|:=|with\b")
_UNFINISHED = ("<;>", ",", ":=", "=>", " by", " with", "calc")
_GAPS = frozenset({"sorry", "admit", "sorryAx"})
# With these, a file could run its own code, or change what the checks at its end mean.
_METAPROGRAMMING = frozenset(
    {
        *("macro", "macro_rules", "elab", "elab_rules", "syntax", "declare_syntax_cat", "binder_predicate"),
        *("notation", "notation3", "infix", "infixl", "infixr", "postfix", "prefix", "variable", "include"),
        *("run_tac", "run_cmd", "run_elab", "run_meta", "by_elab", "command_elab", "term_elab", "simproc", "dsimproc"),
        *("unsafe", "implemented_by", "extern", "initialize", "skipKernelTC", "Lean", "IO"),
        *("#eval", "#exit", "#guard", "#guard_msgs"),
    }
)

# Lean's own three, on which Mathlib rests. `native_decide` adds another, since it trusts the compiler.
_STANDARD_AXIOMS = frozenset({"propext", "Classical.choice", "Quot.sound"})
_AXIOMS = re.compile(r"'\S+' (?:does not depend on any axioms|depends on axioms: \[(.*)\])\s*", re.DOTALL)
# The limit ends a Lean that has outlived its grader.
_SCRIPT = 'ulimit -c 0; ulimit -S -t "$1"; shift; exec "$@"'
_MEMORY_GIB = 8


def _bare(code: str) -> str:
    return without_comments(code, "/-", "-/", to_line_end="--")


def tactic_starts(code: str) -> Iterator[int]:
    """Yields where a proof's outermost tactics begin, each with the comments before it.

    The first belongs with the header and the statement, and a tactic's own block stays with it.
    """
    position = after_code = depth = 0
    base: int | None = None
    in_statement, previous = False, ""
    for line in _bare(code).split("\n"):
        position += len(line) + 1
        if not (text := line.strip()):
            continue
        indent = len(line) - len(line.lstrip())
        goes_on = depth or _GOES_ON.match(text) or previous.endswith(_UNFINISHED)
        if not depth and not indent and _COMMAND.match(text):
            if base is not None:
                yield after_code
            base, in_statement = None, True
        elif base is None and not in_statement:
            base = indent
        elif base is not None and indent <= base and not goes_on:
            yield after_code
        depth = max(depth + sum(map(line.count, "([{⟨")) - sum(map(line.count, ")]}⟩")), 0)
        in_statement = in_statement and bool(depth or not re.search(r":=|^by\b", text) or text.endswith(":="))
        previous, after_code = text, position


@dataclass(frozen=True)
class LeanFile:
    """A proof's file. Its first `header_lines` are the problem's alone, and its last prints the proof's axioms."""

    source: ProverFile
    header_lines: int


def _problem_parts(record: Record) -> tuple[str, str, str]:
    """The header, the theorem's name, and its signature. Some layouts have the header inside the statement."""
    text = _bare(f"{record.get('header') or ''}\n{record['formal_statement']}")
    if not (declarations := list(_DECLARATION.finditer(text))):
        raise RecordError("`formal_statement` declares no theorem")
    last = declarations[-1]
    return text[: last.start()].rstrip(), last[1], _PROOF_PLACEHOLDER.sub("", text[last.end() :].rstrip()).rstrip()


def _helpers(code: str, header: str) -> str:
    """What a solution declares before the theorem, without its copy of the header."""
    known = {line.strip() for line in header.split("\n")}
    lines = code.split("\n")
    return "\n".join(blanked(line) if line.strip() in known or line.startswith("import ") else line for line in lines)


def lean_file(record: Record, listing: str) -> LeanFile:
    """Builds the file for a solution. Raises `RefusedProofError` for one that must not be accepted.

    The statement is elaborated before any of the solution's text, and at the end the theorem must have that very type.
    The prover gets the code without its comments, so that it reads nothing that was not searched.
    """
    (header, name, signature), code = _problem_parts(record), _bare(listing).rstrip()
    if restated := next((found for found in _DECLARATION.finditer(code) if found[1] == name), None):
        start = end_of_restatement(code, restated.end(), signature + ":=")
        helpers, opening = _helpers(code[: restated.start()], header), ""
    elif other := _ANY_STATEMENT.search(code):
        raise RefusedProofError(f"it proves another theorem than `{name}`", code, other.end())
    else:
        helpers, start = "", len(code) - len(re.sub(r"\A\s*:=", "", code))
        opening = "" if start or re.match(r"\s*by\b", code) else " by"
    own = helpers + blanked(code[len(helpers) : start]) + code[start:]
    refuse_words(own, _GAPS, "which leaves a gap")
    refuse_words(own, {"axiom"}, "and may assume nothing new")
    refuse_words(own, _METAPROGRAMMING, "which could get round the prover's checks")
    source, stated, proved = ProverFile(), *(f"_{word}_{digest(listing)}" for word in ("stated", "proved"))
    source.add(f"{header}\naxiom {stated}{signature}")
    header_lines = len(source.lines)
    source.add(helpers, 0)
    source.add(f"theorem {name}{signature} :={opening}")
    source.add(code[start:], code.count("\n", 0, start))
    source.add(f"theorem {proved} : type_of% @{stated} := @{name}\n#print axioms {proved}")
    return LeanFile(source, header_lines)


def _blamed_line(error: Record) -> int:
    """Lean reports unsolved goals at the `by` of their block, but it is the block's end that falls short."""
    place = error.get("endPos") if error["data"].startswith("unsolved goals") else None
    return int((place or error["pos"])["line"])


def lean_outcome(file: LeanFile, status: int, output: str) -> RunOutcome:
    """Reads what `lean --json` printed for a proof's file."""
    messages = [json.loads(line) for line in output.split("\n") if line.startswith("{") and line.endswith("}")]
    if errors := sorted((each for each in messages if each["severity"] == "error"), key=_blamed_line):
        first, reason = errors[0], " ".join(errors[0]["data"].split())
        if first["pos"]["line"] <= file.header_lines:
            advice = "; name your built Mathlib project with `prover_project=`" * bool(
                re.search("module|package", reason)
            )
            return RunOutcome("error", f"Lean rejects the problem's own header or statement ({reason:.120}){advice}")
        if reason.startswith("Type mismatch") and first["pos"]["line"] == len(file.source.lines) - 1:
            return RunOutcome("mismatch", "its declarations change the theorem's meaning", 0)
        return RunOutcome("mismatch", reason, file.source.origin_of(_blamed_line(first)))
    last = [each["data"] for each in messages if each["pos"]["line"] == len(file.source.lines)]
    if status or len(last) != 1 or not (axioms := _AXIOMS.fullmatch(last[0])):
        return RunOutcome("crash", f"Lean ended with status {status}, and no verdict ({output.strip()[-200:]})")
    if added := sorted(set(re.findall(r"[^\s,]+", axioms[1] or "")) - _STANDARD_AXIOMS):
        return RunOutcome("mismatch", f"it rests on the axiom {added[0]}")
    return RunOutcome("match")


class LeanGrader(ProverGrader):
    """Checks proofs with the Lean that the user's project names, and with that project's libraries."""

    program = "lean"
    installing = "install Lean 4 with elan or from conda-forge"

    def _printed(self, *command: str | Path) -> str:
        try:
            return subprocess.run(command, cwd=self.project, capture_output=True, text=True, check=True).stdout.strip()
        except (OSError, subprocess.CalledProcessError) as error:
            said = error.stderr.strip()[-300:] if isinstance(error, subprocess.CalledProcessError) else ""
            cause = said or first_line(error)
            raise PprmctlError(f"{command[0]} failed ({cause}); check `prover=` and `prover_project=`") from None

    def set_up(self, program: Path) -> list[Path]:
        prefix = Path(self._printed(program, "--print-prefix")).resolve()
        self._lean, self._libraries = prefix / "bin" / "lean", []
        if self.project:
            listed = self._printed(program.with_name("lake"), "env", "printenv", "LEAN_PATH").split(os.pathsep)
            self._libraries = [(self.project / folder).resolve() for folder in listed if folder]
        return [prefix / "bin", prefix / "lib", *self._libraries]

    def check(self, record: Record, listing: str) -> RunOutcome:
        file, megabytes = lean_file(record, listing), int((self.settings.test_memory or _MEMORY_GIB) * 1024)
        backstop = str(int(2 * self.seconds) + 1)
        command = [backstop, str(self._lean), "--json", "--stdin", "--threads=1", f"--memory={megabytes}"]
        variables = {"LEAN_PATH": os.pathsep.join(map(str, self._libraries))}
        return lean_outcome(file, *self.ask(_SCRIPT, command, file.source.text, variables))
