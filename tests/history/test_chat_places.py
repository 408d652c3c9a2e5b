"""Chats are found wherever Cursor has kept them, and the right copy is read."""

import hashlib
import json
import os

import pytest

from bridge import SessionNotFoundError, get_session, search_sessions
from tests.history.profiles import contents, line, places, prompt_line, store, talk, transcript, workspace


def whole_entry(chat_id, *texts, **fields):
    said = [{"type": 1 + at % 2, "bubbleId": f"b{at}", "text": text} for at, text in enumerate(texts)]
    return {"composerId": chat_id, "createdAt": 1731000000000, "conversation": said, **fields}


def old_workspace(cursor, *entries):
    workspace(cursor, "w", {"folder": "file:///app"}, **{"composer.composerData": {"allComposers": entries}})


@pytest.mark.parametrize("has_global_database", [True, False])
def test_chats_held_inside_a_workspaces_list_are_listed_read_and_searched(cursor, has_global_database):
    entries = [whole_entry(f"c{n}", f"question {n}", f"answer {n}", name=f"Chat {n}") for n in range(3)]
    old_workspace(cursor, *entries, whole_entry("unused", text="a draft"), {"conversation": [{"text": "no id"}]}, 7)
    if not has_global_database:
        cursor.delete_database()
    assert places() == dict.fromkeys(["c0", "c1", "c2"], "/app")
    session = get_session("c1")
    assert (session.name, session.timestamp.year, contents("c1")) == ("Chat 1", 2024, ["question 1", "answer 1"])
    assert [hit.session.id for hit in search_sessions("answer 2")] == ["c2"]


def test_a_chat_that_has_left_its_workspaces_list_is_read_from_its_root_or_stays_deleted(cursor):
    talk(cursor, id="moved")
    talk(cursor, id="deleted").delete()
    old_workspace(cursor, whole_entry("moved", "stale"), whole_entry("deleted", "stale"))
    assert (list(places()), contents("moved")) == (["moved"], ["why", "because"])
    with pytest.raises(SessionNotFoundError):
        get_session("deleted")


@pytest.mark.parametrize("slug", ["home-dev-shop", ""])
@pytest.mark.parametrize(
    "name", ["c.jsonl", "c/c.jsonl", "c/transcript.jsonl", "c/main/c.jsonl", "c/subagents/c.jsonl"]
)
def test_transcript_is_found_under_its_id_at_each_known_path(home, slug, name):
    transcript(home, "", prompt_line("hello"), slug, name)
    transcript(home, "", prompt_line("not a chat"), slug, "c/logs/other.jsonl")
    assert (places(), contents("c")) == ({"c": None}, ["hello"])


def test_transcript_outside_any_project_is_not_given_to_a_project_with_an_empty_slug(cursor, home):
    cursor.workspace_db("/文档")
    transcript(home, "c", prompt_line("hello"), "")
    assert places() == {"c": None}


@pytest.mark.parametrize("name", ["kid.jsonl", "kid/kid.jsonl", "kid/transcript.jsonl"])
def test_subagents_transcript_stays_a_subagents_even_with_a_newer_copy_elsewhere(home, name):
    os.utime(transcript(home, "", prompt_line("old"), name=f"c/subagents/{name}"), (1e9, 1e9))
    assert (places(), contents("kid")) == ({}, ["old"])
    transcript(home, "kid", prompt_line("new"))
    assert (places(), contents("kid")) == ({}, ["new"])


@pytest.mark.parametrize(("old", "new"), ["ab", "ba"])
def test_newest_copy_of_a_transcript_that_has_messages_is_read(home, old, new):
    os.utime(transcript(home, "c", prompt_line("one") + line("assistant", "taken back"), old), (1e9, 1e9))
    os.utime(transcript(home, "c", prompt_line("two"), new), (1e9, 2e9))
    os.utime(transcript(home, "c", '{"type":"turn_ended","status":"success"}\n', "stub"), (1e9, 3e9))
    assert (list(places()), contents("c")) == (["c"], ["two"])


def test_of_two_copies_of_one_age_the_longer_is_read_even_in_another_cursor_folder(home):
    os.utime(transcript(home, "c", prompt_line("one")), (1e9, 1e9))
    os.utime(transcript(home / "x", "c", prompt_line("one") + prompt_line("two")), (1e9, 1e9))
    (home / ".config").mkdir()
    (home / "x/.cursor").rename(home / ".config/cursor")
    assert contents("c") == ["one", "two"]


def trust(home, slug, content):
    folder = home / ".cursor/projects" / slug
    folder.mkdir(parents=True, exist_ok=True)
    (folder / ".workspace-trusted").write_text(content)


def test_trusted_project_places_its_transcripts_and_its_cli_chats(cursor, home):
    cursor.workspace_db("/srv/my/app")  # it has the same slug
    trust(home, "srv-my-app", json.dumps({"workspacePath": "/srv/my-app"}))
    transcript(home, "t", prompt_line("hello"), "srv-my-app")
    store(home / ".cursor/chats" / hashlib.md5(b"/srv/my-app").hexdigest() / "s", [{"role": "user", "content": "hi"}])
    assert places() == places(workspace="/srv/my-app") == {"t": "/srv/my-app", "s": "/srv/my-app"}


@pytest.mark.parametrize("content", ["", "{", "[]", '{"workspacePath": 3}', '{"workspacePath": "app"}'])
def test_trust_file_that_names_no_folder_is_ignored(home, content):
    trust(home, "app", content)
    transcript(home, "t", prompt_line("hello"), "app")
    assert places() == {"t": None}


def test_cli_folders_are_all_read_and_the_one_in_use_wins(home, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(home / "xdg"))
    monkeypatch.setenv("CURSOR_CONFIG_DIR", "~/moved")
    for folder, chat_ids in {".cursor": "abc", "xdg/cursor": "bc", "moved": "c"}.items():
        for chat_id in chat_ids:
            store(home / folder / "chats/md5" / chat_id, [{"role": "user", "content": folder}])
    assert [contents(chat_id) for chat_id in "abc"] == [[".cursor"], ["xdg/cursor"], ["moved"]]
    assert list(places(data_path=home / "moved")) == ["c"]
