"""Settings of the server, and of a whole solution's reward."""

import ipaddress
import socket
from dataclasses import dataclass

from pprmctl.records.signals import Aggregate
from pprmctl.settings import Settings, Unused, needing, option
from pprmctl.signals.rater_settings import RaterSettings
from pprmctl.tasks.settings import GraderSettings, TaskSettings

# The longest solution that a rater is given by default, with its problem.
CHARACTERS = 1_000_000
# Scores span 1, so the worst right solution leads the best wrong one by as much again.
_GOLD_WEIGHT = 2.0


@dataclass(frozen=True)
class ServerSettings(Settings):
    """Where the server listens, and its limits."""

    title = "Server"

    host: str = option(
        "The address to listen on. 0.0.0.0 lets other machines in, and needs a key or --open-access.",
        default="127.0.0.1",
    )
    port: int = option("0 takes any free port.", default=8700, at_least=0, at_most=65535)
    api_key: str | None = option(
        "The bearer token that callers must send. Default: PPRMCTL_API_KEY, which other users cannot see.",
        default=None,
        metavar="KEY",
    )
    open_access: bool = option("Let anyone who can reach --host use the server, with no key.", default=False)
    max_records: int = option("The most records in one request; more get status 413.", default=1024, at_least=1)
    max_request_mb: float = option("The largest request in MiB; a larger one gets status 413.", default=32.0, above=0)
    max_characters: int = option(
        "The most characters in a solution with its problem. More get status 413, or in /get_reward are not rated.",
        default=CHARACTERS,
        at_least=1,
    )
    max_queue: int = option(
        "The most records that may be waiting or in work; a request beyond that gets status 429.",
        default=8192,
        at_least=1,
    )

    def unused(self) -> Unused:
        if self.is_local:
            yield from needing("a `host=` that other machines can reach", "open_access")

    @property
    def is_local(self) -> bool:
        """Whether only this machine can reach the host's address."""
        try:
            addresses = [found[4][0] for found in socket.getaddrinfo(self.host, None)]
        except (OSError, UnicodeError):
            return False
        return all(ipaddress.ip_address(address).is_loopback for address in addresses)

    @property
    def limits(self) -> dict[str, int]:
        """The limits, as /health states them."""
        records = min(self.max_records, self.max_queue)
        size = int(self.max_request_mb * 2**20)
        return {"records": records, "bytes": size, "characters": self.max_characters, "queue": self.max_queue}


@dataclass(frozen=True)
class OutcomeSettings(Settings):
    """How a solution's step scores and its grade become one reward."""

    title = "Reward for trainers"

    aggregate: Aggregate = option("How a solution's step scores become one.", default="min")
    outcome_weight: float | None = option(
        "Added to the reward of a right solution. With 0 the reward is the rater's alone, even without an answer. "
        "Default: 2, on the problems that can be graded.",
        default=None,
        at_least=0,
    )
    starts_in_thinking: bool = option(
        "The policy's chat template opens its thinking, so a reply that never closes it has no answer. Needed where "
        "the trainer shows no template, as verl does not.",
        default=False,
    )

    @property
    def gold_weight(self) -> float:
        """`outcome_weight`, or its default."""
        return _GOLD_WEIGHT if self.outcome_weight is None else self.outcome_weight


@dataclass(frozen=True)
class TrainerRewardSettings(Settings):
    """All that decides the reward which a trainer gets for a solution."""

    rating: RaterSettings
    outcome: OutcomeSettings
    task_choice: TaskSettings
    grading: GraderSettings
