"""What tests/forking.py has in memory before it forks: all of pprmctl, imported as a command in a pipe would."""

import gc
import pkgutil
from importlib import import_module

import pprmctl
from pprmctl.cli.session import ConsoleSettings, calm_libraries

calm_libraries(ConsoleSettings(), in_a_pipe=True)
OURS = [module.name for module in pkgutil.walk_packages(pprmctl.__path__, "pprmctl.") if "__main__" not in module.name]
for name in (*OURS, "peft", "torch._dynamo", "typer._adapters", "httpcore", "tests.mishaps"):
    import_module(name)
# A fork's garbage collector would otherwise walk all of this, and so copy every page of it.
gc.freeze()
