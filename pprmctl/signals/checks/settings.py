"""Settings of `verify`."""

from dataclasses import dataclass

from pprmctl.settings import Settings, option

PEERS = 5


@dataclass(frozen=True)
class VerifySettings(Settings):
    title = "Verifying"

    peers: int = option("How many of a problem's other solutions give support.", default=PEERS, at_least=0)
    workers: int | None = option(
        "Processes for large inputs. Default: one a core, up to 16.", default=None, at_least=1, affects_result=False
    )
