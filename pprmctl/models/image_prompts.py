"""Chats that hold images: what each kind of engine is given for them."""

from collections.abc import Sequence
from typing import Any

from pprmctl.errors import PprmctlError, RecordError, first_line
from pprmctl.models.prompts import Prompt, SpecialTokenEscaper
from pprmctl.models.settings import ModelSettings
from pprmctl.records.counts import Count, count
from pprmctl.records.images import image_bytes, opened_image
from pprmctl.tasks.task import Message


def _parts(turn: Message) -> list[Message]:
    return [{"type": "text", "text": turn["content"]}] if isinstance(turn["content"], str) else turn["content"]


def _is_image(part: Message) -> bool:
    return bool(part.get("type") == "image_url")


def images_in(messages: Sequence[Message]) -> list[str]:
    """Lists the URLs of a chat's images."""
    listed = (turn["content"] for turn in messages if not isinstance(turn["content"], str))
    return [part["image_url"]["url"] for parts in listed for part in parts if _is_image(part)]


def _as_text(parts: list[Message]) -> str:
    """A problem that has been scored holds its caption already."""
    text = "\n\n".join(part["text"] for part in parts if part.get("text"))
    captions = [part["caption"] for part in parts if part.get("caption") and part["caption"] not in text]
    return "\n\n".join(filter(None, [*captions, text]))


def without_images(messages: Sequence[Message]) -> list[Message]:
    """Returns a chat with text alone, in which images give way to any caption."""
    return [{**turn, "content": _as_text(_parts(turn))} for turn in messages]


def captioned(messages: Sequence[Message], model: str) -> list[Message]:
    """Returns a chat for a model that takes only text. Raises `RecordError` if its images have no caption."""
    if not any(part.get("caption") for turn in messages for part in _parts(turn)):
        raise RecordError(
            f"{model} takes only text, and the problem has an image without an `image_caption`; use a vision-language "
            "model, or `images='ignore'`"
        )
    count(Count.CAPTIONED_REQUESTS)
    return without_images(messages)


def for_a_server(messages: Sequence[Message]) -> list[Message]:
    """Returns a chat as OpenAI's protocol has it, which is without captions."""
    if not images_in(messages):
        return list(messages)
    plain = ([{key: part[key] for key in part if key != "caption"} for part in _parts(turn)] for turn in messages)
    return [
        turn if isinstance(turn["content"], str) else {**turn, "content": parts}
        for turn, parts in zip(messages, plain, strict=True)
    ]


def pictures(urls: Sequence[str]) -> list[Any]:
    """Decodes data URLs into RGB images of Pillow's. What is transparent turns white, as on a page."""
    from PIL import Image, ImageOps

    try:
        found = [ImageOps.exif_transpose(opened_image(image_bytes(url))).convert("RGBA") for url in urls]
    except OSError as error:
        raise RecordError(f"an image must be a data URL of a whole image ({first_line(error):.60})") from None
    return [Image.alpha_composite(Image.new("RGBA", each.size, "white"), each).convert("RGB") for each in found]


def sees_images(config: Any) -> bool:
    """Says whether a model's configuration is that of a vision-language model."""
    from transformers import MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING

    return getattr(config, "vision_config", None) is not None and type(config) in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING


def load_processor(settings: ModelSettings) -> Any:
    """Loads what turns a vision-language model's text and images into its input."""
    from transformers import AutoProcessor

    try:
        return AutoProcessor.from_pretrained(
            settings.model, revision=settings.revision, trust_remote_code=settings.trust_remote_code
        )
    except (ImportError, OSError, ValueError) as error:
        raise PprmctlError(
            f"cannot load the image processor of {settings.model} ({first_line(error)}); many need torchvision"
        ) from error


class ImagePrompter:
    """Renders a chat with images in a model's own format. Each image is one placeholder, which the engine expands."""

    def __init__(self, processor: Any) -> None:
        self._processor, placeholder = processor, str(getattr(processor, "image_token", None) or "")
        self._escape = SpecialTokenEscaper(processor.tokenizer, placeholder)
        self._escape_reply = SpecialTokenEscaper(processor.tokenizer, placeholder, keep_thinking=True)

    def _part(self, part: Message) -> Message:
        return {"type": "image"} if _is_image(part) else {"type": "text", "text": self._escape(part["text"])}

    def __call__(self, messages: Sequence[Message], reply_start: str = "") -> Prompt:
        """Returns the prompt that opens the assistant's turn after `messages`, and continues `reply_start`."""
        chat = [{"role": turn["role"], "content": list(map(self._part, _parts(turn)))} for turn in messages]
        text = self._processor.apply_chat_template(chat, add_generation_prompt=True) + self._escape_reply(reply_start)
        ids = self._processor.tokenizer.encode(text, add_special_tokens=False, verbose=False)
        return Prompt(text, ids, tuple(images_in(messages)))
