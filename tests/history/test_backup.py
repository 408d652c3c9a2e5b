"""The backup keeps chats that Cursor loses, and every reader then finds them."""

import json
import random
import shutil
import signal
import sqlite3
import subprocess
import sys
import zlib
from contextlib import closing

import pytest
from typer.testing import CliRunner

from bridge import LibraryConfig, blame_file, export_session, find_sessions, get_session, list_sessions, search_sessions
from bridge.base import paths
from bridge.base.head import ChatHead, Worktree
from bridge.cli.main import app
from bridge.cursor import backup
from bridge.cursor.backup import BackupError
from bridge.cursor.locate import default_user_dir, locate
from bridge.cursor.reader import Reader
from bridge.demo.cursor import ScriptedCursor, rows
from bridge.errors import DatabaseUnreadableError, SessionNotFoundError
from bridge.history.backup import api, store
from bridge.history.backup.api import back_up, forget_chat, include_chat
from tests.history import profiles
from tests.history.profiles import contents, line, prompt_line, talk, transcript
from tests.needs import namespace

CONFIG = LibraryConfig()


def marks():
    return {session.id: session.is_deleted for session in list_sessions()}


def exported(chat_id):
    document = json.loads(export_session(chat_id))
    return document["session"].pop("isDeleted"), document["session"], document["messages"], document["summary"]


def run(*arguments):
    return CliRunner().invoke(app, arguments)


def sql(statement, *values):
    with closing(sqlite3.connect(locate().backup_file, isolation_level=None)) as db:
        return db.execute(statement, values).fetchall()


def stored_text():
    return b"".join(zlib.decompress(value) for (value,) in sql("SELECT value FROM rows"))


def own_files():
    return b"".join(file.read_bytes() for top in (paths.state_dir(), paths.cache_dir()) for file in top.glob("*"))


@pytest.mark.parametrize("max_looked_up", [1, 500])
def test_only_the_lost_chats_are_marked_however_many_they_are(cursor, monkeypatch, max_looked_up):
    monkeypatch.setattr(backup, "_MAX_LOOKED_UP", max_looked_up)
    kept, *lost = (talk(cursor) for _ in range(3))
    back_up(CONFIG)
    for chat in lost:
        chat.delete()
    assert marks() == {kept.id: False} | {chat.id: True for chat in lost}


@pytest.mark.parametrize("layout", "CF")
def test_chat_is_read_as_before_with_nothing_of_cursors_left(home, layout):
    with ScriptedCursor(default_user_dir(), layout) as cursor:
        chat = cursor.new_chat(name="Glaze")
        chat.prompt("Why celadon?", files=["cart.py"], rules=["money.mdc"])
        chat.edit_file("cart.py", "old\n", "new\n")
        chat.say("Iron")
        chat.finish()
    _, *before = exported(chat.id)
    assert back_up(CONFIG).new == 1
    assert marks() == {chat.id: False}
    shutil.rmtree(default_user_dir())
    assert exported(chat.id) == (True, *before)
    assert "+new" in json.dumps(before)
    assert [result.session.is_deleted for result in (*search_sessions("celadon"), *find_sessions("iron"))] == [True] * 2
    assert get_session("glaze", LibraryConfig(default_user_dir())).id == chat.id
    assert locate().backup_file.stat().st_mode & 0o077 == 0


def test_the_one_file_is_a_whole_backup_for_another_machine(cursor, home, monkeypatch):
    chat, file = talk(cursor), locate().backup_file
    back_up(CONFIG)
    monkeypatch.setenv("HOME", str(home / "elsewhere"))
    shutil.copy(file, paths.private_dir(paths.state_dir()))
    assert contents(chat.id) == ["why", "because"]


def test_commands_mark_a_lost_chat(cursor):
    chat = talk(cursor, "celadon")
    assert "1 new" in run("backup").stdout
    chat.delete()
    assert "Nothing new" in (said := run("backup").stdout)
    assert "Cursor has lost 1" in said
    for command in (["list"], ["show", chat.id], ["find", "celadon"], ["search", "celadon"]):
        assert "deleted" in run(*command).stdout
    for command in (["list"], ["show", chat.id], ["find", "celadon"], ["search", "celadon"]):
        assert '"isDeleted": true' in run(*command, "--json").stdout
    for kind in ("markdown", "html"):
        assert "read from the backup" in export_session(chat.id, format=kind)


def test_chats_outside_the_global_database_are_kept_too(cursor, home):
    transcript(home, "t", prompt_line("Mix") + line("assistant", "Mixed"))
    transcript(home, "", "user:\nOld\n\nassistant:\nOlder", name="x.txt")
    profiles.store(home / ".cursor/chats/md5/s", [{"role": "user", "content": "Fire"}], blobEncryptionKey="hush")
    tabs = {"tabs": [{"tabId": "a", "bubbles": [{"type": "user", "text": "Tab"}]}]}
    inline = {"composerId": "w", "blobEncryptionKey": "hush", "conversation": [{"type": 1, "text": "Inline"}]}
    items = {"workbench.panel.aichat.view.aichat.chatdata": tabs, "composer.composerData": {"allComposers": [inline]}}
    profiles.workspace(cursor, "old", {"folder": "file:///a"}, **items)
    back_up(CONFIG)
    shutil.rmtree(home / ".cursor")
    shutil.rmtree(cursor.user_dir / "workspaceStorage/old")
    expected = {"t": ["Mix", "Mixed"], "x": ["Old", "Older"], "s": ["Fire"], "a": ["Tab"], "w": ["Inline"]}
    assert {chat_id: contents(chat_id) for chat_id in marks()} == expected
    assert b"hush" not in stored_text()


def test_keys_and_tokens_are_not_copied(cursor):
    chat = talk(cursor, "celadon")
    chat.root |= {"blobEncryptionKey": "hush", "speculativeSummarizationEncryptionKey": "hush"}
    chat.save()
    cursor.put("cursorAuth/accessToken", "hush", "ItemTable")
    back_up(CONFIG)
    assert b"celadon" in stored_text()
    assert b"hush" not in stored_text() + own_files()


def test_later_backup_takes_new_turns_rewrites_and_edited_prompts(cursor):
    chat = talk(cursor, "one", "1")
    second = chat.prompt("two")
    chat.say("2")
    chat.finish()
    back_up(CONFIG)
    chat.rewind(second, "deux")
    answer = chat.say("II")
    chat.finish()
    assert (report := back_up(CONFIG)).changed == 1
    assert report.fuller == []
    chat.rewrite(answer, "Two")
    assert [back_up(CONFIG).changed for _ in range(2)] == [1, 0]
    chat.delete()
    assert contents(chat.id) == ["one", "1", "deux", "Two"]


def cut_order(cursor, chat, _):
    del chat.order[1:]
    chat.save()


DAMAGE = {
    "a missing bubble": lambda cursor, chat, answer: chat.put_raw(answer, None),
    "a garbled bubble": lambda cursor, chat, answer: chat.put_raw(answer, '{"type": 2, "te'),
    "a garbled root": lambda cursor, chat, answer: cursor.put(f"composerData:{chat.id}", '{"_v": 1'),
    "a missing chunk": lambda cursor, chat, answer: cursor.put(f"composerConvHeaders:{chat.id}:000000", None),
    "a short list": cut_order,
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damaged_chat_does_not_replace_its_fuller_copy(cursor, damage):
    chat = cursor.new_chat(name="Glaze")
    chat.prompt("why")
    answer = chat.say("because")
    chat.finish()
    back_up(CONFIG)
    DAMAGE[damage](cursor, chat, answer)
    assert (contents(chat.id), marks()) == (["why", "because"], {chat.id: False})
    assert find_sessions("because")
    back_up(CONFIG)
    cursor.delete_database()
    assert (contents(chat.id), get_session(chat.id).name) == (["why", "because"], "Glaze")


def test_backup_has_the_texts_of_an_edit_that_cursor_has_lost(cursor, home):
    (home / "a.py").write_text("celadon\n")
    chat = talk(cursor, workspace=str(home))
    chat.edit_file("a.py", "old\n", "celadon\n")
    back_up(CONFIG)
    cursor.put(rows.content_key("celadon\n"), None)
    assert "+celadon" in export_session(chat.id)
    assert blame_file(home / "a.py")[0].session.id == find_sessions("celadon")[0].session.id == chat.id


def test_what_the_user_has_dropped_since_the_backup_is_not_read_from_it(cursor):
    edited, stopped = talk(cursor, "one", "1"), cursor.new_chat()
    second = edited.prompt("two")
    edited.say("2")
    stopped.prompt("oops")
    back_up(CONFIG)
    edited.rewind(second, "deux")
    stopped.take_back()
    stopped.turn("why", "because")
    assert (contents(edited.id), contents(stopped.id)) == (["one", "1", "deux"], ["why", "because"])


def test_turns_that_an_older_database_lacks_are_kept_even_as_the_chat_goes_on(cursor):
    chat = talk(cursor, "one", "1")
    older = cursor.snapshot()
    chat.turn("two", "2")
    back_up(CONFIG)
    cursor.restore(older)
    assert back_up(CONFIG).fuller == [chat.id]
    chat.turn("three", "3")
    assert contents(chat.id) == ["one", "1", "two", "2", "three", "3"]
    back_up(CONFIG)
    chat.delete()
    assert contents(chat.id) == ["one", "1", "two", "2", "three", "3"]


LINES = [prompt_line("Mix"), line("assistant", "Mixed"), prompt_line("Fire")]


@pytest.mark.parametrize(
    "left",
    [LINES[:1], [LINES[0], LINES[1][:9]], LINES[1:], [LINES[0], "\0\0\n", LINES[2]]],
    ids=["cut", "cut within a line", "no start", "garbled"],
)
def test_damaged_transcript_is_read_whole_and_does_not_replace_its_fuller_copy(home, left):
    path = transcript(home, "t", "".join(LINES))
    back_up(CONFIG)
    path.write_text("".join(left))
    assert contents("t") == ["Mix", "Mixed", "Fire"]
    assert back_up(CONFIG).fuller == ["t"]
    path.unlink()
    assert (contents("t"), marks()) == (["Mix", "Mixed", "Fire"], {"t": True})


def test_garbled_line_does_not_replace_a_sound_one_as_the_transcript_grows(home):
    path = transcript(home, "t", "".join(LINES))
    back_up(CONFIG)
    path.write_text("".join([LINES[0], "\0\0\n", LINES[2], line("assistant", "Fired")]))
    back_up(CONFIG)
    path.unlink()
    assert contents("t") == ["Mix", "Mixed", "Fire", "Fired"]


def test_transcript_that_shrank_and_went_on_keeps_its_old_turns_and_its_new(home):
    path = transcript(home, "t", "".join(LINES))
    back_up(CONFIG)
    path.write_text(prompt_line("Glaze"))
    assert back_up(CONFIG).fuller == ["t~backup"]
    assert marks() == {"t": False, "t~backup": True}
    path.unlink()
    assert (contents("t"), contents("t~backup")) == (["Glaze"], ["Mix", "Mixed", "Fire"])
    forget_chat("t", CONFIG)
    assert stored_text() == b""


def test_transcript_does_not_hide_the_whole_chat_and_is_listed_if_it_went_on(cursor, home):
    recent = talk(cursor)
    with cursor.back_at(1e9):
        old = talk(cursor)
    for chat in (recent, old):
        transcript(home, chat.id, prompt_line("lossy"))
    back_up(CONFIG)
    cursor.delete_database()
    back_up(CONFIG)
    assert marks() == {recent.id: True, old.id: True, f"{old.id}~transcript": False}
    assert (contents(old.id), contents(f"{old.id}~transcript")) == (["why", "because"], ["lossy"])
    forget_chat(old.id, CONFIG)
    assert b"lossy" not in stored_text()


def test_store_does_not_take_its_namesakes_place(home):
    profiles.store(home / ".cursor/acp-sessions/c", [{"role": "user", "content": "Celadon"}])
    back_up(CONFIG)
    profiles.store(home / ".cursor/chats/md5/c", [{"role": "user", "content": "Tenmoku"}])
    back_up(CONFIG)
    assert marks() == {"c": False, "c~md5": False}
    shutil.rmtree(home / ".cursor")
    assert (contents("c"), contents("c~md5")) == (["Celadon"], ["Tenmoku"])


def test_forgetting_erases_a_chat_and_its_subagents_from_every_file(cursor):
    chat, other = talk(cursor, "zeolite", name="Zeolite"), talk(cursor)
    chat.subagent("Look", "zeolite too")
    chat.edit_file("a.py", "shared\n", "zeolite\n")
    other.edit_file("a.py", "shared\n", "mine\n")
    back_up(CONFIG)
    chat.delete()
    assert search_sessions("zeolite")
    assert find_sessions("zeolite")
    compressed = [value for (value,) in sql("SELECT value FROM rows") if b"zeolite" in zlib.decompress(value)]
    cursor.delete_database()
    assert forget_chat(chat.id[:8], CONFIG).subagents == 1
    assert b"zeolite" not in (stored_text() + own_files()).lower()
    assert not any(value in own_files() for value in compressed)
    assert marks() == {other.id: True}
    assert "-shared" in export_session(other.id)


def test_forgotten_chat_stays_out_until_it_is_included(cursor):
    chat = talk(cursor)
    back_up(CONFIG)
    assert forget_chat(chat.id, CONFIG).is_in_cursor
    chat.subagent("Look", "more")
    assert ((report := back_up(CONFIG)).total, report.forgotten) == (0, 2)
    include_chat(chat.id, CONFIG)
    assert back_up(CONFIG).new == 2


def test_forgetting_needs_a_backup_and_a_chat(cursor):
    talk(cursor)
    with pytest.raises(BackupError, match="no backup"):
        forget_chat("x", CONFIG)
    assert not locate().backup_file.exists()
    back_up(CONFIG)
    for given in ("no such chat", ""):
        with pytest.raises(SessionNotFoundError):
            forget_chat(given, CONFIG)


def test_each_profile_has_its_own_backup(cursor, tmp_path):
    with ScriptedCursor(tmp_path / "User") as other:
        talk(other)
        back_up(LibraryConfig(other.user_dir))
    assert marks() == {}


@pytest.mark.parametrize(
    ("spoil", "advice"),
    [
        (lambda: sql("PRAGMA user_version = 99"), "Upgrade cursor-bridge"),
        (lambda: locate().backup_file.write_bytes(b"rubbish" * 999), "move it aside"),
    ],
)
def test_newer_or_damaged_backup_is_left_alone_and_hides_none_of_cursors_chats(cursor, caplog, spoil, advice):
    chat = talk(cursor)
    back_up(CONFIG)
    spoil()
    before = locate().backup_file.read_bytes()
    with pytest.raises(BackupError, match=advice):
        back_up(CONFIG)
    assert marks() == {chat.id: False}
    assert advice in caplog.text
    assert locate().backup_file.read_bytes() == before


def test_damaged_row_of_the_backup_costs_one_message_and_is_repaired_while_cursor_has_it(cursor):
    lost, kept = talk(cursor), talk(cursor)
    back_up(CONFIG)
    for chat in (lost, kept):
        sql("UPDATE rows SET value = x'00' WHERE key = ?", f"bubbleId:{chat.id}:{chat.order[1]['bubbleId']}")
    lost.delete()
    back_up(CONFIG)
    kept.delete()
    assert (contents(lost.id), contents(kept.id)) == (["why", "[This message could not be read]"], ["why", "because"])


def test_full_disk_keeps_what_was_saved(cursor, monkeypatch):
    chat = talk(cursor)
    back_up(CONFIG)
    chat.turn("more", random.Random(1).randbytes(99_999).hex())
    with monkeypatch.context() as patch:
        patch.setattr(store, "migrate", lambda connection, _: connection.execute("PRAGMA max_page_count = 1"))
        with pytest.raises(BackupError, match="disk is full"):
            back_up(CONFIG)
    chat.delete()
    assert contents(chat.id) == ["why", "because"]


KILLED = """
import os, bridge
from bridge.history.backup import api, store
write, calls = store.BackupWriter.write_entry, []
def write_or_die(*arguments):
    calls.append(write(*arguments))
    if len(calls) == 2:
        os.kill(os.getpid(), 9)
store.BackupWriter.write_entry = write_or_die
api.back_up(bridge.LibraryConfig())
"""


def test_killed_backup_keeps_whole_chats_and_the_next_finishes(cursor):
    with cursor.back_at(1e9):
        talk(cursor)
    latest = talk(cursor)
    assert subprocess.run([sys.executable, "-c", KILLED], check=False).returncode == -signal.SIGKILL
    latest.delete()
    assert contents(latest.id) == ["why", "because"]
    assert ((report := back_up(CONFIG)).new, report.total) == (1, 2)


def test_chat_that_cannot_be_read_costs_no_other(cursor, monkeypatch):
    bad, _ = talk(cursor), talk(cursor)
    copy = api.copy_chat

    def copy_or_fail(reader, chat, *rest):
        if chat.head.id == bad.id:
            raise DatabaseUnreadableError(chat.path, "malformed")
        return copy(reader, chat, *rest)

    monkeypatch.setattr(api, "copy_chat", copy_or_fail)
    result = run("backup")
    assert (result.exit_code, "1 new" in result.stdout, bad.id in result.stderr) == (1, True, True)


def test_damaged_database_gives_way_to_the_backup(cursor, caplog):
    chat = talk(cursor)
    back_up(CONFIG)
    cursor.delete_database()
    cursor.db.path.write_bytes(b"rubbish" * 999)
    assert (marks(), contents(chat.id)) == ({chat.id: True}, ["why", "because"])
    assert "from the backup" in caplog.text
    assert back_up(CONFIG).failures


@pytest.mark.parametrize("is_damaged", [False, True])
def test_cursors_own_copy_is_pointed_out_and_can_be_backed_up(cursor, caplog, is_damaged):
    chat, copy = talk(cursor), locate().cursors_copy
    cursor.db.copy_to(copy)
    list_sessions()
    assert not caplog.text
    cursor.delete_database()
    if is_damaged:
        cursor.db.path.write_bytes(b"rubbish" * 999)
    else:
        cursor.db.open()
    run("list")
    assert f"cursor-bridge list --data-path {copy}" in caplog.text
    back_up(LibraryConfig(copy))
    assert marks() == {chat.id: True}


def test_cursors_older_copy_gives_the_backup_what_it_never_had_and_replaces_nothing(cursor):
    chat, copy = cursor.new_chat(), locate().cursors_copy
    chat.prompt("one")
    lost = [chat.edit_file("a.py", "old\n", "celadon\n"), chat.say("1")]
    second = chat.prompt("two")
    chat.say("2")
    cursor.db.copy_to(copy)
    with cursor.back_at(4e9):
        chat.rewind(second, "deux")
        chat.say("II")
    for bubble in lost:
        cursor.put(f"bubbleId:{chat.id}:{bubble}", None)
    cursor.put(rows.content_key("celadon\n"), None)
    back_up(CONFIG)
    assert back_up(LibraryConfig(copy)).changed == 1
    chat.delete()
    assert contents(chat.id)[-3:] == ["1", "deux", "II"]
    assert "+celadon" in export_session(chat.id)


def test_record_of_format_1_opens_whole(cursor):
    talk(cursor, id="c")
    back_up(CONFIG)
    cursor.delete_database()
    worktree = {"repository": "/r", "branch": "b", "folder": "/f", "is_guess": True, "made_from": "/m"}
    head = {"id": "c", "name": "N", "workspace": "/w", "created_at": 1, "updated_at": 2, "active_at": 3}
    head |= {"is_archived": True, "is_subagent": True, "parent_id": "p"}
    record = {"source": "editor", "path": "/p", "size": 2, "changed_at": 4, "workspace_id": "w", "utc_offset": 60}
    sql("UPDATE chats SET record = ?", json.dumps(record | {"head": head | {"worktree": worktree}}).encode())
    with Reader(locate()) as reader:
        (chat,) = reader.chats()
    assert (chat.head, chat.workspace_id, chat.utc_offset) == (ChatHead(**head, worktree=Worktree(**worktree)), "w", 60)


ON_A_FULL_DISK = """
mount -t tmpfs -o size=3m tmpfs "$1" && cp -a "$HOME/." "$1" && export HOME="$1" || exit
find "$HOME" -name '*-shm' -delete
cat /dev/zero > "$HOME/filler"
"$0" -m bridge list && ! "$0" -m bridge backup || exit
truncate -s -140000 "$HOME/filler"
! "$0" -m bridge backup && rm "$HOME/filler" && "$0" -m bridge backup
"""


@pytest.mark.slow
def test_disk_that_is_really_full_hides_no_chat_and_harms_no_backup(home, tmp_path_factory):
    private = namespace("mount")
    with ScriptedCursor(default_user_dir()) as cursor:
        lost = talk(cursor, id="lost")
        back_up(CONFIG)
        lost.delete()
        talk(cursor, "why", random.Random(1).randbytes(200_000).hex(), id="big")
    command = [*private, "sh", "-c", ON_A_FULL_DISK, sys.executable, tmp_path_factory.mktemp("disk")]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert [row.split("\t")[0] for row in done.stdout.splitlines()[:2]] == ["big", "lost"]
    assert done.stderr.count("What it already holds is safe") == 2
    assert "damaged" not in done.stderr and "holds 2 chats" in done.stdout
