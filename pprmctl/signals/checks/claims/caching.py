"""A `cached_property` without the lock that Python 3.11 takes on every first read."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

Result = TypeVar("Result")


class cached_property(Generic[Result]):  # noqa: N801
    def __init__(self, function: Callable[[Any], Result]) -> None:
        self._function, self._name = function, function.__name__

    def __get__(self, instance: Any, _: object = None) -> Result:
        value = instance.__dict__[self._name] = self._function(instance)
        return value
