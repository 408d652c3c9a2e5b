"""What the user has copied is either put back after a paste, or holds the paste back."""

import os
import random
import subprocess
from contextlib import nullcontext

import pytest

from bridge.daemon.agents.paste.desktop import worker
from bridge.daemon.agents.paste.desktop.client import connect_desktop
from bridge.daemon.agents.paste.desktop.linux import choose_format
from bridge.daemon.agents.paste.desktop.protocol import CANNOT_RESTORE, DesktopError
from bridge.daemon.agents.paste.input import HOLDS_TEXT
from bridge.daemon.protocols import Outcome, Send
from tests.daemon.agents.paste.desktop import screens
from tests.daemon.agents.paste.desktop.node_window import node_window
from tests.daemon.agents.paste.desktop.page import page_in_window
from tests.daemon.agents.paste.desktop.processes import WAIT_TIMEOUT, output, running, until

PICTURE = b"\x89PNG\r\n\x1a\n" + random.Random(1).randbytes(3_000_000) + b"\n"  # X11 sends this much in pieces
X11_EXTRAS = ["TARGETS", "TIMESTAMP", "MULTIPLE", "SAVE_TARGETS"]


@pytest.mark.parametrize(
    ("offered", "chosen"),
    [
        ([], None),
        (["UTF8_STRING", "STRING", "text/plain;charset=utf-8"], "text/plain"),
        (["UTF8_STRING", "text/html", "chromium/x-web-custom-data"], "text/plain"),
        (["image/jpeg"], "image/jpeg"),
        (["image/png", "image/bmp", "image/tiff", "application/x-qt-image"], "image/png"),
        (["image/png", "text/html", "chromium/x-source-url"], "image/png"),
        (["code/file-list", "chromium/x-internal-source-rfh-token"], "code/file-list"),
    ],
)
def test_a_copy_is_saved_in_the_format_that_carries_it(offered, chosen):
    assert choose_format(offered) == choose_format(X11_EXTRAS + offered) == chosen


@pytest.mark.parametrize(
    "offered",
    [
        ["x-special/gnome-copied-files", "text/uri-list", "UTF8_STRING"],
        ["application/x-openoffice-embed-source-xml", "image/png", "text/plain"],
        ["image/svg+xml", "image/png"],
        ["application/x-krita-node", "image/png"],
        ["x-kde-passwordManagerHint", "text/plain"],
    ],
    ids=["files", "cells", "a drawing", "layers", "a password"],
)
def test_a_copy_that_needs_several_formats_cannot_be_saved(offered):
    with pytest.raises(DesktopError, match="could not be put back"):
        choose_format(offered)


@pytest.fixture(params=["x11", "sway"])
def screen(request):
    request.getfixturevalue(request.param)
    return request.param


@pytest.fixture
async def desk(screen, chats):
    """A chat and its window. On sway, that needs a keyboard and the companion."""
    chat = chats.add()
    with running("wtype", "-s", "600000") if screen == "sway" else nullcontext():
        async with page_in_window() as page, node_window(chat.workspace) as window:
            window.commands["composer.focusComposer"] = lambda chat_id: page.run("input.focus()")
            yield chat, page


def read(name):
    is_wayland = "WAYLAND_DISPLAY" in os.environ
    command = ["wl-paste", "-n", "-t"] if is_wayland else ["xclip", "-selection", "c", "-o", "-t"]
    return subprocess.run([*command, name], capture_output=True, timeout=WAIT_TIMEOUT).stdout


def list_formats():
    return (output("wl-paste", "-l") if "WAYLAND_DISPLAY" in os.environ else read("TARGETS").decode()).splitlines()


async def copy(name, data):
    command = ["wl-copy", "-t"] if "WAYLAND_DISPLAY" in os.environ else ["xclip", "-selection", "c", "-t"]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    subprocess.run([*command, name], input=data, check=True, timeout=WAIT_TIMEOUT, **quiet)
    await until(lambda: read(name) == data)


async def copy_in_browser(page, formats):
    """Press the copy key in the page, which then offers all these formats at once."""
    await page.run(f"""
        file.value = 'x'; file.focus(); file.select();
        addEventListener('copy', (event) => {{
            event.preventDefault();
            for (const [name, data] of Object.entries({formats})) event.clipboardData.setData(name, data);
        }}, {{once: true}})
    """)
    async with connect_desktop() as client:
        await client.prepare_keys()
        await client.press(await client.active_window(), "copy")
    await until(lambda: formats["text/html"].encode() in read("text/html"))


@pytest.mark.slow
async def test_a_picture_comes_back_after_two_replies_and_one_copied_since_is_kept(desk, route):
    chat, page = desk
    await copy("image/png", PICTURE)
    assert (await route.reach(chat)).obstacle is None
    for text in ("one", "two"):
        assert await route.run(chat, Send(text)) == Outcome("sent")
    await until(lambda: len(page.submitted) == 2)
    assert screens.clipboard() == "two"
    await route.settle(chat.id)
    assert "image/png" in list_formats()  # xclip answers for any format
    assert read("image/png") == PICTURE

    assert await route.run(chat, Send("three")) == Outcome("sent")
    await copy("image/png", PICTURE[:100])
    await route.settle(chat.id)
    assert read("image/png") == PICTURE[:100]


@pytest.mark.slow
async def test_a_list_of_files_comes_back_after_a_paste_that_failed(desk, route):
    chat, page = desk
    await copy("code/file-list", b"file:///home/dev/a.txt")  # as from Cursor's explorer
    await page.run("input.textContent = 'a draft'")
    assert await route.run(chat, Send("hello")) == Outcome("refused", HOLDS_TEXT)
    assert read("code/file-list") == b"file:///home/dev/a.txt"
    assert "code/file-list" in list_formats()


@pytest.mark.slow
async def test_formatted_text_is_pasted_over_but_shapes_with_no_text_hold_the_reply(desk, route):
    chat, page = desk
    await copy_in_browser(page, {"text/plain": " ", "text/html": "<i data-shapes='1'></i>"})
    keys = await page.pressed()
    assert await route.run(chat, Send("hello")) == Outcome("unsent", CANNOT_RESTORE)
    assert await page.pressed() == keys
    assert b"data-shapes" in read("text/html")

    await copy_in_browser(page, {"text/plain": "bold", "text/html": "<b>bold</b>"})
    assert await route.run(chat, Send("hello")) == Outcome("sent")
    await route.settle(chat.id)
    assert screens.clipboard() == "bold"


@pytest.mark.slow
async def test_a_copy_of_several_formats_is_an_obstacle(desk, route):
    chat, page = desk
    await copy_in_browser(page, {"text/html": "<b>shapes</b>", "application/x-shapes": "1"})
    assert (await route.reach(chat)).obstacle == CANNOT_RESTORE
    assert await route.run(chat, Send("hello")) == Outcome("unsent", CANNOT_RESTORE)
    assert b"shapes" in read("text/html")


@pytest.mark.slow
async def test_a_copy_past_the_limit_holds_the_reply(desk, route):
    chat, page = desk
    await copy("image/png", bytes(worker.MAX_CLIPBOARD_BYTES + 1))
    assert await route.run(chat, Send("hello")) == Outcome("unsent", worker.CLIPBOARD_TOO_BIG)
    assert await page.pressed() == []
