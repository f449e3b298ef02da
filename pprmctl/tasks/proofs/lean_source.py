"""Cuts a Lean 4 proof into steps, and builds the file in which it is checked."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from pprmctl.errors import RecordError
from pprmctl.hashing import digest
from pprmctl.records.fields import Record
from pprmctl.tasks.proofs.sources import (
    RefusedProofError,
    Source,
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

    source: Source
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
    source, stated, proved = Source(), *(f"_{word}_{digest(listing)}" for word in ("stated", "proved"))
    source.add(f"{header}\naxiom {stated}{signature}")
    header_lines = len(source.lines)
    source.add(helpers, 0)
    source.add(f"theorem {name}{signature} :={opening}")
    source.add(code[start:], code.count("\n", 0, start))
    source.add(f"theorem {proved} : type_of% @{stated} := @{name}\n#print axioms {proved}")
    return LeanFile(source, header_lines)
