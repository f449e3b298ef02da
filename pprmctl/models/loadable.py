"""The life of a model in a stage: it is checked when it is made, and it is loaded only inside a `with` block."""

from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

from pprmctl.errors import UsageError

Model = TypeVar("Model")
Model_co = TypeVar("Model_co", covariant=True)


class Loadable(Protocol[Model_co]):
    """A model whose settings have been checked. Entering it claims its devices and loads its weights."""

    @property
    def name(self) -> str:
        """What messages and stored runs call it."""

    @property
    def revision(self) -> str | None:
        """What tells this version of it from others."""

    @property
    def takes_gpus(self) -> bool:
        """Whether entering it locks GPUs. If so, read piped input to its end first: its writer may need them."""

    def __enter__(self) -> Model_co: ...

    def __exit__(self, *_: object) -> None: ...


@dataclass(frozen=True)
class Borrowed(Generic[Model]):
    """A model that the caller has loaded. A `with` block gives it as it is, and leaves it open."""

    model: Model
    name: str
    revision: str | None = None
    takes_gpus: bool = False

    def __enter__(self) -> Model:
        return self.model

    def __exit__(self, *_: object) -> None:
        pass


def closed_error(name: str) -> UsageError:
    """Returns the error for a model that is used outside its `with` block."""
    return UsageError(f"{name} has been closed; use it, and read its results, inside its `with` block")
