"""Whether a reward model's validation showed it to be better than chance. Its manifest remembers that."""

import logging
import math
from functools import cache
from typing import Any

from pprmctl.errors import PprmctlError
from pprmctl.models.reward.manifest import FILE_NAME, read_manifest
from pprmctl.models.settings import ModelSettings

_log = logging.getLogger(__name__)
# The entry of a manifest's `run`: true, false, or null where the validation was too small to tell.
KEY = "better_than_chance"
# To show that a model is of no use takes this many problems, and an interval that lies below any useful model's figure.
_FEWEST_PROBLEMS, _USEFUL = 20, 0.7


def better_than_chance(ranking: float, comparisons: int, problems: int) -> bool | None:
    """Says whether an AUC or a pair accuracy is two standard errors above a half; None if that is left open."""
    margin = 1 / math.sqrt(max(comparisons, 1))
    if ranking > 0.5 + margin:
        return True
    return False if problems >= _FEWEST_PROBLEMS and ranking + margin <= _USEFUL else None


def _ranking(run: dict[str, Any]) -> float | None:
    return run.get("validation_pair_accuracy", run.get("validation_auc"))


def doubt_about(run: dict[str, Any]) -> str | None:
    """Says why a model with this `run` in its manifest may be worthless; None if nothing suggests that."""
    if (ranking := _ranking(run)) is None:
        return None
    problems = run.get("validation_problems", 0)
    # An older manifest has only the figures, and counts for nothing unless they are clear.
    found = run.get(KEY, better_than_chance(ranking, problems, problems) is not False)
    metric = "pair accuracy" if "validation_pair_accuracy" in run else "AUC"
    figures = f"{metric} {ranking:.2f} on {problems:,} problems"
    if found is None:
        return f"could not be told from chance in its validation ({figures}, which are too few to tell)"
    return None if found else f"was at chance in its validation ({figures})"


@cache  # a run opens its model several times
def warn_once(model: str, doubt: str) -> None:
    """Tells the user of the doubt about a model."""
    _log.warning("%s %s, so its scores may mean nothing", model, doubt)


def refuse_at_chance(model: ModelSettings) -> None:
    """Refuses to search, reward or serve by a model that is known to be at chance. Scoring is how it is measured."""
    if (manifest := read_manifest(model)) and manifest.run.get(KEY) is False:
        raise PprmctlError(
            f"{model.model} {doubt_about(manifest.run)}, so it would choose at random; train it on more data or for "
            f"more updates. For an experiment with such a model, set `{KEY}` to null in its {FILE_NAME}"
        )
