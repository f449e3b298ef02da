"""Settings of the code sandbox."""

from dataclasses import dataclass
from typing import Literal

from pprmctl.settings import Settings, option


@dataclass(frozen=True)
class SandboxSettings(Settings):
    """What isolates a model's code, and its limits."""

    title = "Sandbox"

    sandbox: Literal["auto", "bubblewrap", "namespaces", "none"] = option(
        "What isolates a model's code. auto refuses to run without; none gives the code your files and network.",
        default="auto",
        affects_result=False,
    )
    code_timeout: int = option("CPU seconds for one piece of code.", default=5, at_least=1)
    code_memory: float = option("GiB for one piece of code.", default=2.0, at_least=0.1)
