"""Takes the folders out of the file and model names in a page or a plot, which is made to be shared."""

import re
from pathlib import Path

from pprmctl.masking import masked_urls

_ABSOLUTE_PATH = re.compile(r"(?<![^\s'\"=(])(?:/[^\s/'\"@]+){2,}/?")


class LocalPaths:
    """Makes a path in the current folder relative. Any other becomes its last name, numbered if that is taken."""

    def __init__(self) -> None:
        self._by_name: dict[str, list[Path]] = {}

    def _short(self, found: re.Match[str]) -> str:
        namesakes = self._by_name.setdefault((path := Path(found[0])).name, [])
        namesakes += [] if path in namesakes else [path]
        return f"{path.name} ({place + 1})" if (place := namesakes.index(path)) else path.name

    def shortened(self, text: str) -> str:
        """Returns the text without local folders, and without any secret in a URL."""
        if (here := Path.cwd()).name:
            text = re.sub(rf"(?<![^\s'\"=(]){re.escape(str(here))}/", "", text)
        # A user's name may hold a space, at which the pattern would stop.
        return masked_urls(_ABSOLUTE_PATH.sub(self._short, text.replace(f"{Path.home()}/", "/home/")))
