"""Opens a page in Chromium, and keeps what it should never do."""

import contextlib
import shutil

# Without these, Chromium calls its maker's servers as it starts.
QUIET = ["--disable-quic", "--no-first-run", "--disable-background-networking", "--disable-component-update"]


@contextlib.contextmanager
def chromium():
    """Yields the Chromium that is on PATH, or else the one that `playwright install chromium` fetched."""
    from playwright.sync_api import sync_playwright

    program = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=["--disable-gpu", *QUIET])
        with contextlib.closing(browser):
            yield browser


@contextlib.contextmanager
def opened(browser, path, **options):
    """Yields the tab. It fails afterwards if the page logged an error or asked for anything but itself."""
    faults, tab = [], browser.new_page(offline=True, **options)
    tab.on("console", lambda message: message.type in ("error", "warning") and faults.append(message.text))
    tab.on("pageerror", lambda error: faults.append(str(error)))
    tab.on("request", lambda request: request.url.partition("#")[0] == path.as_uri() or faults.append(request.url))
    tab.goto(path.as_uri())
    yield tab
    tab.close()
    assert faults == []
