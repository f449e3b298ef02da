"""What tests/forking.py has in memory before it forks: the libraries, imported as a command in a pipe would."""

from importlib import import_module

from pprmctl.cli.session import ConsoleSettings, calm_libraries

calm_libraries(ConsoleSettings(), in_a_pipe=True)
for name in (
    "pprmctl.models.scorers.choice",
    "pprmctl.models.samplers.transformers_engine",
    "peft",
    "torch._dynamo",
    "pprmctl.training.reward_model",
    "pprmctl.cli.results",
    "pprmctl.records.stage",
    "typer._adapters",
):
    import_module(name)
for name in ("pprmctl.training.policy.online", "pprmctl.training.policy.training"):
    import_module(name)
