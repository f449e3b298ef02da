"""Settings of `verify`."""

from dataclasses import dataclass

from pprmctl.settings import Settings, option

PEERS = 5


@dataclass(frozen=True)
class VerifySettings(Settings):
    """How steps are checked without a model."""

    title = "Verifying"

    peers: int = option("How many of a problem's other solutions give support.", default=PEERS, at_least=0)
    workers: int | None = option(
        "Processes for large inputs. Default: one a core, up to 16.", default=None, at_least=1, affects_result=False
    )


@dataclass(frozen=True)
class TranslationSettings(Settings):
    """How a model turns steps into assertions."""

    title = "Model"

    max_tokens: int = option("The most tokens in the code for one step.", default=1024, at_least=1)
    seed: int = option("Fixes the second translation, which must confirm a failure.", default=0)
