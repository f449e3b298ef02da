"""The interface that hides the engines: requests go in as they come, and results come out as they finish."""

import queue
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterable
from concurrent.futures import Future
from dataclasses import dataclass, replace
from typing import Literal, Self

from pprmctl.errors import RecordError
from pprmctl.models.prompts import Prompt


@dataclass(frozen=True)
class Request:
    """`n` continuations of one prompt. Sample i is seeded with `seed + i`, whatever else is in the batch."""

    prompt: Prompt
    n: int
    max_tokens: int
    temperature: float
    top_p: float
    seed: int
    stop: tuple[str, ...] = ()
    # Requests with the same number share a prefix, so they are best sent to the same engine.
    affinity: int = 0

    def split_at_stop(self, text: str) -> tuple[str, str]:
        """`text` up to the earliest stop text in it, and that one."""
        return min((text.partition(mark)[:2] for mark in self.stop), key=lambda cut: len(cut[0]), default=(text, ""))


@dataclass(frozen=True)
class Completion:
    text: str
    tokens: int
    finish: Literal["stop", "length"]
    # The stop text that ended it, or '' if none did. None where a server does not say.
    stop_text: str | None = ""


class PromptTooLongError(RecordError):
    def __init__(self, tokens: int, context: int | None = None) -> None:
        limit = f"the model's context of {context:,}" if context else "the server's context"
        size = f"its {tokens:,} tokens fill" if tokens else "it fills"
        super().__init__(f"the prompt is too long: {size} {limit}; shorten it, or allow a longer one")


class Engine(ABC):
    """Use it as a context manager. `capacity` is how many samples it works on at once."""

    capacity: int
    context: int

    def submit(self, request: Request) -> Future[list[Completion]]:
        """Returns at once. A continuation that reaches the end of the context finishes with `length`."""
        room = self.context - len(request.prompt.ids)
        if room <= 0:
            raise PromptTooLongError(len(request.prompt.ids), self.context)
        return self._start(replace(request, max_tokens=min(request.max_tokens, room)))

    @abstractmethod
    def _start(self, request: Request) -> Future[list[Completion]]: ...

    @abstractmethod
    def close(self) -> None: ...

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class SteppedEngine(Engine):
    """For an engine in this process: one thread feeds it new requests between its steps."""

    def __init__(self) -> None:
        self._inbox: queue.SimpleQueue[tuple[Request, Future[list[Completion]]] | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    @abstractmethod
    def _add(self, ticket: int, request: Request) -> None: ...

    @abstractmethod
    def _step(self) -> Iterable[tuple[int, list[Completion]]]:
        """Advances the engine, and gives the tickets that are now finished."""

    def _start(self, request: Request) -> Future[list[Completion]]:
        future: Future[list[Completion]] = Future()
        future.set_running_or_notify_cancel()
        self._inbox.put((request, future))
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
                    waiting[ticket] = job[1]
                    self._add(ticket, job[0])
                for finished, completions in self._step():
                    waiting.pop(finished).set_result(completions)
        except Exception as error:  # the engine is broken: fail what is waiting, and whatever still comes
            for future in waiting.values():
                future.set_exception(error)
            while (job := self._inbox.get()) is not None:
                job[1].set_exception(error)

    def close(self) -> None:
        self._inbox.put(None)
        self._thread.join()
