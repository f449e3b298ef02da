"""Keeps the weights that have done best on the held-out solutions, on disk, where they outlast a kill."""

import logging
from functools import partial

from pprmctl.training.reward.held_out import HeldOutResult, HeldOutTrees
from pprmctl.training.reward.trainable import TrainableModel
from pprmctl.training.reward.validation import with_rewards
from pprmctl.training.run_folder import WORK, RunFolder
from pprmctl.training.world import World

_log = logging.getLogger(__name__)
_FILE = f"{WORK}/best.pt"


class BestWeights:
    """The best weights so far; among equals, the latest. Every process makes it, and calls its methods together."""

    def __init__(self, trainable: TrainableModel, held_out: HeldOutTrees, folder: RunFolder, world: World) -> None:
        self._trainable, self._held_out, self._folder, self._world = trainable, held_out, folder, world
        # A killed run may have got past its last checkpoint, so this can be of an update that is made again.
        kept = folder.load_checkpoint(_FILE) or {"f1": 0.0, "step": 0}
        self._f1: float = kept["f1"]
        self.step: int = kept["step"]

    def _measure(self) -> HeldOutResult:
        rated = with_rewards(self._trainable, iter(self._held_out.trees), self._world)
        return self._held_out.measure(rewards for _, rewards in rated)

    def consider(self, step: int, *, is_last: bool = False) -> HeldOutResult:
        """Measures the weights after this update, and keeps them if they are the best. The last need no copy."""
        result = self._measure()
        _log.info("update %d: F1 %.3f on the held-out solutions", step, result.f1)
        if (result.f1, step) >= (self._f1, self.step):
            self._f1, self.step = result.f1, step
            if not is_last:
                state = {"f1": result.f1, "step": step, "weights": self._trainable.final_weights()}
                self._world.from_first(partial(self._folder.save_checkpoint, state, _FILE))
        return result

    def restore(self) -> HeldOutResult:
        """Puts the weights that were kept back into the model, and measures them as they will be saved."""
        kept = self._folder.load_checkpoint(_FILE)
        assert kept is not None, "no weights were kept"
        _log.info("keeping the weights after update %d, which did best on the held-out solutions", self.step)
        self._trainable.load_weights(kept["weights"])
        return self._measure()
