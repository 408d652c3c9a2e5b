"""Times the first screen of a 7,500-message HTML export in Chromium, against that of a 100-message one.

python -m benchmarks.first_screen

The first screen is there when messages are painted and the page's script has taken charge. Exits 1 past the limit.
"""

import os
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import Browser

from benchmarks.profile import generate
from bridge import LibraryConfig, export_session, get_session
from tests.history.viewer.browsing import chromium

BUBBLES = (309, 23_434)  # which fold into 100 messages and 7,500
RATIO = 3
RUNS = 5
# The page's own clock starts with the navigation. A frame has been painted once the next one is asked for.
WATCH = """
window.firstScreen = new Promise((resolve) => {
  const look = () => requestAnimationFrame(
    document.querySelector(".message.current") ? () => resolve(performance.now()) : look
  );
  requestAnimationFrame(look);
});
window.whole = new Promise((resolve) => addEventListener("load", () => resolve(performance.now())));
"""


def open_once(browser: Browser, file: Path) -> tuple[float, float]:
    """Milliseconds until the first screen, and until all of the file has been read."""
    with browser.new_context(viewport={"width": 1400, "height": 900}) as context:
        context.add_init_script(WATCH)
        page = context.new_page()
        page.goto(file.as_uri(), timeout=600_000)
        first, whole = page.evaluate("Promise.all([firstScreen, whole])")
        return first, whole


def main() -> None:
    with chromium() as browser, tempfile.TemporaryDirectory() as folder:
        os.environ.update(HOME=folder, XDG_STATE_HOME=folder)  # for the audit log
        profile = generate(Path(folder, "User"), scale=0.002, workspaces=1, extra=BUBBLES)
        config = LibraryConfig(profile.user_dir)
        files = [export_session(each, config, format="html", output=folder) for each in profile.extra_ids]
        runs = [[open_once(browser, file) for file in files] for _ in range(RUNS)]  # by turns, to share any noise
        best = [tuple(map(min, zip(*times, strict=True))) for times in zip(*runs, strict=True)]
        print(f"{'messages':>8}{'MB':>7}{'first screen ms':>17}{'whole file ms':>15}")
        for chat_id, file, (first, whole) in zip(profile.extra_ids, files, best, strict=True):
            count = get_session(chat_id, config).message_count
            print(f"{count:>8,}{file.stat().st_size / 1e6:>7.1f}{first:>17.0f}{whole:>15.0f}")
    ratio = best[1][0] / best[0][0]
    print(f"The first screen takes {ratio:.2f} times as long; the limit is {RATIO}.")
    sys.exit(ratio > RATIO)


if __name__ == "__main__":
    main()
