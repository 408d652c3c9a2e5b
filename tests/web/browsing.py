"""The real `ui` command, and Chromium with no way out of loopback."""

import subprocess
import sys
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from tests.needs import ROOT, program

FLAGS = [
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@contextmanager
def viewer(*words):
    """Yields the address that it prints."""
    command = [sys.executable, "-m", "bridge", "ui", *map(str, words)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=ROOT) as process:
        try:
            yield process.stdout.readline().strip()
        finally:
            process.terminate()


@contextmanager
def chromium():
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=program("chromium"), args=FLAGS) as browser,
    ):
        yield browser
