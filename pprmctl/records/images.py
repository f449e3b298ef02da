"""A problem's images, as records and chat messages hold them."""

import base64
import binascii
import io
import re
from typing import Any

from pprmctl.errors import RecordError
from pprmctl.records.fields import Record

MOST_BYTES = 20 << 20
# In order of preference.
_FIELDS = ("images", "image", "image_path", "image_url")
_FORMATS = ("PNG", "JPEG", "WEBP", "GIF", "BMP", "TIFF")
# How the commonest formats begin in base64, which is how VLMEvalKit's tables hold them.
_BARE = {"iVBORw0KGgo": "png", "/9j/": "jpeg", "R0lGOD": "gif", "UklGR": "webp"}
_LIST_OF_TEXTS = re.compile(r"""\[\s*(?:["'].*["']\s*)?\]""", re.DOTALL)


def _reference(value: Any) -> str:
    while isinstance(value, dict):
        value = next(filter(None, map(value.get, ("bytes", "url", "image_url", "image", "path"))), None)
    return str(value).strip()


def image_references(record: Record) -> list[str]:
    """Lists what a record gives for each of its images: a file's name, a URL or the image itself."""
    given = next((record[name] for name in _FIELDS if record.get(name) is not None), None)
    if isinstance(given, str) and _LIST_OF_TEXTS.fullmatch(given):  # a spreadsheet's cell
        given = re.findall(r"""["']([^"']+)["']""", given)
    if not isinstance(given, str | list | dict):
        return []
    return [_reference(each) for each in (given if isinstance(given, list) else [given]) if each]


def inline_image(reference: str) -> str | None:
    """Returns the data URL of an image that a reference holds itself; None for a file's name or another URL."""
    if reference.startswith("data:"):
        return reference
    kind = next((kind for start, kind in _BARE.items() if reference.startswith(start) and "." not in reference), None)
    return kind and f"data:image/{kind};base64,{reference}"


def image_bytes(url: str) -> bytes:
    """Returns the content of a data URL."""
    try:
        return base64.b64decode(url.partition(",")[2])
    except (binascii.Error, ValueError):
        raise RecordError(f"the image {url!r:.40} is not valid base64; was it cut short?") from None


def opened_image(content: bytes) -> Any:
    """Decodes an image with Pillow, in the few formats that need no other program."""
    from PIL import Image

    image = Image.open(io.BytesIO(content), formats=_FORMATS)
    image.load()
    return image


def as_data_url(content: bytes) -> str | None:
    """Returns an image's bytes as a data URL, or None if they are no whole image."""
    from PIL import Image

    try:
        kind = opened_image(content).format.lower().replace("mpo", "jpeg")
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError):
        return None
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def caption_of(record: Record) -> str | None:
    """Returns the text that stands for a problem's images, if it has a caption."""
    caption = record.get("image_caption")
    return (
        f"The figure shows the following. {caption.strip()}" if isinstance(caption, str) and caption.strip() else None
    )


def with_caption(record: Record) -> Record:
    """Returns the record with its images' caption before its problem, for a model that takes only text."""
    if not image_references(record):
        return record
    if not (caption := caption_of(record)):
        raise RecordError(
            "only text can be read here, and the problem has an image without an `image_caption`; add one, or use "
            "`images='ignore'`"
        )
    problem = record.get("problem") or ""
    return record if problem.startswith(caption) else {**record, "problem": f"{caption}\n\n{problem}"}


def with_images(text: str, problem: Record) -> str | list[Record]:
    """Returns the content of a user's turn: the text, after the problem's images if it has any.

    The first image carries the caption, for a model that turns out to take only text.
    """
    if not (references := image_references(problem)):
        return text
    if None in (urls := list(map(inline_image, references))):
        raise RecordError("the problem's images have not been loaded; read it with `pprmctl.data` first")
    parts: list[Record] = [{"type": "image_url", "image_url": {"url": url}} for url in urls]
    parts[0] |= {"caption": caption} if (caption := caption_of(problem)) else {}
    return [*parts, {"type": "text", "text": text}]
