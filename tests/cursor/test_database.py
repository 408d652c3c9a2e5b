import sqlite3

import pytest

from bridge.cursor import database as module
from bridge.cursor.database import CursorDatabase, read_once
from bridge.demo.cursor import ScriptedCursor
from bridge.errors import DatabaseUnreadableError


@pytest.fixture
def cursor(tmp_path):
    with ScriptedCursor(tmp_path / "odd ?#%41 名前") as cursor:
        cursor.put("k", "v")
        yield cursor


def test_reads_uncheckpointed_commits_at_an_awkward_path_and_cannot_write(cursor):
    with CursorDatabase(cursor.db.path) as database:
        assert database.value("k") == b"v"
        with pytest.raises(DatabaseUnreadableError, match="readonly"):
            database.rows("DELETE FROM cursorDiskKV")


def test_login_tokens_cannot_be_asked_for(cursor):
    with CursorDatabase(cursor.db.path) as database, pytest.raises(ValueError, match="may be read"):
        database.item("cursorAuth/accessToken")


def test_one_read_of_a_closed_file_leaves_nothing_beside_it(cursor):
    cursor.close()
    assert read_once(cursor.db.path, lambda database: database.value("k")) == b"v"
    assert [path.name for path in cursor.db.path.parent.iterdir()] == ["state.vscdb"]


def test_falls_back_to_immutable_only_when_no_wal_would_be_missed(cursor, monkeypatch):
    real = module._connect_read_only

    def like_apples_sqlite(path, options, timeout):
        if "immutable" in options:
            return real(path, options, timeout)
        error = sqlite3.OperationalError("unable to open database file")
        error.sqlite_errorcode = sqlite3.SQLITE_CANTOPEN
        raise error

    monkeypatch.setattr(module, "_connect_read_only", like_apples_sqlite)
    with pytest.raises(DatabaseUnreadableError):
        CursorDatabase(cursor.db.path)
    cursor.close()
    with CursorDatabase(cursor.db.path) as database:
        assert database.value("k") == b"v"
