"""SHIM: delete this file. See reward_rater.py."""

from typing import Any

from pprmctl.signals.rater_settings import RewardModelSettings
from pprmctl.signals.reward_model.reward_rater import RewardRater


class ScorerPlan:
    """SHIM."""

    def __init__(self, model: Any, **more: Any) -> None:
        self._rater = RewardRater(RewardModelSettings(model), **more)

    def load(self) -> Any:
        """SHIM."""
        return self._rater._load_scorer()
