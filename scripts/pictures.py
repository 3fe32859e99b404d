"""`python -m scripts.pictures` redraws those of the manual's pictures that are stale, with the Chromium on PATH.

Pixels differ between machines, so a picture is known by a hash of the page that it was drawn from.
"""

import asyncio
import hashlib
import json
import shutil
import sys
from pathlib import Path

from playwright import sync_api

from kubectl_gpu_top.core.answers.selection import Selection
from kubectl_gpu_top.files import snapshots
from kubectl_gpu_top.tui import app, frames
from scripts import examples

DOCS = Path(__file__).parents[1] / "docs"
HASHES = DOCS / "pictures.json"
_TERMINAL_SIZE = (160, 30)
_WIDTH, _GREATEST_HEIGHT = 1240, 1600


def pages() -> dict[str, str]:
    """Returns the HTML of each picture, by the picture's file name."""
    with examples.client_process() as client:
        return {
            "tui.png": client.submit(_live_view).result(),
            "audit.png": client.submit(examples.output, "audit --demo -o html").result(),
        }


def stale(current_pages: dict[str, str]) -> list[str]:
    """Returns the pictures that are missing, or were drawn from another page."""
    drawn_from = json.loads(HASHES.read_text(encoding="utf-8"))
    return [
        name
        for name, page in current_pages.items()
        if drawn_from.get(name) != _hash(page) or not (DOCS / name).exists()
    ]


def _hash(page: str) -> str:
    return hashlib.sha256(page.encode()).hexdigest()


def _live_view() -> str:
    """Returns a page that holds the first screen of `tui --demo`."""
    frame = frames.Builder(Selection()).build(snapshots.demo())
    view = app.LiveView(lambda: frame, 3600, "SAMPLE DATA")

    async def screenshot() -> str:
        async with view.run_test(size=_TERMINAL_SIZE) as pilot:
            while not (view.frame.summary or view.frame.trouble):
                await pilot.pause(0.01)
            for _ in range(10):  # Each round passes the pending messages on by one widget.
                await pilot.pause(0)
            await pilot.pause()
            return view.export_screenshot(title="kubectl gpu-top tui --demo", simplify=True)

    return '<!doctype html><body style="margin: 0">' + asyncio.run(screenshot())


def _draw(name: str, html: str) -> None:
    chromium = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if chromium is None:
        sys.exit(f"Redrawing docs/{name} needs Chromium or Chrome on PATH: apt-get install chromium fonts-liberation")
    with sync_api.sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu", "--disable-quic"])
        page = browser.new_page(offline=True, viewport={"width": _WIDTH, "height": 1})
        page.route("**", lambda request: request.abort())  # Textual's screenshot names a font on the web.
        page.set_content(html)
        top: sync_api.FloatRect = {"x": 0, "y": 0, "width": _WIDTH, "height": _GREATEST_HEIGHT}
        page.screenshot(path=DOCS / name, full_page=True, clip=top)


def redraw() -> None:
    current_pages = pages()
    for name in stale(current_pages):
        _draw(name, current_pages[name])
    hashes = {name: _hash(page) for name, page in current_pages.items()}
    HASHES.write_text(json.dumps(hashes, indent=2) + "\n", encoding="utf-8")


if __name__ == "__main__":
    redraw()
