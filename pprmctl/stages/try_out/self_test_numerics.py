"""The checks of the self-test that run in this process: packing, kernels, number formats and the memory plan."""

import random
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForTokenClassification

from pprmctl.models.devices.claims import choose_dtype, release_memory
from pprmctl.models.devices.gpus import GIB
from pprmctl.models.devices.measuring import CudaMemory, TensorMemory
from pprmctl.models.devices.memory_plan import Box
from pprmctl.models.reward.packing.encoding import TokenTree
from pprmctl.models.reward.packing.network import RewardNetwork
from pprmctl.models.reward.packing.packs import PackedRow, flatten_tree
from pprmctl.models.settings import ModelSettings, PackingSettings
from pprmctl.stages.try_out.doctor_checks import CheckSkippedError, expect
from pprmctl.stages.try_out.tiny_models import save_tiny_model, tiny_config
from pprmctl.training.reward.memory import RewardJob
from pprmctl.training.reward.settings import OptimiserSettings
from pprmctl.training.reward.trainable import TrainableModel
from pprmctl.training.world import World

_ARCHITECTURES = ("qwen2", "llama")
_PATHS = [(0,), (0, 1), (0, 1, 2), (0, 1, 3), (0, 4), (0, 4, 5), (0, 4, 5, 6)]
_FLOAT32_TOLERANCE, _BFLOAT16_TOLERANCE, _PLAN_TOLERANCE = 2e-3, 0.1, 0.15


def _tree(node_tokens: int) -> TokenTree:
    draws = random.Random(0)
    return TokenTree([draws.choices(range(1, 256), k=node_tokens) for _ in _PATHS], _PATHS)


def _network(architecture: str, device: torch.device, dtype: torch.dtype, packing: PackingSettings) -> RewardNetwork:
    torch.manual_seed(0)
    model = AutoModelForTokenClassification.from_config(tiny_config(architecture))
    return RewardNetwork(model.to(device, dtype).eval(), packing)


def _rewards_and_gradient(network: RewardNetwork, *, packed: bool) -> list[torch.Tensor]:
    tree, nodes = _tree(70), range(len(_PATHS))
    if packed:
        rewards = network.node_rewards([flatten_tree(tree, nodes)])
    else:
        rewards = torch.stack([network.node_rewards([flatten_tree(tree, _PATHS[node])])[-1] for node in nodes])
    [gradient] = torch.autograd.grad(rewards.sum(), network.model.get_input_embeddings().weight)
    return [rewards.detach(), gradient.float()]


def _compared(device: torch.device, dtype: torch.dtype, attention: Any, tolerance: float) -> str:
    """Compares a packed tree with its paths one by one in float32, forwards and backwards."""
    errors = []
    for architecture in _ARCHITECTURES:
        network = _network(architecture, device, dtype, PackingSettings(attention=attention))
        used = network.backbone.attention
        expect(network.pack_tokens > 0 and attention in ("auto", used), "it failed its trial; see the warning above")
        plain = _network(architecture, device, torch.float32, PackingSettings(pack=False))
        pairs = zip(
            _rewards_and_gradient(network, packed=True), _rewards_and_gradient(plain, packed=False), strict=True
        )
        errors += [(found - expected).norm() / expected.norm() for found, expected in pairs]
    error = float(torch.stack(errors).max())
    return expect(error < tolerance, f"{used} attention: rewards and gradients are within {error:.0e} of unpacked ones")


def packing(device: torch.device) -> str:
    """Checks packed scores in float32, without FlexAttention."""
    return _compared(device, torch.float32, "auto" if device.type == "cpu" else "dense", _FLOAT32_TOLERANCE)


def bfloat16(device: torch.device) -> str:
    """Checks packed scores in bfloat16."""
    if device.type == "mps" or (device.type == "cuda" and choose_dtype("auto", device) != torch.bfloat16):
        raise CheckSkippedError("this device is not given it by default")
    return _compared(device, torch.bfloat16, "dense", _BFLOAT16_TOLERANCE)


def flex_attention(device: torch.device) -> str:
    """Checks FlexAttention in the device's usual number format."""
    if device.type != "cuda":
        raise CheckSkippedError("it needs a GPU")
    return _compared(device, choose_dtype("auto", device), "flex", _BFLOAT16_TOLERANCE)


def two_updates(trainable: TrainableModel, row: PackedRow) -> None:
    """Trains until the peak of memory: Adam's moments exist, and a pass adds to the gradients of the one before."""
    optimiser = torch.optim.AdamW([{"params": [value]} for value in trainable.parameters.values()], fused=True)
    for passes in (1, 2):
        for _ in range(passes):
            with trainable.autocast():
                rewards = trainable.network.node_rewards([row])
            rewards.sum().backward()
        optimiser.step()
        optimiser.zero_grad()


def memory_plan(device: torch.device, folder: Path) -> str:
    """Compares the plan of `train-rm` with the peak of real updates, in full and with LoRA."""
    if device.type == "mps":
        raise CheckSkippedError("there is no plan for MPS")
    on_gpu, ratios = device.type == "cuda", {}
    config = tiny_config("qwen2", 1024, 12) if on_gpu else tiny_config("qwen2", 128, 6)
    dtype: Any = "bfloat16" if choose_dtype("auto", device) == torch.bfloat16 else "float32"
    model = ModelSettings(str(save_tiny_model(folder / "measured", config)), dtype=dtype)
    row = flatten_tree(_tree(512 if on_gpu else 64), range(len(_PATHS)) if on_gpu else _PATHS[-1])
    passes = PackingSettings(batch_tokens=len(row.ids))
    for name, lora in (("full", False), ("LoRA", True)):
        optimiser = OptimiserSettings(lora=lora, gradient_checkpointing=not lora)
        planned = RewardJob.of(model, optimiser, passes, 1, 1).plan(Box(1, 80 * GIB, 80 * GIB)).peak
        release_memory()
        with CudaMemory(device) if on_gpu else TensorMemory() as memory:
            two_updates(TrainableModel(model, optimiser, passes, World(device)), row)
            ratios[name] = planned / memory.peak
    found = ", ".join(f"{name} {ratio:.0%}" for name, ratio in ratios.items())
    return expect(all(abs(ratio - 1) <= _PLAN_TOLERANCE for ratio in ratios.values()), f"of the measured peak: {found}")
