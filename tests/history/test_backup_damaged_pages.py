"""The backup stands in for the rows that SQLite cannot read in a database that otherwise opens."""

import sqlite3
from contextlib import closing

import pytest

from bridge import export_session, search_sessions
from bridge.cursor.locate import locate
from bridge.errors import DatabaseUnreadableError
from bridge.history.backup.api import back_up
from tests.history.profiles import contents, talk
from tests.history.test_backup import CONFIG

LONG = "celadon " * 3000


def break_pages(cursor):
    """Zero the pages in the middle of each row that holds LONG, so that SQLite refuses those rows and no others."""
    cursor.close()
    path = locate().global_db
    with closing(sqlite3.connect(path)) as db:
        db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        (size,) = db.execute("PRAGMA page_size").fetchone()
    whole = path.read_bytes()
    pages = (whole[at : at + size] for at in range(0, len(whole), size))
    path.write_bytes(b"".join(bytes(size) if page[4:] in LONG.encode() else page for page in pages))


def test_rows_on_a_damaged_page_are_read_from_the_backup(cursor):
    chat = talk(cursor, "one", LONG)
    chat.edit_file("a.py", "old\n", LONG)
    back_up(CONFIG)
    chat.turn("two", "2")
    before = contents(chat.id), export_session(chat.id).count("+celadon")
    assert search_sessions("two")
    break_pages(cursor)
    assert (contents(chat.id), export_session(chat.id).count("+celadon")) == before
    assert [result.session.id for result in search_sessions("celadon")] == [chat.id]


def test_damaged_page_is_an_error_for_a_chat_that_the_backup_lacks(cursor):
    back_up(CONFIG)
    chat = talk(cursor, "one", LONG)
    break_pages(cursor)
    with pytest.raises(DatabaseUnreadableError):
        contents(chat.id)
