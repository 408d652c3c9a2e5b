"""Replies that go the whole way: from the loopback Discord through the daemon into a real window, and back as ✅."""

import asyncio
import os
import time
from dataclasses import dataclass

from tests.daemon.agents.paste.desktop.code_server import editor_window, file_edits
from tests.daemon.agents.paste.desktop.fixtures import TEXT
from tests.daemon.agents.paste.desktop.processes import WAIT_TIMEOUT


async def start_pasting(rig):
    """With `paste` as the only route, on the desktop that the environment names."""
    rig.config["delivery"]["routes"] = ["paste"]
    rig.config["sync"]["poll_interval"] = 0.5
    rig.env |= {name: os.environ[name] for name in ["XDG_RUNTIME_DIR"] if name in os.environ}
    rig.wait(receipt_wait=WAIT_TIMEOUT)
    await rig.start()


@dataclass
class PasteResults:
    written: dict  # each chat's replies, in order
    submitted: dict  # what the chat pane got under each chat
    file_edits: list
    seconds: float


async def reply_to_three_chats(rig, count):
    """Writes `count` replies, three at once to three chats in one VS Code window, and waits for every ✅."""
    project = rig.home / "shop"
    async with editor_window(project) as page:
        page.on_submit = lambda chat_id, text: rig.cursor.chats[chat_id].turn(text, "Done.")
        await start_pasting(rig)
        chats = [await rig.idle_chat(name, workspace=str(project)) for name in ("Login", "Search", "Billing")]
        written, messages = {chat.id: [] for chat, _ in chats}, []
        started = time.monotonic()
        for number in range(count):
            if number >= 3:  # or it would go in one prompt with its chat's last
                await rig.reaction(messages[number - 3], "✅", WAIT_TIMEOUT)
            chat, thread = chats[number % 3]
            written[chat.id].append(f"Reply {number}. {TEXT}")
            messages.append(rig.discord.say(thread, written[chat.id][-1]))
        for message in messages:
            await rig.reaction(message, "✅", WAIT_TIMEOUT)
        seconds = time.monotonic() - started
        await asyncio.gather(rig.polls(), page.pressed())
        submitted = {}
        for chat_id, text in page.submitted:
            submitted.setdefault(chat_id, []).append(text)
        return PasteResults(written, submitted, file_edits(project), seconds)
