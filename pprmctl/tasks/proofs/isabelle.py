"""Proofs in Isar: their steps, the theory in which one is checked, and Isabelle's verdict on it.

The grader has never run against the real program.
"""

import re
from collections.abc import Iterator
from pathlib import Path

from pprmctl.errors import RecordError, UsageError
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

THEORY = "Solution"
# The libraries that miniF2F's statements and their usual proofs need, all of which come with Isabelle.
_USUAL_IMPORTS = (
    'Complex_Main "HOL-Library.Code_Target_Numeral" "HOL-Library.Sum_of_Squares" '
    '"HOL-Computational_Algebra.Computational_Algebra" "HOL-Number_Theory.Number_Theory"'
)
_THEORY_HEADER = re.compile(r"\btheory\s+\S+\s+imports\s(.*?)\bbegin\b", re.DOTALL)
_DECLARATION = re.compile(r"\b(?:theorem|lemma)\s+([\w']+)")
_CHAINING = "then|moreover|ultimately|also|finally|from|with"
_BEGINS = re.compile(rf"\s*(?:{_CHAINING}|have|show|hence|thus|obtain|define|assume|fix|let|case|next|note|apply)\b")
_ONLY_CHAINS = re.compile(rf"\s*(?:{_CHAINING})\b(?!.*\b(?:have|show|obtain)\b)")
_GAPS = frozenset({"sorry", "oops", "\\<proof", "quick_and_dirty", "skip_proofs"})
_METAPROGRAMMING = frozenset(
    {
        *("ML", "ML_file", "ML_val", "ML_prf", "ML_command", "SML_file", "tactic", "raw_tactic", "oracle", "setup"),
        *("local_setup", "method_setup", "attribute_setup", "simproc_setup", "declaration", "code_printing", "end"),
    }
)
# Before the theorem, these could give its words another meaning.
_DEFINITIONS = frozenset(
    {
        *("definition", "abbreviation", "consts", "fun", "function", "primrec", "inductive", "datatype", "record"),
        *("notation", "no_notation", "syntax", "translations", "type_synonym", "typedecl", "typedef", "declare"),
        *("hide_const", "hide_type", "alias", "overloading", "adhoc_overloading", "unbundle", "begin"),
    }
)

_SCRIPT = (
    f'mkdir proof && printf "%s\\n" "$1" >proof/ROOT && cat >proof/{THEORY}.thy && shift && '
    'HOME=$PWD USER_HOME=$PWD exec "$@" -D proof'
)
_PLACE = re.compile(rf'\s*\(line (\d+) of "[^"]*{THEORY}\.thy"\)')
_IMPORTED_SESSION = re.compile(r'"?([\w-]+)\.\w+')


def _bare(code: str) -> str:
    return without_comments(code, "(*", "*)")


def command_starts(code: str) -> Iterator[int]:
    """Yields where a proof's claims begin, each with the comments before it. The first belongs with the statement."""
    position = after_code = quotes = 0
    has_begun, previous = False, ""
    for line in _bare(code).split("\n"):
        position += len(line) + 1
        if not line.strip():
            continue
        if quotes % 2 == 0 and _BEGINS.match(line):
            if has_begun and not _ONLY_CHAINS.match(previous):
                yield after_code
            has_begun = True
        previous, after_code, quotes = line, position, quotes + line.count('"')


def isabelle_theory(record: Record, listing: str) -> ProverFile:
    """Builds the theory for a solution. Raises `RefusedProofError` for one that must not be accepted."""
    statement, code = _bare(record["formal_statement"]).strip(), _bare(listing).rstrip()
    if not (declarations := list(_DECLARATION.finditer(statement))):
        raise RecordError("`formal_statement` declares no theorem")
    name, given = declarations[-1][1], statement[: declarations[-1].start()]
    if theory := _THEORY_HEADER.search(code):
        code = re.sub(r"\bend\Z", "", blanked(code[: theory.end()]) + code[theory.end() :])
    helpers, start = "", 0
    if restated := next((found for found in _DECLARATION.finditer(code) if found[1] == name), None):
        start = end_of_restatement(code, restated.end(), statement[declarations[-1].end() :])
        helpers = code[: restated.start()]
        helpers = blanked(helpers) if helpers.split() == given.split() else helpers
    elif other := _DECLARATION.search(code):
        raise RefusedProofError(f"it proves another theorem than `{name}`", code, other.start())
    own = helpers + blanked(code[len(helpers) : start]) + code[start:]
    refuse_words(own, _GAPS, "which leaves a gap")
    refuse_words(own, {"axiomatization"}, "and may assume nothing new")
    refuse_words(own, _METAPROGRAMMING, "which could get round the prover's checks")
    refuse_words(helpers, _DEFINITIONS, "which could change the theorem's meaning")
    if not re.match(r"\s*(?:proof|by|using|unfolding|apply|supply|subgoal|\.)", code[start:]):
        raise RefusedProofError("it adds to the theorem's statement, or gives no proof", code, start)
    imports = _THEORY_HEADER.search(_bare(record.get("header") or ""))
    source = ProverFile()
    source.add(f"theory {THEORY} imports {imports[1] if imports else _USUAL_IMPORTS} begin\n{given}")
    source.add(helpers, 0)
    source.add(statement[len(given) :])
    source.add(code[start:], code.count("\n", 0, start))
    source.add(f"thm {name}\nend")
    return source


def isabelle_outcome(source: ProverFile, status: int, output: str) -> RunOutcome:
    """Reads what `isabelle build` printed. Proofs are checked in parallel, so its errors come in any order."""
    if status == 0:
        return RunOutcome("match")
    reported = "\n".join(line[4:] for line in output.split("\n") if line.startswith("*** "))
    if re.search(r"^Timeout\b", reported, re.MULTILINE):
        return RunOutcome("timeout", "it ran past a time limit of Isabelle's own")
    errors = re.split(r"(?<=\.thy\"\))\n(?!At command)", reported)
    placed = sorted((int(place[1]), error) for error in errors if (place := _PLACE.search(error)))
    if not placed or placed[0][0] == 1:
        return RunOutcome(
            "error", f"Isabelle could not load the problem's theory ({(reported or output).strip()[:200]})"
        )
    line, error = placed[0]
    reason = " ".join(_PLACE.sub("", error.partition("\nAt command")[0]).split())
    return RunOutcome("mismatch", reason, source.origin_of(line))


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

    def check(self, record: Record, listing: str) -> RunOutcome:
        source = isabelle_theory(record, listing)
        imported = dict.fromkeys(_IMPORTED_SESSION.findall(source.text.partition(" begin\n")[0]))
        sessions = "sessions " + " ".join(f'"{name}"' for name in imported) if imported else ""
        root = f'session Proof = "{self._parent}" + {sessions} theories {THEORY}'
        # Its option `timeout` is on the clock, and so stays off.
        options = ["-o", "threads=1", "-o", "quick_and_dirty=false"]
        command = [str(self._isabelle), "build", *options, *(["-d", str(self.project)] if self.project else [])]
        return isabelle_outcome(source, *self.ask(_SCRIPT, [root, *command], source.text, {}))
