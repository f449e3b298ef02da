"""SHIM: delete this file. See pprmctl.models.language_model."""

from collections.abc import Callable
from typing import Any

from pprmctl.models.language_model import LanguageModel, _prefers_chat_route, _tokenizer_unless_hosted, language_model

prefers_chat_route, tokenizer_unless_hosted = _prefers_chat_route, _tokenizer_unless_hosted
__all__ = ["GeneratorPlan", "LanguageModel", "prefers_chat_route", "tokenizer_unless_hosted"]


class GeneratorPlan:
    """SHIM."""

    def __init__(self, settings: Any, engine: Any, wait: Callable[[], None], *, chat: bool = False) -> None:
        self.settings, self._engine = settings, engine
        self.policy = language_model(settings, engine, chat=chat)
        self.name, self.revision, self.takes_gpus = self.policy.name, self.policy.revision, self.policy.takes_gpus
        if self.takes_gpus:
            wait()

    def require_continuing(self) -> None:
        """SHIM."""
        if hasattr(self.policy, "_must_continue"):
            self.policy._must_continue = True
        else:
            language_model(self.settings, self._engine, must_continue=True)

    def start(self) -> Any:
        """SHIM."""
        return self.policy

    def __enter__(self) -> Any:
        return self.policy.__enter__()

    def __exit__(self, *_: object) -> None:
        self.policy.__exit__()
