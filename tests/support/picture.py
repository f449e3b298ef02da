"""Takes the README's picture from a finished demo: `python -m tests.support.picture pprmctl-demo`.

It needs Playwright.
"""

import io
import sys
from pathlib import Path

from PIL import Image

from tests.support.browsing import chromium, opened

PICTURE = Path(__file__).parents[2] / "docs" / "report.png"


def main(folder):
    page = Path(folder, "report.html").resolve()
    with chromium() as browser, opened(browser, page, viewport={"width": 900, "height": 900}) as tab:
        plot = tab.locator("#part-1 figure").first.screenshot()
        tab.select_option("#file", "combined.jsonl")
        tab.select_option("#show", "wrong")
        solution = tab.locator("article", has=tab.locator(".reason")).first.screenshot()
    top, bottom = (Image.open(io.BytesIO(shot)) for shot in (plot, solution))
    picture = Image.new("RGB", (max(top.width, bottom.width), top.height + 12 + bottom.height), "white")
    picture.paste(top, (0, 0))
    picture.paste(bottom, (0, top.height + 12))
    picture.quantize(128).save(PICTURE, optimize=True)


if __name__ == "__main__":
    main(sys.argv[1])
