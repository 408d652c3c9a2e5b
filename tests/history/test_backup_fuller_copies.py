"""The backup's fuller copy of a chat is kept, and is read, whatever Cursor is left with."""

import shutil

import pytest

from bridge.history.backup.api import back_up, forget_chat
from tests.history import profiles
from tests.history.profiles import contents, line, prompt_line, talk, transcript
from tests.history.test_backup import CONFIG, marks, stored_text


def write_transcript(home, *words, chat_id="t"):
    lines = (line("assistant", word) if at % 2 else prompt_line(word) for at, word in enumerate(words))
    return transcript(home, chat_id, "".join(lines))


def write_store(home, *words):
    folder = home / ".cursor/chats/md5/t"
    shutil.rmtree(folder, ignore_errors=True)
    roles = ("user", "assistant")
    profiles.store(folder, [{"role": roles[at % 2], "content": word} for at, word in enumerate(words)])


@pytest.mark.parametrize("write", [write_transcript, write_store])
def test_chat_that_shrank_and_outgrew_its_saved_copy_keeps_its_old_turns(home, write):
    old, new = ["one", "1", "two", "2"], ["one", "1", "three", "3", "four", "4"]
    write(home, *old)
    back_up(CONFIG)
    write(home, *new)
    assert back_up(CONFIG).fuller == ["t~backup"]
    shutil.rmtree(home / ".cursor")
    assert (contents("t"), contents("t~backup")) == (new, old)


@pytest.mark.parametrize("write", [write_transcript, write_store])
def test_chat_whose_answer_was_rewritten_stays_one_chat(home, write):
    write(home, "one", "draft")
    back_up(CONFIG)
    write(home, "one", "1", "two", "2")
    assert (back_up(CONFIG).fuller, marks()) == ([], {"t": False})


def test_older_database_does_not_replace_a_saved_transcript_that_has_more_turns(cursor, home):
    short, whole = talk(cursor, "one", "1"), talk(cursor, "one", "1")
    older = cursor.snapshot()
    write_transcript(home, "one", "1", "two", "2", chat_id=short.id)
    write_transcript(home, "one", "1", chat_id=whole.id)
    cursor.delete_database()
    back_up(CONFIG)
    cursor.restore(older)
    assert back_up(CONFIG).fuller == [f"{short.id}~transcript"]
    assert marks() == {short.id: False, whole.id: False, f"{short.id}~transcript": True}
    assert contents(f"{short.id}~transcript") == ["one", "1", "two", "2"]
    forget_chat(short.id, CONFIG)
    assert b"two" not in stored_text()


@pytest.mark.parametrize("is_edited", [False, True])
def test_turns_that_an_older_database_lacks_are_not_taken_for_dropped_ones(cursor, is_edited):
    chat = cursor.new_chat()
    first = chat.prompt("one")
    chat.stop()
    older = cursor.snapshot()
    chat.turn("two", "2")
    back_up(CONFIG)
    cursor.restore(older)
    with cursor.back_at(4e9):
        if is_edited:
            chat.rewind(first, "un")
        chat.turn("three", "3")
    assert contents(chat.id)[1:] == ["two", "2", "three", "3"]
    back_up(CONFIG)
    chat.delete()
    assert contents(chat.id)[1:] == ["two", "2", "three", "3"]


def test_copy_in_an_older_layout_does_not_hide_the_whole_chat(cursor):
    chat = talk(cursor, "one", "1")
    inline = {"composerId": chat.id, "conversation": [{"type": 1, "text": "one"}]}
    profiles.workspace(cursor, "old", {"folder": "file:///a"}, **{"composer.composerData": {"allComposers": [inline]}})
    back_up(CONFIG)
    cursor.delete_database()
    assert (contents(chat.id), marks()) == (["one", "1"], {chat.id: True})
