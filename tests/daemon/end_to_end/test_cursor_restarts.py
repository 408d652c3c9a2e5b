"""A turn that a restart of Cursor has cut off, whose flags on disk say for good that it runs."""

import time

import pytest

from bridge.daemon.agents.editor.inference import CUT_OFF

pytestmark = pytest.mark.slow

# Cursor is running while that file exists, and was started at the time that it holds.
PROCESS_LIST = """
from pathlib import Path
from bridge.daemon.agents.editor import installation
installation.PROCESS_CHECK_SECONDS = 0
installation.PROCESS_WAIT_SECONDS = 60
installation.started_at = lambda: float(Path({path!r}).read_text() or 0) or None
"""


async def test_it_stays_stopped_once_cursor_is_closed(rig):
    started_at = rig.home / "started_at"
    started_at.write_text("")
    await rig.start(prelude=PROCESS_LIST.format(path=str(started_at)))
    chat = rig.cursor.new_chat(name="Fix login")
    with rig.cursor.batch():
        chat.prompt("Clear the cache")
        chat.ask_approval("rm -r cache")
    thread = await rig.thread("Fix login")
    await rig.post(thread, "needs your approval")
    started_at.write_text(str(time.time()))
    await rig.post(thread, CUT_OFF)
    await rig.post(thread, "Stopped after")

    started_at.write_text("")
    chat.rename("Clear cache")
    chat.heartbeat()
    await rig.thread("Clear cache")
    await rig.polls()
    assert not any("Waiting for you" in text for text in thread.texts)
