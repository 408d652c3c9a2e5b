"""Remakes the guide's picture of a thread: `python -m tests.thread_picture`.

The real daemon posts to the loopback Discord, and Chromium draws those posts at a phone's width. As on the machine of
most readers, there is no Desktop Bridge, so the reply goes by the installed hook.
"""

import asyncio
import html
import io
import os
import re
import tempfile
import time
from pathlib import Path
from unittest import mock

from markdown_it import MarkdownIt
from PIL import Image

from bridge.demo.cursor import Hooks
from tests.daemon.agents.paste.desktop.node_window import node_window
from tests.history.viewer.browsing import chromium
from tests.needs import ROOT
from tests.simulators.rig import open_rig

PICTURE = ROOT / "docs" / "images" / "thread.png"
TITLE = "Fix the flaky checkout test"
ANSWER = "Found it: `total()` adds floats in a set's order, so cents vary. It now passes 200 runs. Shall I push?"
STYLE = """
body { margin: 0; padding-bottom: 14px; background: #313338; color: #dbdee1; font: 15px/1.4 "Nimbus Sans", sans-serif }
h1 { margin: 0; padding: 12px 14px; background: #232428; color: #fff; font-size: 16px }
h2 { margin: 12px 14px 0; color: #8fd3a8; font-size: 15px }
h2.you { color: #f0b46c }
article { padding: 3px 14px }
article.pings { padding-left: 11px; border-left: 3px solid #f0b232; background: #444037 }
p, pre, blockquote { margin: 2px 0 }
blockquote { padding-left: 10px; border-left: 4px solid #5c5f66 }
small { color: #a9aeb6 }
code { padding: 1px 3px; border-radius: 4px; background: #232428; font-size: 13px }
pre code { display: block; padding: 8px }
mark { border-radius: 3px; background: #4a5080; color: #dee0fc }
button, .reaction { display: inline-block; margin: 4px 8px 2px 0; border-radius: 6px; color: #fff; font: inherit }
button { padding: 6px 16px; border: 0; background: #4e5058 }
button.Approve { background: #248046 }
button.Reject { background: #da373c }
.reaction { padding: 2px 8px; background: #232428 }
"""


async def play_thread(home):
    """A finished turn, a reply to it, and a command that waits for approval. Returns the thread's messages."""
    async with open_rig(home, desktop=False) as rig, node_window("/home/dev/shop"), Hooks() as hooks:
        rig.env["PATH"] = ""  # This keeps the extension from a real `cursor` command.
        await rig.run("install")
        hooks.attach(rig.cursor)
        rig.allow_for_slow_hooks()
        await rig.start()
        chat = rig.cursor.new_chat(name=TITLE)
        with rig.cursor.back_at(time.time() - 252, step=0):
            await hooks.prompt(chat, "test_checkout fails one run in ten. Find out why and fix it.")
        thread = await rig.thread(TITLE)
        chat.say("I'll run it many times to see it fail.")
        chat.shell("pytest -k checkout --count 200", "19 failed, 181 passed")
        chat.edit_file("shop/cart.py", "sum(prices)", "sum(map(Decimal, prices))")
        chat.say(ANSWER)
        await rig.post(thread, "Found it")
        hooks.finish(chat)
        await rig.post(thread, "should get through until")

        await rig.reaction(rig.discord.say(thread, "Yes, to a new branch"), "✅")
        chat.ask_approval("git push -u origin fix-checkout")
        await rig.post(thread, "needs your approval")
        await rig.post(thread, "Waiting for you")
        return [message for message in thread.messages if not message.system]


def render_time(tag):
    """Discord's client turns a time tag into the time of day, or into the distance from now."""
    if tag[2] == "t":
        return time.strftime("%H:%M", time.localtime(int(tag[1])))
    minutes = round((int(tag[1]) - time.time()) / 60)
    if minutes > 90:
        return f"in {round(minutes / 60)} hours"
    return f"in {minutes} minutes" if minutes > 0 else f"{-minutes} minutes ago" if minutes else "just now"


def render_message(message):
    text = re.sub(r"<t:(\d+):(\w)>", render_time, message.content)
    text = re.sub(r"<@\d+>", "<mark>@you</mark>", text)
    text = re.sub(r"^-# (.*)", r"<small>\1</small>", text, flags=re.MULTILINE)
    parts = [
        MarkdownIt("commonmark", {"breaks": True}).render(text),
        *(f'<button class="{label}">{label}</button>' for label in message.buttons),
        *(f'<span class="reaction">{emoji}</span>' for emoji in message.reactions),
    ]
    return f'<article class="{"pings" if message.pinged else ""}">{"".join(parts)}</article>'


def render_page(messages):
    parts, last_author = [f"<style>{STYLE}</style><h1>🧵 {html.escape(messages[0].channel.name)}</h1>"], None
    for message in messages:
        author = "bridge" if message.author.ours else "you"
        if author != last_author:
            parts.append(f'<h2 class="{author}">{author}</h2>')
        parts.append(render_message(message))
        last_author = author
    return "<!doctype html>" + "".join(parts)


def draw_thread(path):
    """Writes the picture, and returns the text that it shows."""
    with tempfile.TemporaryDirectory(prefix="cb-", dir="/tmp") as home:
        # With no display and a home of its own, the daemon meets neither the developer's Cursor nor their screen.
        alone = {"HOME": home, "PATH": os.environ["PATH"], "PYTHON_KEYRING_BACKEND": "keyring.backends.fail.Keyring"}
        with mock.patch.dict(os.environ, alone, clear=True):
            messages = asyncio.run(play_thread(Path(home)))
    with chromium() as browser:
        page = browser.new_page(viewport={"width": 390, "height": 400}, device_scale_factor=2)
        page.set_content(render_page(messages))
        shot = Image.open(io.BytesIO(page.screenshot(full_page=True)))
        shot.quantize(128, Image.Quantize.FASTOCTREE).save(path, optimize=True)
        return page.inner_text("body")


if __name__ == "__main__":
    draw_thread(PICTURE)
