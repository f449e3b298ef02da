"""What forking.py has in memory before it forks: all of pprmctl, imported as a command in a pipe would."""

import gc
import pkgutil
from importlib import import_module

import pprmctl
from pprmctl.cli.session import ConsoleSettings, calm_libraries

gc.disable()  # importing makes many objects and little garbage
calm_libraries(ConsoleSettings(), in_a_pipe=True)
OURS = [module.name for module in pkgutil.walk_packages(pprmctl.__path__, "pprmctl.") if "__main__" not in module.name]
ARCHITECTURES = [f"transformers.models.{name}.modeling_{name}" for name in ("llama", "qwen2")]
for name in (*OURS, *ARCHITECTURES, "peft", "torch._dynamo", "typer._adapters", "httpcore", "tests.support.mishaps"):
    import_module(name)
# The first model that a process loads would compile the patterns of every architecture's weight names.
import_module("transformers.conversion_mapping").get_checkpoint_conversion_mapping("llama")
# A fork's garbage collector would otherwise walk all of this, and so copy every page of it.
gc.freeze()
gc.enable()
