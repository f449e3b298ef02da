"""What the words around a claim say about it: whether it is asserted at all, and in which arithmetic."""

import re
from collections.abc import Sequence
from functools import cached_property

from pprmctl.signals.checks.claims.congruences import residue
from pprmctl.signals.checks.claims.exact_values import close, value_of
from pprmctl.signals.checks.claims.expressions import AbstainError, Node, kinds, number, walk

_DENIAL = re.compile(
    r"contradict|impossible|absurd|\bfalse\b|incorrect|invalid|extraneous|\bwrong|mistake|\berror|inconsisten|\bfails?\b"
    r"|(?:\bnot|n't|never|\bno)\s(?:\w+\s){0,2}?(?:true|possible|valid|hold|work|satisf|correct|equal|solution|match"
    r"|the case|make sense|right|met\b)|\\neq?\b|≠|\\not\b|\bno\b[.,)!}]|reject|discard|\(not\b",
    re.IGNORECASE,
)
_SUPPOSITION = re.compile(r"\b(?:if|whether|suppose|would|cannot|can't|not|check|test|try|trying)\b[^.\n]*$", re.I)
_OTHER_BASE = re.compile(
    r"\bbase[- ]?(?:\$|\\\(|[0-9]|b\b|t[wh]|f[oi]|s[ie]|eight|nine)|binary|octal|hexadec|[0-9]_\{?[0-9]"
)
_MODULUS = re.compile(r"(?:mod(?:ulo)?|divided by)[\s{$\\(]{0,5}([0-9]{1,9})")
_LAST_DIGITS = re.compile(r"(?:units?|ones|last|tens|final)'? (?:\w+ )?digit")
_OWN_OPERATION = re.compile(r"[a-z] ?(?:\*|\\ast|\\times|\\cdot) ?[a-z] ?\$? ?(?:=|as\b|to\b|be\b)|\boperation")
_COMPLEX = re.compile(r"complex|imaginary|[0-9}] ?i\b|\bi\^|[+-] ?[a-z]?i\b")
# After these a name may rightly take another value.
_NEW_CASE = re.compile(
    r"\b(?:if|when|cases?|let|suppose|assum\w*|try\w*|test\w*|check\w*|or|either|similarly|other|another|next|new|after"
    r"|round\w*|integer|whole|convert\w*|roots?|solutions|values|second|for|each|both(?! sides)"
    r"|again|now|then|plug\w*|substitut\w*|set\w*|cho[os]\w*|tak\w*|put\w*|consider\w*|at|with"
    r"|graphs?|lines?|curves?|axis|points?|asymptotes?)\b|\\pm|±",
    re.IGNORECASE,
)
_MATRICES = re.compile(r"\bmatri[xc]")
_VECTORS = re.compile(r"\\(?:mathbf|vec|bold)")
_CYCLIC = re.compile(r"\\pmod|\bmodulo|roots? of unity|\\omega\^|\\zeta\^")
_SENTENCE_END = re.compile(r"\.\s+(?=[A-Z])|\\\]")
_LOOKAHEAD_CHARACTERS = 220
_LONGEST_CASE = 3000


def _in_base(node: Node, base: int) -> Node:
    if node.kind == "number":
        return Node("base", (node, number(base)))
    if node.kind == "base":
        return node
    return Node(node.kind, tuple(_in_base(part, base) for part in node.parts), node.text)


class Context:
    """One solution's text, with its problem first. Positions are offsets into `text`."""

    def __init__(self, problem: str, steps: Sequence[str]) -> None:
        self.problem, self.steps = problem, steps
        self.text = "\n\n".join([problem, *steps])
        self.offsets = [len(problem) + 2]
        for step in steps:
            self.offsets.append(self.offsets[-1] + len(step) + 2)

    def is_denied(self, end: int) -> bool:
        """Returns whether the text just after `end` calls the claim false, as in a proof by contradiction."""
        return bool(_DENIAL.search(self.text, end, end + _LOOKAHEAD_CHARACTERS))

    def lead(self, start: int) -> str:
        """Returns the part of the sentence that comes before offset `start`."""
        return _SENTENCE_END.split(self.text[max(0, start - 160) : start].rstrip(" \n\\[($"))[-1]

    def has_own_algebra(self, node: Node, start: int, end: int) -> bool:
        """Returns whether ordinary algebra may not apply here, as with matrices, vectors or a custom operator."""
        if self._defines_operation or (any(part.text == "i" for part in walk(node)) and not self._is_complex):
            return True
        if any(name[0].isupper() for name in node.symbols) and _MATRICES.search(self.text):
            return True
        return bool(_VECTORS.search(self.text, start, end) or _CYCLIC.search(self.text, 0, end + _LOOKAHEAD_CHARACTERS))

    def opens_case(self, start: int, end: int) -> bool:
        """Returns whether a new case may begin between two offsets, so that a variable may change its value."""
        return end - start > _LONGEST_CASE or bool(_NEW_CASE.search(self.text, max(0, start - 120), end + 12))

    @cached_property
    def has_cases(self) -> bool:
        """Whether the text may define a function piecewise."""
        return any(word in self.text for word in ("{cases}", "{array}", "piecewise", "{if", "{ if", "{for", "{ for"))

    def is_supposed(self, start: int) -> bool:
        """Returns whether the claim at `start` is hypothetical or negated, as after "if", "suppose" or "not"."""
        return bool(_SUPPOSITION.search(self.text, max(0, start - 100), start))

    @cached_property
    def _moduli(self) -> list[int]:
        found = {10} if _LAST_DIGITS.search(self.text) else set()
        if re.search(r"mod(?:ulo)?\b|remainder|residue", self.text):
            found |= {int(digits) for digits in _MODULUS.findall(self.text)}
        return sorted(found - {0, 1})[:8]

    @cached_property
    def has_other_bases(self) -> bool:
        """Whether the text mentions a number base, such as binary."""
        return bool(_OTHER_BASE.search(self.text))

    @cached_property
    def _defines_operation(self) -> bool:
        return bool(_OWN_OPERATION.search(self.problem))

    @cached_property
    def _is_complex(self) -> bool:
        return bool(_COMPLEX.search(self.text))

    def has_other_meaning(self, left: Node, right: Node) -> bool:
        """Returns whether the two could be equal under a modulus, base or operator that the text uses."""
        if self._defines_operation and re.search(r"\*|\\ast", self.problem) and "*" in kinds(left, right):
            return True
        if not self._is_complex and any(part.text == "i" for node in (left, right) for part in walk(node)):
            return True
        for modulus in self._moduli:
            try:
                if residue(left, modulus) == residue(right, modulus):
                    return True
            except AbstainError:
                continue
        for base in range(2, 17) if self.has_other_bases else ():
            lefts, rights = ([value_of(node), value_of(_in_base(node, base))] for node in (left, right))
            if any(a is not None and b is not None and close(a, b) for a in lefts for b in rights):
                return True
        return False
