"""Ways to read the loopback Discord that several test files share."""

import json
import sqlite3
from contextlib import closing

import pytest

on_both_layouts = pytest.mark.parametrize("layout", ["C", "F"])
DAY = 24 * 3600
AT_THE_DESK = """
from bridge.daemon import reach
from bridge.model import Presence
async def at_the_desk():
    return Presence(is_locked=False, idle_seconds=1)
reach.read_presence = at_the_desk
"""


def said(thread, marker):
    """The bot's messages that start with `marker`, in order."""
    return [text for text in thread.texts if text.startswith(marker)]


def pings(thread):
    return [post.content for post in thread.posts if post.pinged and not post.system]


def chat_threads(rig):
    """Leaves out a forum's overview and notices."""
    return [thread for thread in rig.discord.threads.values() if "-# chat `" in thread.starter.content]


def binding_of(rig, chat):
    """The daemon's stored record of a chat."""
    with closing(sqlite3.connect(store_path(rig))) as store:
        row = store.execute("SELECT record FROM bindings WHERE chat_id = ?", [chat.id]).fetchone()
    return json.loads(row[0]) if row else None


def store_path(rig):
    return next(rig.home.glob("**/cursor-bridge/bridge.db"))


async def closed_by(rig, chat, closer):
    await rig.discord.until(lambda: binding_of(rig, chat)["state"]["closed_by"] == closer)
