"""The memory plan against the peak of tensors in real updates at 1.5B and 7B, counted under FakeTensorMode."""

import tempfile
from pathlib import Path

from pprmctl.models.devices.gpus import GIB
from tests.support.memory_peaks import policy_peaks, reward_peaks
from tests.support.shapes import config_folder, config_of


def _show(name, planned, peak):
    print(f"{name}: planned {planned / GIB:.1f} GiB, counted {peak / GIB:.1f} ({planned / peak - 1:+.0%})", flush=True)


def main():
    with tempfile.TemporaryDirectory() as parent:
        for size in ("1.5B", "7B"):
            folder = config_folder(Path(parent), size)
            for lora, ranks in ((True, 1), (False, 1), (False, 8)):
                kind = f"{size} {'LoRA' if lora else 'full'} on {ranks}"
                for checkpointing, tokens in ((True, 8192), (False, 4096)):
                    peaks = reward_peaks(folder, lora=lora, checkpointing=checkpointing, tokens=tokens, ranks=ranks)
                    _show(f"train-rm, {kind}, {tokens} tokens{', checkpointing' * checkpointing}", *peaks)
                for online in (True, False):
                    peaks = policy_peaks(config_of(size), lora=lora, online=online, rows=4, tokens=2048, ranks=ranks)
                    _show(f"train-policy {'online' if online else 'on pairs'}, {kind}, 4 x 2048 tokens", *peaks)
