"""A list of more chats than one listing compares keeps up with Cursor."""

import pytest

from bridge import list_sessions, search_sessions
from bridge.cursor import listing, memo
from bridge.cursor.roots import ROOT_PREFIX
from bridge.history import search
from bridge.history.cache import settled_stamp
from tests.history.profiles import talk

CHATS = 120  # more than the recent and the routine roots


@pytest.fixture
def chats(cursor):
    with cursor.batch(), cursor.back_at(1e9):
        made = [talk(cursor, name=f"Chat {number}") for number in range(CHATS)]
    list_sessions()
    return made


def listed():
    return {session.id for session in list_sessions()}


def rewrite_root(cursor, chat, value):
    cursor.db.execute("UPDATE cursorDiskKV SET value = ? WHERE key = ?", (value, ROOT_PREFIX + chat.id))


def test_deletions_show_at_once_even_when_the_entry_goes_before_the_root(cursor, chats, monkeypatch):
    monkeypatch.setattr(memo, "ROOTS_PER_TURN", 1)
    for chat in chats[:30]:
        chat.delete()
    for chat in chats[30:-5]:
        chat.unlist()
    assert listed() == {chat.id for chat in chats[30:]}
    for chat in chats[30:-5]:
        rewrite_root(cursor, chat, None)
    assert listed() == {chat.id for chat in chats[-5:]}


@pytest.mark.parametrize(("peeked", "runs"), [(1000, 1), (CHATS // 4, 4)])
def test_roots_that_go_or_come_back_with_no_word_in_a_list_show_in_their_turn(cursor, chats, monkeypatch, peeked, runs):
    monkeypatch.setattr(memo, "ROOTS_PER_TURN", peeked)
    sql = "SELECT CAST(value AS TEXT) FROM cursorDiskKV WHERE key = ?"
    roots = [cursor.db.execute(sql, (ROOT_PREFIX + chat.id,))[0][0] for chat in chats]
    for values, expected in (([None] * CHATS, 0), (roots, CHATS)):
        with cursor.batch():
            for chat, value in zip(chats, values, strict=True):
                rewrite_root(cursor, chat, value)
        settled_stamp(cursor.db.path)
        assert [len(listed()) for _ in range(runs)][-1] == expected


@pytest.mark.parametrize(("budget", "most"), [(CHATS, CHATS), (40, 40 + memo.RECENT_ROOTS + 1)])
def test_search_compares_every_root_in_turns_and_then_none(cursor, chats, monkeypatch, budget, most):
    for module in (search, memo):
        monkeypatch.setattr(module, "ROOTS_PER_TURN", budget)
    read, read_root = [], listing.ChatListing._read_root
    monkeypatch.setattr(listing.ChatListing, "_read_root", lambda *given: read.append(given[1]) or read_root(*given))
    cursor.put("other", "x")
    compared = set()
    for _ in range(CHATS // budget):
        search_sessions("why")
        assert len(read) <= most
        compared.update(read)
        read.clear()
    search_sessions("why")
    assert (compared, read) == ({chat.id for chat in chats}, [])
