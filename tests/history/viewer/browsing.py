"""The viewer, Chromium with no way out of loopback, and what the tests in a browser share."""

import asyncio
import subprocess
import sys
import threading
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from bridge import LibraryConfig
from bridge.history.viewer.server import serve
from tests.needs import ROOT, program

FLAGS = [
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@contextmanager
def viewer(*words):
    """Runs the real `ui` command, and yields the address that it prints."""
    command = [sys.executable, "-m", "bridge", "ui", *map(str, words)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=ROOT) as process:
        try:
            yield process.stdout.readline().strip()
        finally:
            process.terminate()


@contextmanager
def viewer_in_thread():
    """The same without the cost of a process."""
    loop, serving = asyncio.new_event_loop(), serve(LibraryConfig())
    address = None

    def run(work):
        return asyncio.run_coroutine_threadsafe(work, loop).result()

    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    try:
        address = run(serving.__aenter__())
        yield address.url
    finally:
        if address:
            run(serving.__aexit__(None, None, None))
        run(loop.shutdown_default_executor())
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


@contextmanager
def chromium():
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=program("chromium"), args=FLAGS) as browser,
    ):
        yield browser


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def write_turns(chat, count):
    """Message 2n is "Prompt n", and the next is "Reply n"."""
    with chat.cursor.batch():
        for number in range(count):
            chat.turn(f"Prompt {number}", f"Reply {number}")
