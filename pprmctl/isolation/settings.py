"""Settings of the code sandbox."""

from dataclasses import dataclass
from typing import Any, Literal

from pprmctl.settings import Settings, option

Isolation = Literal["auto", "bubblewrap", "namespaces", "none"]


def sandbox_option() -> Any:
    """Declares a group's `sandbox` setting. In a command with several such groups it is one flag."""
    return option(
        "What isolates a model's code. auto refuses to run without; none gives the code your files and network.",
        default="auto",
        affects_result=False,
    )


@dataclass(frozen=True)
class SandboxSettings(Settings):
    """What isolates a model's code, and its limits."""

    title = "Sandbox"

    sandbox: Isolation = sandbox_option()
    code_timeout: int = option("CPU seconds for one piece of code.", default=5, at_least=1)
    code_memory: float = option("GiB for one piece of code.", default=2.0, at_least=0.1)
