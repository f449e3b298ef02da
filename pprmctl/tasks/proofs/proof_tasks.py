"""The tasks for formal proofs."""

import re
from collections.abc import Iterable
from typing import ClassVar

from pprmctl.records.fields import Record
from pprmctl.tasks.executed import ExecutedTask
from pprmctl.tasks.listings import Listing
from pprmctl.tasks.settings import GraderSettings
from pprmctl.tasks.task import TaskGrader

# The other modules of this package are imported where they are used, since their patterns are slow to compile.

_GAP = re.compile(r"\b(?:sorry|admit|oops)\b")
# Prose begins with a capital, and a tactic, a keyword or a comment does not.
_LIKE_A_PROOF = re.compile(r"\A[\s·({]*(?:[a-z⟨]|[-/]-|\* )|^\s*(?:theorem|lemma)\s", re.MULTILINE)


class _Proof(ExecutedTask):
    test_fields = ("formal_statement", "header")
    remedy = "add its `formal_statement`, for instance with `join=`"
    # What a code block may name as its language.
    languages: ClassVar[tuple[str, ...]]

    def has_tests(self, record: Record) -> bool:
        return isinstance(statement := record.get("formal_statement"), str) and bool(statement.strip())

    def gives_answer(self, solution: Record) -> bool:
        """Says whether a solution has a proof without a gap. A reply with no code block may be only prose."""
        proof = self.final_answer(solution) or ""
        return bool(_LIKE_A_PROOF.search(proof)) and not _GAP.search(proof)

    def chosen_listing(self, candidates: list[Listing], solution: Record) -> Listing | None:
        """Returns the last block with a theorem. A prover's model often sketches the proof in an earlier one."""
        candidates = [each for each in candidates if each.language in ("", *self.languages)]
        if candidates and not candidates[0].is_fenced:
            return candidates[0]
        preferred = [each for each in candidates if re.search(r"\b(?:theorem|lemma)\s", each.text)]
        return (preferred or candidates)[-1] if candidates else None


class Lean(_Proof):
    """Theorems in Lean 4. The final answer is the proof, which is right if Lean accepts it with no new axiom."""

    name = "lean"
    system = "Prove the theorem. End with the whole theorem and its proof, in one Lean 4 code block."
    languages = ("lean4", "lean")

    def cut_points(self, code: str) -> Iterable[int]:
        from pprmctl.tasks.proofs.lean import tactic_starts

        return tactic_starts(code)

    def grader(self, settings: GraderSettings) -> TaskGrader:
        from pprmctl.tasks.proofs.lean import LeanGrader

        return LeanGrader(self, settings)


class Isabelle(_Proof):
    """Theorems in Isabelle/HOL. The final answer is the proof, which is right if its theory builds."""

    name = "isabelle"
    system = "Prove the theorem. End with the whole theorem and its proof, in one Isabelle code block."
    languages = ("isabelle", "isar", "thy")

    def cut_points(self, code: str) -> Iterable[int]:
        from pprmctl.tasks.proofs.isabelle import command_starts

        return command_starts(code)

    def grader(self, settings: GraderSettings) -> TaskGrader:
        from pprmctl.tasks.proofs.isabelle import IsabelleGrader

        return IsabelleGrader(self, settings)
