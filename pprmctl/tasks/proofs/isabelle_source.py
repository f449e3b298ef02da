"""Cuts an Isar proof into steps, and builds the theory in which it is checked."""

import re
from collections.abc import Iterator

from pprmctl.errors import RecordError
from pprmctl.records.fields import Record
from pprmctl.tasks.proofs.sources import (
    RefusedProofError,
    Source,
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


def isabelle_theory(record: Record, listing: str) -> Source:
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
    source = Source()
    source.add(f"theory {THEORY} imports {imports[1] if imports else _USUAL_IMPORTS} begin\n{given}")
    source.add(helpers, 0)
    source.add(statement[len(given) :])
    source.add(code[start:], code.count("\n", 0, start))
    source.add(f"thm {name}\nend")
    return source
