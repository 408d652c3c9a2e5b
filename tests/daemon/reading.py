"""Ways to read the loopback Discord that several test files share."""

import json
import sqlite3
from contextlib import closing

import pytest

on_both_layouts = pytest.mark.parametrize("layout", [pytest.param("C", marks=pytest.mark.slow), "F"])
MESSAGES = "/channels/*/messages"
DAY = 24 * 3600
AT_THE_DESK = """
from bridge.daemon import app as main
from bridge.daemon.protocols import Presence
async def at_the_desk():
    return Presence(is_locked=False, idle_seconds=1)
main.read_presence = at_the_desk
"""
JUMPING_CLOCK = """
import time
from pathlib import Path
real, slept = time.time, Path.home() / "slept"
time.time = lambda: real() + (8 * 3600 if slept.exists() else 0)
"""


def said(thread, marker):
    """The bot's paragraphs that start with `marker`, in order. A backlog packs several posts into a message."""
    return [part for text in thread.texts for part in text.split("\n\n") if part.startswith(marker)]


async def button(rig, thread, label):
    return await rig.discord.until(lambda: next((post for post in thread.posts if label in post.buttons), None))


async def shows_no_work(rig, thread):
    """Wait until an ended turn's progress has stopped saying "Working". That edit is sent after the turn's notice."""
    await rig.discord.until(lambda: not any("**Working**" in text for text in thread.texts))


async def has_problem(rig, text):
    async def is_reported():
        return text in str((await rig.status())["problems"])

    await rig.discord.until(is_reported)


async def is_well(rig):
    async def has_no_problem():
        return (await rig.status())["problems"] == []

    await rig.discord.until(has_no_problem)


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


async def apply_edit(rig):
    before = (await rig.status())["config"]
    rig.discord.rate_limits.refill("identifies")
    rig.write_config()

    async def is_in_force():
        status = await rig.status()
        return status["config"] != before and status["connected"]

    await rig.discord.until(is_in_force)
