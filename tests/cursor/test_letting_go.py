"""A closing Cursor checkpoints its database only if nobody else has it open, and then copies the main file alone."""

import os
import shutil
import sqlite3
from contextlib import closing
from unittest.mock import Mock

import psutil
import pytest

from bridge.cursor import database
from bridge.cursor.watch import connection, reader
from bridge.daemon.agents.editor import installation
from tests.cursor.watching import by_id, texts


@pytest.fixture
def chat(scripted, watcher, clock):
    """One that has been quiet for long enough."""
    chat = scripted.new_chat(name="Fix login")
    chat.turn("Why?", "The newest words.")
    watcher.start(chat)
    clock.now += reader.HOLD_SECONDS + 1
    watcher.settle()
    return chat


def test_once_chats_are_quiet_cursors_backup_is_whole(scripted, watcher, chat, tmp_path):
    scripted.put("workbench.state", "saved as Cursor closes", "ItemTable")
    watcher.scan()
    scripted.close()
    assert list(scripted.user_dir.glob("**/*-wal")) == []
    with closing(sqlite3.connect(shutil.copy(watcher.reader.global_db(), tmp_path / "backup"))) as backup:
        assert backup.execute("SELECT 1 FROM cursorDiskKV WHERE value LIKE '%newest words%'").fetchall()


def test_nothing_is_opened_while_cursor_writes_nothing(scripted, watcher, chat, monkeypatch):
    monkeypatch.setattr(connection, "STAMP_SECONDS", -1)
    scripted.close()
    watcher.settle()
    watcher.settle()
    monkeypatch.setattr(database, "_connect_read_only", Mock(side_effect=AssertionError))
    assert [watcher.scan().health for _ in range(3)] == ["ok"] * 3


@pytest.mark.parametrize("has_closed", [False, True])
def test_each_kind_of_change_is_still_noticed(scripted, watcher, chat, clock, has_closed):
    def rest():
        clock.now += reader.HOLD_SECONDS + 1
        watcher.settle()
        if has_closed:
            scripted.close()
            assert not watcher.scan().was_replaced
            watcher.settle()

    rest()
    chat.turn("And now?", "Mended.")
    assert texts(by_id(watcher.scan())[chat.id])[-1] == "Mended."
    rest()
    chat.archive()
    watcher.settle()
    assert watcher.heads[chat.id].is_archived


def test_a_write_that_leaves_the_files_stamps_as_they_were_is_found(scripted, watcher, chat, monkeypatch):
    stamp = database.database_stamp(watcher.reader.global_db())
    monkeypatch.setattr(connection, "STAMP_SECONDS", float("inf"))
    monkeypatch.setattr(connection, "database_stamp", lambda _: stamp)
    watcher.settle()
    chat.rewrite(chat.order[-1]["bubbleId"], "Saved within the same tick.")
    monkeypatch.setattr(connection, "STAMP_SECONDS", -1)
    assert texts(watcher.settle()[chat.id])[-1] == "Saved within the same tick."


def test_an_older_copy_written_over_the_closed_database_is_not_trusted(scripted, watcher, chat, clock, tmp_path):
    scripted.close()
    older = shutil.copy(watcher.reader.global_db(), tmp_path / "older")
    scripted.put("checkpointId:newer", "{}")
    scripted.close()
    watcher.settle()
    shutil.copyfile(older, watcher.reader.global_db())
    assert watcher.scan().was_replaced


def test_one_process_that_cannot_be_read_does_not_hide_cursor(monkeypatch):
    unreadable = Mock(**{"name.side_effect": OSError(87, "Invalid parameter")})
    cursor = Mock(**{"name.return_value": "Cursor.exe", "create_time.return_value": 5})
    cursor.uids().real = os.getuid()
    monkeypatch.setattr(psutil, "process_iter", lambda: [unreadable, cursor])
    assert installation.started_at() == 5
