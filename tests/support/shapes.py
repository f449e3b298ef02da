"""Folders that hold only the configuration of a model of a published size."""

from transformers import AutoConfig

SIZE_NAMES = ("hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads", "num_key_value_heads")
# Qwen2.5's sizes, with each one's vocabulary and whether its output layer is tied.
SIZES = {
    "1.5B": ((1536, 8960, 28, 12, 2), 151936, True),
    "7B": ((3584, 18944, 28, 28, 4), 152064, False),
    "72B": ((8192, 29568, 80, 64, 8), 152064, False),
}


def config_of(size, **overrides):
    sizes, vocabulary, tied = SIZES[size]
    given = dict(zip(SIZE_NAMES, sizes, strict=True)) | {"max_position_embeddings": 32768, **overrides}
    return AutoConfig.for_model("qwen2", vocab_size=vocabulary, tie_word_embeddings=tied, **given)


def config_folder(parent, size, **overrides):
    config_of(size, **overrides).save_pretrained(parent / size)
    return str(parent / size)


SHAPES = {"random-small": (512, 2560, 2, 4, 1), "random-7b": SIZES["7B"][0]}


def random_config(name, vocabulary):
    return AutoConfig.for_model(
        "qwen2", vocab_size=vocabulary, pad_token_id=2, **dict(zip(SIZE_NAMES, SHAPES[name], strict=True))
    )
