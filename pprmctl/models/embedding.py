"""Sentence embeddings through sentence-transformers."""

from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray
from sentence_transformers import SentenceTransformer
from sklearn.preprocessing import normalize
from transformers import AutoModel

from pprmctl.models.devices import choose_dtype, claim_groups, memory_advice
from pprmctl.models.loading import (
    _loading,
    context_length,
    find_file,
    load_config,
    load_tokenizer,
    load_weights,
    refuse_missing,
    revision_of,
)
from pprmctl.models.settings import ModelSettings

_LONGEST_PIECE = 512


def _load(settings: ModelSettings, wait_for_input: Callable[[], None]) -> tuple[SentenceTransformer, str | None]:
    config, tokenizer = load_config(settings), load_tokenizer(settings)
    device = claim_groups(settings.device, wait_for_input)[0][0]
    dtype = choose_dtype(settings.dtype, device)
    missing = load_weights(AutoModel, settings, [device], dtype)[1]  # sentence-transformers does not report these
    refuse_missing(settings.model, {name for name in missing if not name.startswith("pooler.")})
    with _loading(settings.model, "modules"), memory_advice("use a smaller embedding model"):
        network = SentenceTransformer(
            settings.model,
            device=str(device),
            revision=settings.revision,
            trust_remote_code=settings.trust_remote_code,
            model_kwargs={"dtype": dtype},
            processor_kwargs={"pad_token": tokenizer.pad_token or tokenizer.eos_token, "padding_side": "right"},
        )
    if not find_file(settings, "modules.json"):
        # Stored graph weights expect a plain model's mean over the bare text, not a chat turn's last token.
        cast(Any, network[0]).modality_config.pop("message", None)
        cast(Any, network[1]).pooling_mode = "mean"
    network.max_seq_length = min(context_length(config, settings), tokenizer.model_max_length, _LONGEST_PIECE)
    return network, revision_of(config, settings)


class SentenceEmbedder:
    """Embeds texts with the model that `settings` names, or with the `SentenceTransformer` that it holds."""

    def __init__(self, settings: ModelSettings, wait_for_input: Callable[[], None] = lambda: None) -> None:
        self.model, loaded = settings.model, getattr(settings, "loaded", None)
        self._network, self.revision = (
            (loaded, settings.revision) if isinstance(loaded, SentenceTransformer) else _load(settings, wait_for_input)
        )

    def _pieces(self, text: str) -> list[str]:
        """Halves a text until each piece fits: `encode` would cut it silently."""
        tokens = self._network.preprocess([text])["input_ids"].numel()
        if len(text) < 2 or tokens < (self._network.max_seq_length or _LONGEST_PIECE):
            return [text]
        return self._pieces(text[: len(text) // 2]) + self._pieces(text[len(text) // 2 :])

    def embed(self, texts: Sequence[str]) -> NDArray[np.float64]:
        """Returns a unit vector for each text. One that is too long for the model gets the mean over its pieces."""
        split = [self._pieces(text.encode(errors="replace").decode().strip() or ".") for text in texts]
        flat, starts = [piece for pieces in split for piece in pieces], np.cumsum([0, *map(len, split[:-1])])
        with memory_advice("use a smaller embedding model, or lower --max-length"):
            vectors = self._network.encode(flat, prompt="", show_progress_bar=False)
        return np.asarray(normalize(np.add.reduceat(vectors * np.array([[len(piece)] for piece in flat]), starts)))
