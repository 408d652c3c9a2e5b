"""What still works when nothing can be written."""

import sqlite3

from bridge.daemon.replies import presses
from bridge.daemon.store.database import Transaction
from tests.daemon.discord.using import said


async def test_a_turn_that_began_after_the_disk_filled_up_can_be_stopped(rig, monkeypatch):
    def full(*_):
        raise sqlite3.OperationalError("database or disk is full")

    await rig.start()
    chat, thread = await rig.idle_chat()
    await rig.discord.until(lambda: rig.discord.commands.get(rig.discord.guild_id))
    with monkeypatch.context() as patch:
        patch.setattr(Transaction, "write", full)
        patch.setattr(Transaction, "write_many", full)
        chat.prompt("Fill the disk")
        assert await said(rig, thread, "stop") == presses.STOPPED and chat.phase == "stopped"
    await rig.post(thread, "was stopped")
