"""Remakes docs/images from the demo's chats: `python -m tests.history.viewer.screenshot`."""

import os
import tempfile
from pathlib import Path

from tests.history.viewer.browsing import chromium, viewer
from tests.needs import ROOT
from tests.simulators.story import write_history


def main():
    with chromium() as browser, tempfile.TemporaryDirectory() as home:
        os.environ["HOME"] = home
        write_history(Path(home, "User"))
        with viewer("--data-path", home) as url:
            for scheme, name in (("light", "viewer"), ("dark", "viewer-dark")):
                size = {"width": 1400, "height": 880}
                page = browser.new_page(
                    color_scheme=scheme, viewport=size, device_scale_factor=1.5, reduced_motion="reduce"
                )
                page.goto(url)
                page.get_by_role("main").get_by_text("Fix the double charge").click()
                page.wait_for_selector(".message.current")
                while not page.locator(".step.now", has_text="idempotency_key").count():
                    page.keyboard.press("ArrowRight")
                page.locator(".step", has_text="test_a_retried").first.locator("summary").first.click()
                page.evaluate("document.activeElement.blur(); document.querySelector('main').scrollTop = 0")
                page.mouse.move(0, 0)
                page.screenshot(path=ROOT / "docs" / "images" / f"{name}.png")


if __name__ == "__main__":
    main()
