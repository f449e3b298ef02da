"""An engine samples from a rendered prompt, and sits behind a `Generator`: in this process, or as replicas."""

import queue
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterable
from concurrent.futures import Future
from dataclasses import replace

from pprmctl.errors import RecordError
from pprmctl.isolation.replicas import Replicas
from pprmctl.models.generator import Completion, PromptTooLongError, Request
from pprmctl.models.prompts import Prompt


class Engine(ABC):
    """Runs a language model. It works on `capacity` samples at once, each within `context` tokens."""

    capacity: int
    context: int

    def can_continue(self) -> bool:
        """Says whether it honours a request's `reply_start`. Finding that out may take a request to a server."""
        return True

    def longest_reply(self, max_tokens: int) -> int:
        """Returns the most tokens that a sample can take, if its request has this limit."""
        return min(max_tokens, self.context)

    def submit(self, prompt: Prompt, request: Request) -> Future[list[Completion]]:
        """Starts on a request, and returns at once. A sample that reaches the context's end finishes with `length`."""
        room = self.context - len(prompt.ids)
        if room <= 0:
            raise PromptTooLongError(len(prompt.ids), self.context)
        return self._start(prompt, replace(request, max_tokens=min(request.max_tokens, room)))

    @abstractmethod
    def _start(self, prompt: Prompt, request: Request) -> Future[list[Completion]]: ...

    @abstractmethod
    def close(self) -> None:
        """Gives back the model's memory and connections."""


class SteppedEngine(Engine):
    """An engine in this process. One thread feeds it new requests between its steps."""

    def __init__(self) -> None:
        self._inbox: queue.SimpleQueue[tuple[Future[list[Completion]], Prompt, Request] | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    @abstractmethod
    def _add(self, ticket: int, prompt: Prompt, request: Request) -> None: ...

    @abstractmethod
    def _step(self) -> Iterable[tuple[int, list[Completion]]]:
        """Advances the engine, and gives the tickets that are now finished."""

    def _start(self, prompt: Prompt, request: Request) -> Future[list[Completion]]:
        future: Future[list[Completion]] = Future()
        future.set_running_or_notify_cancel()
        self._inbox.put((future, prompt, request))
        return future

    def _serve(self) -> None:
        waiting: dict[int, Future[list[Completion]]] = {}
        ticket = 0
        try:
            while True:
                while not waiting or not self._inbox.empty():
                    if (job := self._inbox.get()) is None:
                        return
                    ticket += 1
                    waiting[ticket] = job[0]
                    try:
                        self._add(ticket, *job[1:])
                    except RecordError as error:
                        waiting.pop(ticket).set_exception(error)
                for finished, completions in self._step():
                    waiting.pop(finished).set_result(completions)
        except Exception as error:  # the engine is broken: fail what is waiting, and whatever still comes
            for future in waiting.values():
                future.set_exception(error)
            while (job := self._inbox.get()) is not None:
                job[0].set_exception(error)

    def close(self) -> None:
        self._inbox.put(None)
        self._thread.join()


class ReplicatedEngine(Engine):
    """Spreads requests over replicas of a model, each in a process of its own with a GPU or a group of GPUs."""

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
