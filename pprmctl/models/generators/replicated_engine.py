"""An engine in a process of its own for each GPU, or group of GPUs."""

import threading
from concurrent.futures import Future

from pprmctl.isolation.replicas import Replicas
from pprmctl.models.generators.engine import Engine
from pprmctl.models.generators.generator import Completion, Request
from pprmctl.models.prompts import Prompt


class ReplicatedEngine(Engine):
    """Spreads requests over replicas of a model."""

    def __init__(self, replicas: Replicas) -> None:
        self._replicas, self._lock = replicas, threading.Lock()
        self._each = replicas.members[0].call("capacity").result()
        self.capacity = self._each * len(replicas.members)
        self.context = min(member.call("context").result() for member in replicas.members)
        self._busy = [0] * len(replicas.members)

    def _count(self, place: int, samples: int) -> None:
        with self._lock:
            self._busy[place] += samples

    def _start(self, prompt: Prompt, request: Request) -> Future[list[Completion]]:
        """A problem goes back to the replica that has its prefixes cached, unless that one has far more to do."""
        place, least = request.affinity % len(self._busy), min(self._busy)
        if self._busy[place] > least + max(request.n, min(least, self._each) // 4):
            place = self._busy.index(min(self._busy))
        self._count(place, request.n)
        future: Future[list[Completion]] = self._replicas.members[place].call("submit", prompt, request)
        future.add_done_callback(lambda _: self._count(place, -request.n))
        return future

    def close(self) -> None:
        self._replicas.close()
