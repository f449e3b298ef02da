"""Settings for loading and running models."""

from dataclasses import dataclass
from typing import Literal

from pprmctl.errors import UsageError
from pprmctl.settings import Settings, option

# Qwen2.5-Math was trained under this exact sentence, and other models follow it too.
DEFAULT_SYSTEM = r"Please reason step by step, and put your final answer within \boxed{}."


@dataclass(frozen=True)
class ModelSettings(Settings):
    title = "Model"

    model: str = option("A hub id or a folder.", "-m", "--model", metavar="MODEL")
    revision: str | None = option("The hub branch, tag or commit.", default=None)
    device: str | None = option(
        "cpu, mps, cuda or cuda:N. Default: a free GPU, taken once piped input has ended; else MPS; else the CPU.",
        default=None,
        affects_result=False,
    )
    dtype: Literal["auto", "bfloat16", "float16", "float32"] = option(
        "auto is bfloat16 on a GPU that has it, and float32 on a CPU.", default="auto"
    )
    max_length: int | None = option(
        "The most tokens in a problem and its solution together. Default: the model's context.",
        default=None,
        at_least=2,
    )
    trust_remote_code: bool = option("Run code that ships with the model.", default=False, affects_result=False)


@dataclass(frozen=True)
class EngineSettings(Settings):
    title = "Engine"

    backend: Literal["auto", "vllm", "transformers", "server"] = option(
        "auto is the server with --base-url, vLLM if it is installed and has a device, else transformers.",
        default="auto",
        affects_result=False,
    )
    base_url: str | None = option(
        "An OpenAI-compatible server, as http://HOST:PORT/v1. Its key is read from OPENAI_API_KEY.",
        default=None,
        metavar="URL",
        affects_result=False,
    )
    tokenizer: str | None = option(
        "The hub id or folder with the chat template, if a server knows the model by another name.", default=None
    )
    batch_size: int | None = option(
        "Solutions being sampled at once. Default: 512 on vLLM, 128 on a server, 64 on transformers.",
        default=None,
        at_least=1,
        affects_result=False,
    )
    tensor_parallel: int = option("GPUs that vLLM spreads the model over.", default=1, at_least=1, affects_result=False)
    vllm_args: str | None = option(
        "More arguments for vLLM's engine, as a JSON object.", default=None, metavar="JSON", affects_result=False
    )
    timeout: float = option("Seconds to wait for a server's reply.", default=1800.0, above=0, affects_result=False)
    retries: int = option(
        "Further tries of a failed request, after waits that double up to a minute.",
        default=8,
        at_least=0,
        affects_result=False,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.backend == "server" and not self.base_url:
            raise UsageError("--backend server needs --base-url")
        if self.base_url and self.backend not in ("auto", "server"):
            raise UsageError(f"--base-url means a server, but --backend is {self.backend}; leave one out")
        if self.base_url and not self.base_url.startswith(("http://", "https://")):
            raise UsageError("--base-url must start with http:// or https://")


@dataclass(frozen=True)
class PackingSettings(Settings):
    title = "Packing"

    pack: bool = option(
        "Run a problem's step tree as one sequence, so that a shared prefix is paid for once.",
        "--pack/--no-pack",
        default=True,
        affects_result=False,
    )
    pack_tokens: int | None = option(
        "The most tokens in a packed sequence. Default: the model's width, within 1,024 to 4,096.",
        default=None,
        at_least=1,
        affects_result=False,
    )
    batch_tokens: int | None = option(
        "The most tokens in one forward pass; lower it to save memory. Default: 8,192 on a GPU, else 2,048.",
        default=None,
        at_least=1,
        affects_result=False,
    )
