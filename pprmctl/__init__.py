"""Find the wrong step in a language model's reasoning, and train models to make fewer.

Every command is a function here, such as `pprmctl.rollout` or `pprmctl.eval_bon`. Each is imported when first used.
"""

from typing import TYPE_CHECKING

__version__ = "0.1.0"

if TYPE_CHECKING:
    from pprmctl.api import *  # noqa: F403
else:
    from pprmctl.api import __all__, __dir__, __getattr__  # noqa: F401
