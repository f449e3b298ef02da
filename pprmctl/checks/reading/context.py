"""What the words around a claim say about it: whether it is asserted at all, and in which arithmetic."""

import re
from bisect import bisect_right
from collections.abc import Sequence
from functools import cached_property
from operator import itemgetter

from pprmctl.checks.algebra.expression_trees import AbstainError, Node, kinds, literal, number, walk
from pprmctl.checks.algebra.numeric_values import close, residue, value_of
from pprmctl.checks.reading.regions import Region, math_regions
from pprmctl.tasks.numerals import NUMBER, plain_number

# What the words between two statements say: that the second follows from the first, or is the first rearranged.
FOLLOWS = re.compile(
    r"implies|Rightarrow|⇒|simplif|both sides|each side|solv|rearrang|expand|like terms|combin|factor|distribut"
    r"|cross.multipl|isolat|\b(?:so|thus|hence|therefore|gives|get|yields|becomes)\b",
    re.IGNORECASE,
)
REARRANGES = re.compile(
    r"implies|Rightarrow|⇒|simplif|both sides|each side|rearrang|expand|like terms|distribut|cross.multipl|rewrit"
    r"|complet\w+ the square|common denominator|equivalent|factor(?:ing|s as|s into| out| the| this)|isolat|combining",
    re.IGNORECASE,
)
# Words that bring in another equation, another case or another condition.
SOMETHING_NEW = re.compile(
    r"\b(?:if|when|case|cases|let|suppose|assum\w*|try|check|similarly|also|other|another"
    r"|(?:second|first) (?:in)?equa\w+"
    r"|original|given|since|because|know|but|however|round\w*|integer|whole|nearest|derivative|differentiat\w*|integra\w*"
    r"|substitut\w*|plug\w*|using|replac\w*|equations|coefficients?|new|real|imaginary|conjugate|sum|product|set\w*"
    r"|mod\w*|convert\w*|percent\w*|inverse|swap\w*|odd|even"
    r"|discriminant|either|where|for (?!\W*\w\W*$))\b|\bfor \W*\w\W*=",
    re.IGNORECASE,
)
WORD = re.compile(r"(?<![\\A-Za-z{])[A-Za-z]{2,}")
# A displayed expression between two statements, which the second may be about.
FORMULA = re.compile(r"\\\[[^\]]*\\\]")
MAX_GAP_CHARACTERS = 260
_DENIAL = re.compile(
    r"contradict|impossible|absurd|\bfalse\b|incorrect|invalid|extraneous|\bwrong|mistake|\berror|inconsisten|\bfails?\b"
    r"|(?:\bnot|n't|never|\bno)\s(?:\w+\s){0,2}?(?:true|possible|valid|hold|work|satisf|correct|equal|solution|match"
    r"|the case|make sense|right|met\b)|\\neq?\b|≠|\\not\b|\bno\b[.,)!}]|reject|discard|\(not\b",
    re.IGNORECASE,
)
# The part of those words that is about an equation itself, and not about the candidate that it tests.
_FALSEHOOD = re.compile(
    r"contradict|impossible|absurd|\bfalse\b|incorrect|\bwrong|mistake|\berror|inconsisten|\bwait\b"
    r"|(?:\bnot|n't|never)\s(?:\w+\s){0,2}?(?:true|possible|hold|correct|the case|make sense|right)",
    re.IGNORECASE,
)
_ROUNDING = re.compile(
    r"quotient|remainder|round|integer|whole|floor|ceil|nearest|\bfull|complete|approx|about|at (?:least|most)"
    r"|\bR\b| left|multiples|divisible|times\b(?<!\\times)|\\div",
    re.IGNORECASE,
)
_SUPPOSITION = re.compile(r"\b(?:if|whether|suppose|would|cannot|can't|not|check|test|try|trying)\b[^.\n]*$", re.I)
_CONDITION = re.compile(
    r"\b(?:if|whether|suppose|would|unless|check|test|need|must|ensure|such|means?)\b[^.,:\n]*$", re.I
)
_OTHER_BASE = re.compile(
    r"\bbase[- ]?(?:\$|\\\(|[0-9]|b\b|t[wh]|f[oi]|s[ie]|eight|nine)|binary|octal|hexadec|[0-9]_\{?[0-9]"
)
_MODULUS = re.compile(r"(?:mod(?:ulo)?|divided by)[\s{$\\(]{0,5}([0-9]{1,9})")
_LAST_DIGITS = re.compile(r"(?:units?|ones|last|tens|final)'? (?:\w+ )?digit")
_OWN_OPERATION = re.compile(
    r"[a-z] ?(?:\*|\\ast|\\times|\\cdot) ?[a-z] ?\$? ?(?:=|as\b|to\b|be\b)"
    r"|\boperation.{0,40}(?:\*|\\ast|\\cdot|\\times)|binary operation"
)
_COMPLEX = re.compile(r"complex|imaginary|[0-9}] ?i\b|\bi\^|[+-] ?[a-z]?i\b")
# After these a name may rightly take another value.
_NEW_CASE = re.compile(
    r"\b(?:if|when|cases?|let|suppose|assum\w*|try\w*|test\w*|check\w*|or|either|similarly|other|another|next|new|after"
    r"|round\w*|integer|whole|convert\w*|roots?|solutions|values|second|for|each|both(?! sides)"
    r"|again|now|then|plug\w*|substitut\w*|set\w*|cho[os]\w*|tak\w*|put\w*|consider\w*|at|with"
    r"|graphs?|lines?|curves?|axis|points?|asymptotes?)\b|\\pm|±",
    re.IGNORECASE,
)
_WORDED_RELATION = re.compile(
    r"\b(?:roots?|zeros|solutions?) (?:of|to)\b|\b(?:sum|product)\b(?! of all)"
    r"|triangle|angles|circle|\blies? on|progression"
)
_MATRICES = re.compile(r"\bmatri[xc]")
_VECTORS = re.compile(r"\\(?:mathbf|vec|bold)")
_MODULAR = re.compile(r"\\pmod|\bmodulo")
_CYCLIC = re.compile(r"roots? of unity|\\omega\^|\\zeta\^")
_SENTENCE_END = re.compile(r"\.\s+(?=[A-Z])|\\\]")
_LOOKAHEAD_CHARACTERS = 220
_OPENING_CHARACTERS = 80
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
        self._lower_case = self.text.lower()
        self._leads: dict[int, str] = {}
        self._used: dict[tuple[str, ...], bool] = {}
        self.offsets = [len(problem) + 2]
        for step in steps:
            self.offsets.append(self.offsets[-1] + len(step) + 2)

    def _reach(self, end: int) -> int:
        """Where comment on a claim may end: in its step, or early in the next one if the claim closes its step."""
        next_step = self.offsets[min(self.step_at(end) + 1, len(self.steps))]
        return next_step + _OPENING_CHARACTERS if next_step - end < 40 else min(next_step, end + _LOOKAHEAD_CHARACTERS)

    def is_denied(self, end: int) -> bool:
        """Returns whether the text just after `end` calls the claim false, as in a proof by contradiction."""
        return bool(_DENIAL.search(self.text, end, self._reach(end)))

    def is_called_false(self, end: int) -> bool:
        """Returns whether the text just after `end` says that a claim is false, and not only that a trial failed."""
        return bool(_FALSEHOOD.search(self.text, end, self._reach(end)))

    def is_doubted(self, result: Node, start: int, end: int) -> bool:
        """Returns whether a result is not asserted. In a trial `f(2) = 0` may be a hope, but `f(2) = 8 - 4` is not."""
        is_hoped_for = bool(literal(result)) and (self.is_denied(end) or self.is_supposed(start))
        return is_hoped_for or self.is_called_false(end)

    def may_round(self, start: int, end: int) -> bool:
        """Returns whether the words around a claim suggest that its result is rounded to a whole number."""
        return bool(_ROUNDING.search(self.text, max(0, start - 200), self._reach(end)))

    @cached_property
    def formulas(self) -> list[Region]:
        """The spans between LaTeX's maths delimiters, in order."""
        return [
            Region(offset + region.start, offset + region.end, region.mode)
            for offset, text in zip([0, *self.offsets], [self.problem, *self.steps], strict=False)
            for region in math_regions(text)
        ]

    def is_in_latex(self, position: int) -> bool:
        """Returns whether an offset lies between maths delimiters."""
        index = bisect_right(self.formulas, position, key=itemgetter(0)) - 1
        return index >= 0 and position < self.formulas[index].end

    def uses(self, *words: str) -> bool:
        """Returns whether any of these lower-case words is anywhere in the text, so that a check can be skipped."""
        if words not in self._used:
            self._used[words] = any(word in self._lower_case for word in words)
        return self._used[words]

    def step_at(self, position: int) -> int:
        """Returns the index of the step that holds an offset."""
        return bisect_right(self.offsets, position) - 1

    def mentions(self, digits: str, end: int) -> bool:
        """Returns whether a number is written anywhere before offset `end`."""
        return self._first_mentions.get(digits, end) < end

    @cached_property
    def _first_mentions(self) -> dict[str, int]:
        found: dict[str, int] = {}
        for match in re.finditer(NUMBER, self.text):
            found.setdefault(plain_number(match[0]), match.start())
        return found

    def lead(self, start: int) -> str:
        """Returns the part of the sentence that comes before offset `start`."""
        earliest = self.offsets[0] if start >= self.offsets[0] else 0
        if start not in self._leads:
            before = self.text[max(earliest, start - 160) : start].rstrip(" \n\\[($")
            self._leads[start] = _SENTENCE_END.split(before)[-1]
        return self._leads[start]

    def transition(self, start: int, end: int) -> str | None:
        """Returns the words between two statements; None if they are far apart, or a formula stands between them."""
        gap = self.text[start:end]
        return None if len(gap) > MAX_GAP_CHARACTERS or FORMULA.search(gap) else gap

    def has_own_algebra(self, node: Node, start: int, end: int) -> bool:
        """Returns whether ordinary algebra may not apply here, as with matrices, vectors or a custom operator."""
        if self._defines_operation or (any(part.text == "i" for part in walk(node)) and not self._is_complex):
            return True
        if any(name[0].isupper() for name in node.symbols) and _MATRICES.search(self.text):
            return True
        if _MODULAR.search(self.text, max(0, start - _LOOKAHEAD_CHARACTERS), self._reach(end)):
            return True
        return bool(_VECTORS.search(self.text, start, end) or _CYCLIC.search(self.text, 0, self._reach(end)))

    def opens_case(self, start: int, end: int) -> bool:
        """Returns whether a new case may begin between two offsets, so that a variable may change its value."""
        return end - start > _LONGEST_CASE or bool(_NEW_CASE.search(self.text, max(0, start - 120), end + 12))

    @cached_property
    def has_worded_relation(self) -> bool:
        """Whether the problem may tie its variables together in words, as in "the roots of" or "whose sum is"."""
        return bool(_WORDED_RELATION.search(self.problem))

    @cached_property
    def has_cases(self) -> bool:
        """Whether the text may define a function piecewise."""
        return any(word in self.text for word in ("{cases}", "{array}", "piecewise", "{if", "{ if", "{for", "{ for"))

    def is_supposed(self, start: int) -> bool:
        """Returns whether the claim at `start` is hypothetical or negated, as after "if", "suppose" or "not"."""
        return bool(_SUPPOSITION.search(self.text, max(0, start - 100), start))

    def is_conditional(self, start: int) -> bool:
        """Returns whether the claim at `start` is itself the subject of "if", "whether" or "check that"."""
        return bool(_CONDITION.search(self.text, max(0, start - 60), start))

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
        # A writer who leaves out the modulus has reduced the result by it.
        result = digits if (digits := literal(right) or "").isdigit() and literal(left) is None else "0"
        for modulus in (modulus for modulus in self._moduli if int(result[:20]) < modulus):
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
