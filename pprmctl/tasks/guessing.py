"""How often a solution that has gone wrong can still pick the right answer by chance."""

import re

from pprmctl.tasks.maths.choices import letter_of, listed_options

_USUAL_OPTIONS = 4
_YES_OR_NO = re.compile(r"(?:\\text\{)?(?:yes|no|true|false)\.?\}?", re.IGNORECASE)


def guess_rate(problem: str | None, gold: str | None) -> float:
    """Returns the chance that a guess is right: one in the number of options, or 0 for an open question."""
    gold, options = (gold or "").strip(), listed_options(problem or "")
    if letter_of(gold) or gold in options.values():
        return 1 / (len(options) or _USUAL_OPTIONS)
    return 0.5 if _YES_OR_NO.fullmatch(gold) else 0.0
