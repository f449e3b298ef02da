"""Small stand-ins for what cannot be had here: PairRM, a task of the harness's, Isabelle, and a vision model."""

import base64
import io
import json
import string
from concurrent.futures import Future

import pprmctl
from tests.support.helpers import write_jsonl

SMOL_VLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
PAIR_MARKERS = ("<|source|>", "<|candidate1|>", "<|candidate2|>")


def png(colour="red", size=(16, 16)):
    from PIL import Image

    Image.new("RGB", size, colour).save(buffer := io.BytesIO(), "PNG")
    return buffer.getvalue()


def data_url(colour="red"):
    return f"data:image/png;base64,{base64.b64encode(png(colour)).decode()}"


def save_pair_rm(folder):
    """Random weights under the names in llm-blender/PairRM-hf, made without our class. A token is a character."""
    import torch
    from safetensors.torch import save_file
    from tokenizers import Regex, Tokenizer, models, pre_tokenizers, processors
    from transformers import DebertaV2Config, DebertaV2Model, PreTrainedTokenizerFast

    names = ["[PAD]", "[CLS]", "[SEP]", "[UNK]", *string.printable]
    plain = Tokenizer(models.WordLevel({name: number for number, name in enumerate(names)}, "[UNK]"))
    plain.pre_tokenizer = pre_tokenizers.Split(Regex(r"[\s\S]"), "isolated")
    plain.post_processor = processors.TemplateProcessing("[CLS] $A [SEP]", special_tokens=[("[CLS]", 1), ("[SEP]", 2)])
    roles = dict(zip(("pad_token", "cls_token", "sep_token", "unk_token"), names, strict=False))
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=plain, **roles)
    tokenizer.add_tokens(list(PAIR_MARKERS))
    numbers = tokenizer.convert_tokens_to_ids(list(PAIR_MARKERS))
    markers = dict(zip(("source_prefix_id", "cand1_prefix_id", "cand2_prefix_id"), numbers, strict=True))
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 32}
    relative = {"relative_attention": True, "position_biased_input": False, "pos_att_type": ["p2c", "c2p"]}
    config = DebertaV2Config(
        vocab_size=len(tokenizer), n_tasks=1, drop_out=0.05, initializer_range=0.5, **markers, **sizes, **relative
    )
    config.position_buckets, config.architectures = 32, ["DebertaV2PairRM"]
    torch.manual_seed(0)
    parts = {
        "pretrained_model": DebertaV2Model(config),
        "head_layer.1": torch.nn.Linear(32, 16),
        "head_layer.4": torch.nn.Linear(16, 1),
    }
    config.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    weights = {f"{name}.{key}": value for name, part in parts.items() for key, value in part.state_dict().items()}
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    return folder


def write_harness_task(folder, name="sums", rows=None):
    """A multiple-choice task over a local file. Each row has a `question`, `choices` and the right one's `label`."""
    folder.mkdir(parents=True, exist_ok=True)
    sums = [{"question": f"{n}+1+1+1:{n}+1=", "choices": ["0", str(n + 1)], "label": 1} for n in range(1, 7)]
    data = write_jsonl(folder / f"{name}.jsonl", rows or sums)
    task = {
        "task": name,
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": str(data.resolve())}},
        "test_split": "test",
        "output_type": "multiple_choice",
        "doc_to_text": "question",
        "doc_to_choice": "choices",
        "doc_to_target": "label",
        "target_delimiter": "",
        "metric_list": [{"metric": "acc", "aggregation": "mean", "higher_is_better": True}],
    }
    (folder / f"{name}.yaml").write_text(json.dumps(task))
    return folder


# Its messages have the form that `isabelle build` gives them in users' published logs, latest line first.
_ISABELLE = r"""#!/bin/sh
for folder; do :; done
[ "$1" = build ] && grep -q '^session Proof = ' "$folder/ROOT" || exit 2
echo "Running Proof ..."
grep -q 'by slow' "$folder/Solution.thy" && { echo "*** Timeout"; exit 142; }
lines=$(grep -n 'by fail' "$folder/Solution.thy" | cut -d: -f1 | sort -rn)
[ -z "$lines" ] && { echo "Finished Proof (0:00:03 elapsed time)"; exit 0; }
echo 'Proof FAILED (see also "isabelle build_log -H Error Proof")'
for line in $lines; do
  echo "*** Failed to apply initial proof method (line $line of \"~/proof/Solution.thy\"):"
  echo "*** goal (1 subgoal):"
  echo "***  1. False"
  echo "*** At command \"by\" (line $line of \"~/proof/Solution.thy\")"
done
echo "Unfinished session(s): Proof"
exit 1
"""


def write_isabelle(folder):
    """A script that fails each line with `by fail`, times out on `by slow`, and accepts the rest."""
    (program := folder / "bin" / "isabelle").parent.mkdir(parents=True, exist_ok=True)
    program.write_text(_ISABELLE)
    program.chmod(0o755)
    return program


def save_tiny_vision_model(folder):
    """SmolVLM's architecture, processor and chat template, with random weights and images of four tokens."""
    import torch
    from transformers import AutoConfig, AutoModelForImageTextToText, AutoProcessor

    config, processor = AutoConfig.from_pretrained(SMOL_VLM), AutoProcessor.from_pretrained(SMOL_VLM)
    small = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
    config.text_config.update({**small, "num_key_value_heads": 2, "head_dim": 16, "initializer_range": 0.3})
    config.vision_config.update({**small, "image_size": 128, "initializer_range": 0.3})
    images = processor.image_processor
    images.do_image_splitting, images.size, images.max_image_size = False, {"longest_edge": 128}, {"longest_edge": 128}
    processor.image_seq_len = 4
    torch.manual_seed(0)
    AutoModelForImageTextToText.from_config(config, dtype=torch.float32).save_pretrained(folder)
    processor.save_pretrained(folder)
    return folder


class Scripted(pprmctl.Generator):
    """Replies with the same text to everything, and keeps the requests."""

    def __init__(self, text, can_continue=True):
        self.text, self.can_continue, self.requests = text, can_continue, []

    def submit(self, request):
        self.requests.append(request)
        future = Future()
        future.set_result([pprmctl.Completion(self.text, 5, "stop")] * request.n)
        return future


VLLM_ON_A_CPU = {
    "VLLM_CPU_KVCACHE_SPACE": "2",
    "VLLM_CPU_OMP_THREADS_BIND": "0-1",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "VLLM_NO_USAGE_STATS": "1",
}
