"""Find the wrong step in a language model's reasoning, and train models to make fewer.

Every command is a function here, such as `pprmctl.rollout` or `pprmctl.eval_bon`. `api.py` lists the public names.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.2.0"

if TYPE_CHECKING:
    from pprmctl.api import *  # noqa: F403
else:
    # The names are imported when the first is used, so that a command or a worker process loads only its own modules.

    def __getattr__(name: str) -> object:
        if name in ("api", "rewards"):
            return import_module(f"pprmctl.{name}")
        if name not in (*__dir__(), "__all__"):
            raise AttributeError(f"module 'pprmctl' has no attribute {name!r}")
        return getattr(import_module("pprmctl.api"), name)

    def __dir__() -> list[str]:
        return import_module("pprmctl.api").__all__
