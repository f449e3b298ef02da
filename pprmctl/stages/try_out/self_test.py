"""Runs the self-test's checks in turn. One that fails does not stop the others."""

import logging
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path

from pprmctl.errors import first_line
from pprmctl.models.devices.claims import claim_devices, release_memory
from pprmctl.stages.try_out import self_test_numerics as numerics
from pprmctl.stages.try_out.doctor_checks import CheckFailedError, CheckSkippedError, Finding
from pprmctl.stages.try_out.self_test_commands import Commands

_log = logging.getLogger(__name__)


def finding_of(name: str, check: Callable[[], str]) -> Finding:
    """Runs one check, and says how it went."""
    _log.info("testing %s", name)
    try:
        return Finding(name, "ok", check())
    except CheckSkippedError as reason:
        return Finding(name, "skipped", str(reason))
    except CheckFailedError as fault:
        return Finding(name, "failed", str(fault))
    except subprocess.TimeoutExpired as late:
        return Finding(name, "failed", f"it did not end within {late.timeout:.0f} s")
    except Exception as error:  # finding out how things break here is the point
        _log.debug("%s failed", name, exc_info=True)
        return Finding(name, "failed", f"{type(error).__name__}: {first_line(error):.400}")


def self_test() -> Iterator[Finding]:
    """Yields what each check finds."""
    with tempfile.TemporaryDirectory(prefix="pprmctl-self-test-") as scratch:
        folder = Path(scratch)
        with closing(claim_devices(None)) as claim:
            device = claim.groups[0][0]
            yield finding_of("packed scores", partial(numerics.packing, device))
            yield finding_of("bfloat16", partial(numerics.bfloat16, device))
            yield finding_of("FlexAttention", partial(numerics.flex_attention, device))
            yield finding_of("memory plan", partial(numerics.memory_plan, device, folder))
            release_memory()
        commands = Commands(folder, device)
        for name, check in {
            "train-rm": commands.training,
            "FSDP": commands.sharding,
            "two stages in a pipe": commands.pipe,
            "sampling with vLLM": commands.vllm,
            "a kill and a resume": commands.resuming,
            "online training": commands.online_training,
        }.items():
            try:
                yield finding_of(name, check)
            finally:
                commands.stop()
