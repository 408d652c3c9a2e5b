"""How the poller is woken where no file event comes, as for the WAL on macOS."""

import pytest

from bridge.daemon.workers import find_next_tick

NO_EVENTS = """
import asyncio
from bridge.daemon.agents.editor.source import Watcher
Watcher._follow_events = lambda self: asyncio.Event().wait()
"""


@pytest.mark.slow
async def test_a_running_turns_lines_wait_for_no_poll_and_no_file_event(rig):
    rig.config["sync"]["poll_interval"] = 60
    chat = rig.cursor.new_chat(name="Fix login")
    chat.prompt("Go")
    await rig.start(prelude=NO_EVENTS)
    await rig.discord.until(lambda: chat.heartbeat() or rig.discord.thread("Fix login"))
    for line in ("First line", "Second line"):
        chat.say(line)
        await rig.post(await rig.thread("Fix login"), line)


def test_ticks_are_shared_and_leave_a_rest_after_a_slow_pass(monkeypatch):
    for now, tick in ((100.001, 101), (100.4, 101), (100.99, 102)):
        monkeypatch.setattr("time.monotonic", lambda now=now: now)
        assert find_next_tick(1) == tick
