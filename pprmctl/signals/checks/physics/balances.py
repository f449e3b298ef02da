"""Checks that what a solution says is conserved has the same total before and after."""

import re
from collections.abc import Iterator, Sequence

from pprmctl.signals.checks.claims.arithmetic import Verdict
from pprmctl.signals.checks.physics.equations import TOLERANCE
from pprmctl.tasks.physics.expressions import Token, tokens_of
from pprmctl.tasks.physics.units import unit_named

# Each conserved quantity's usual symbol, and the units whose product has its dimensions.
_LAWS = {"momentum": ("[pP]", ("N", "s")), "energy": ("E", ("J",)), "charge": ("[qQ]", ("C",)), "mass": ("M", ("kg",))}
_TIMES = {"before": "before|initial|i", "after": "after|final|f"}
_DENIAL = re.compile(r"\bnot\b|n't|\bviolat|\bif\b|\bwhether\b|\bcheck|\bchoice|\boption", re.IGNORECASE)
# With these, the solution itself accounts for a difference between the totals.
_LOSS = re.compile(r"\b(?:los[st]|dissipat|friction|heat|inelastic|released|external|component)", re.IGNORECASE)
_SENTENCE_END = re.compile(r"\.\s|[;\n]|,?\s(?:and|but|while)\s")


def _claims_conservation(sentence: str, name: str) -> bool:
    pattern = rf"conservation of (?:\w+ )?{name}|{name} (?:conservation|(?:is|must be|will be) conserved)"
    return bool(re.search(pattern, sentence, re.IGNORECASE)) and not _DENIAL.search(sentence)


def _total_in(sentence: str, name: str, time: str) -> Token | None:
    """The last quantity of a sentence that gives the total at one time, and at no other."""
    symbol, unit_names = _LAWS[name]

    def is_mentioned(words: str) -> bool:
        in_words = (
            rf"(?i:(?:{words}) total {name}|total (?:(?:{words}) {name}|{name} (?:of the system )?(?:{words})\b))"
        )
        return bool(re.search(rf"\b(?:{in_words}|{symbol}_(?:{words})\b)", sentence))

    if [is_mentioned(words) for words in _TIMES.values()] != [each == time for each in _TIMES]:
        return None
    first, *others = filter(None, map(unit_named, unit_names))
    dimensions = (first * others[0] if others else first).dimensions
    tokens = [token for token in tokens_of(sentence) if token.text not in ".,+-"]
    is_result = len(tokens) > 1 and tokens[-2].text in ("=", "≈", "is", "was") and tokens[-1].kind == "number"
    return tokens[-1] if is_result and tokens[-1].unit and tokens[-1].unit.dimensions == dimensions else None


def check_balances(steps: Sequence[str]) -> Iterator[tuple[int, Verdict]]:
    """Yields a verdict for the step that completes a balance: the law, a total before, and a total after."""
    sentences = [(index, part) for index, step in enumerate(steps) for part in _SENTENCE_END.split(step)]
    for name in _LAWS:
        stated = [index for index, sentence in sentences if _claims_conservation(sentence, name)]
        if not stated or (name != "charge" and any(_is_accounted_for(name, step) for step in steps)):
            continue
        totals = [[(i, total) for i, text in sentences if (total := _total_in(text, name, time))] for time in _TIMES]
        sizes = [{total.value * total.unit.factor for _, total in found if total.unit} for found in totals]
        if any(len(found) != 1 for found in sizes):  # several totals belong to several cases
            continue
        (before,), (after,) = sizes
        (first, one), (second, other) = totals[0][0], totals[1][0]
        holds = abs(before - after) <= TOLERANCE * max(before, after)
        reason = f"{name} is said to be conserved, but is {one.text} before and {other.text} after"
        yield max(first, second, stated[0]), Verdict(holds, "" if holds else reason)


def _is_accounted_for(name: str, step: str) -> bool:
    found = {word.lower() for word in _LOSS.findall(step)}
    return bool(found & {"external", "component"} if name == "momentum" else found)
