"""Finds a problem's images, and brings them into its record as data URLs.

A record is not trusted: it may name only files in the data's own folder, and no URL, unless the user allows more.
"""

import base64
import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from pprmctl.errors import RecordError, first_line
from pprmctl.files.settings import InputSettings
from pprmctl.records.counts import Count, count
from pprmctl.records.fields import Record
from pprmctl.records.images import MOST_BYTES, as_data_url, image_bytes, image_references, inline_image, with_caption

# What a stage does with images. shown: its model needs them. carried: it loads those that it may, and a later stage
# refuses the others. unseen: its model reads their caption. dropped: so too, and they are taken off the record.
ImageUse = Literal["shown", "carried", "unseen", "dropped"]

_FETCH_SECONDS = 60
_REMEDY = "or read the problems with `images='captions'` or `images='ignore'`"


def _stored_image(value: Any) -> str | None:
    """An image as a table holds it: a cell of `datasets` or of Parquet, or an image of Pillow's."""
    if hasattr(value, "getpixel"):
        (value if value.mode in ("1", "L", "P", "RGB", "RGBA") else value.convert("RGB")).save(
            buffer := io.BytesIO(), "PNG"
        )
        return as_data_url(buffer.getvalue())
    if isinstance(value, dict) and value.keys() == {"bytes", "path"}:
        if not isinstance(content := value["bytes"], bytes):
            return str(value["path"]) if value["path"] else None
        # Sound, or a damaged image, stays with its problem, so that no model is asked without it.
        return as_data_url(content) or f"data:application/octet-stream;base64,{base64.b64encode(content).decode()}"
    return as_data_url(value) if isinstance(value, bytes) else None


def with_image_columns(row: Any) -> Any:
    """Moves the columns of a table's row that hold images to `images`, in a form that JSON has."""
    if not isinstance(row, dict):
        return row
    cells = {name: value if isinstance(value, list) else [value] for name, value in row.items()}
    firsts = {name: next((item for item in items if item is not None), None) for name, items in cells.items()}
    found = {name: list(map(_stored_image, items)) for name, items in cells.items() if _stored_image(firsts[name])}
    if not found:
        return row
    images = [image for column in found.values() for image in column if image]
    return {**{name: value for name, value in row.items() if name not in found}, "images": images}


def _read_file(name: str, folders: Sequence[Path]) -> bytes:
    for folder in folders:
        for path in ((folder / name).resolve(), (folder / "images" / name).resolve()):
            if any(path.is_relative_to(each.resolve()) for each in folders) and path.is_file():
                with path.open("rb") as file:
                    return file.read(MOST_BYTES + 1)
    raise RecordError(
        f"the image {name!r:.80} is no file inside {', '.join(map(str, folders)) or 'a folder that may be read'}; "
        f"name its folder with `image_folder=`, {_REMEDY}"
    )


def _fetch(url: str) -> bytes:
    import httpx

    content = bytearray()
    try:
        with httpx.stream("GET", url, follow_redirects=True, timeout=_FETCH_SECONDS) as reply:
            for chunk in reply.raise_for_status().iter_bytes():
                if len(content := content + chunk) > MOST_BYTES:
                    break
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise RecordError(f"cannot fetch the image {url!r:.80} ({first_line(error)})") from None
    return bytes(content)


def _loaded(reference: str, folders: Sequence[Path], settings: InputSettings) -> str:
    if inline := inline_image(reference):
        content = image_bytes(inline)
    elif reference.lower().startswith(("http://", "https://")):
        if not settings.fetch_images:
            raise RecordError(f"the image {reference!r:.80} is a URL; allow that with `fetch_images=True`, {_REMEDY}")
        content = _fetch(reference)
    else:
        try:
            content = _read_file(reference.removeprefix("file://"), folders)
        except (OSError, ValueError, RuntimeError) as error:
            raise RecordError(f"cannot read the image {reference!r:.80} ({first_line(error)})") from None
    if len(content) > MOST_BYTES:
        raise RecordError(f"the image {reference!r:.80} is larger than the limit of {MOST_BYTES:,} bytes")
    if (url := as_data_url(content)) is None:
        raise RecordError(
            f"the image {reference!r:.80} is not a whole PNG, JPEG, WebP, GIF, BMP or TIFF file; mend it, {_REMEDY}"
        )
    return url


def _without_images(record: Record) -> Record:
    """An empty `images` hides the other columns from later stages too."""
    return {**record, "images": [], **({"unused_images": record["images"]} if record.get("images") else {})}


def with_images_read(record: Record, use: ImageUse | None, folders: Sequence[Path], settings: InputSettings) -> Record:
    """Returns the record as a stage needs it: with its images loaded, or their caption in its problem, or as it is."""
    if (use is None and settings.images == "show") or not (references := image_references(record)):
        return record
    if settings.images == "ignore":
        count(Count.IGNORED_IMAGES)
        return _without_images(record)
    if settings.images == "captions" or use not in ("shown", "carried"):
        captioned = with_caption(record)
        count(Count.CAPTIONED)
        return captioned if use == "unseen" and settings.images == "show" else _without_images(captioned)
    try:
        loaded = [_loaded(each, [*folders, *map(Path, settings.image_folder)], settings) for each in references]
    except RecordError:
        if use == "shown":
            raise
        return record
    if all(map(inline_image, references)):
        return record
    return {**record, "images": loaded, **({"image_names": record["images"]} if record.get("images") else {})}
