"""`blame_file`, on what Cursor stores."""

import json
import os

import pytest

from bridge import BridgeError, LibraryConfig, blame_file, get_session
from bridge.base import paths
from bridge.demo.cursor import rows
from tests.history.profiles import line, prompt_line, transcript
from tests.needs import sample

OLD = "def total(order):\n    return sum(order.prices)\n"
NEW = "def total(order):\n    check_currency(order, strict=True)\n    return sum(order.prices)\n"
ADDED = [(1, 1, None), (2, 2, "Check"), (3, 3, None)]
NOBODY = [(1, 3, None)]


@pytest.fixture
def file(home):
    (home / "shop" / ".git").mkdir(parents=True)
    (home / "shop" / "cart.py").write_text(NEW)
    return home / "shop" / "cart.py"


@pytest.fixture
def chat(cursor, file):
    chat = cursor.new_chat(str(file.parent), "Check")
    chat.prompt("Check the currency")
    return chat


def names(file, config=None):
    return [(span.start, span.end, span.session and span.session.title) for span in blame_file(file, config)]


def test_a_span_names_its_chat_message_prompt_and_time(cursor, chat, file):
    chat.say("Where?")
    with cursor.back_at(2e9, 0):
        chat.prompt("In total()")
        chat.say("Adding it.")
        chat.edit_file("cart.py", OLD, NEW)
    span = blame_file(file)[1]
    assert names(file) == ADDED
    assert (span.session.id, span.prompt, span.timestamp.timestamp()) == (chat.id, "In total()", 2e9)
    assert get_session(chat.id).messages[span.message_index].content == "Adding it."


def test_a_later_edit_and_a_deleted_chat_are_noticed(cursor, chat, file):
    assert names(file) == NOBODY
    chat.edit_file("cart.py", OLD, NEW)
    assert names(file) == ADDED
    chat.delete()
    assert names(file) == NOBODY


@pytest.mark.parametrize(
    "ending",
    [
        {"status": "error"},
        {"status": "loading"},
        {"additionalData": {"status": "rejected"}},
        {"userDecision": "rejected"},
    ],
)
def test_an_edit_that_failed_or_was_rejected_does_not_count(chat, file, ending):
    edit = chat.edit_file("cart.py", OLD, NEW)
    assert names(file) == ADDED
    chat.update(edit, toolFormerData=chat.bubble(edit)["toolFormerData"] | ending)
    assert names(file) == NOBODY


def test_a_file_of_the_same_name_elsewhere_does_not_count(cursor, chat, file):
    chat.edit_file("tests/cart.py", OLD, NEW)
    cursor.new_chat("/work/other").edit_file("cart.py", OLD, NEW)
    assert names(file) == NOBODY


def test_an_edit_in_a_worktree_counts_for_its_repository_even_once_that_is_gone(cursor, file, home):
    (home / "side").mkdir()
    (home / "side" / ".git").write_text(f"gitdir: {file.parent}/.git/worktrees/side\n")
    (home / "side" / "cart.py").write_text(NEW)
    cursor.new_chat(str(home / "side"), "Check").edit_file("cart.py", OLD, NEW)
    assert names(file) == names(home / "side" / "cart.py") == ADDED
    (home / "side" / ".git").unlink()
    assert names(file) == ADDED


def test_a_link_a_relative_path_and_windows_line_endings_make_no_difference(chat, file, monkeypatch):
    chat.edit_file("cart.py", OLD, NEW)
    file.write_bytes(b"\xef\xbb\xbf" + NEW.replace("\n", "\r\n").encode().rstrip())
    monkeypatch.chdir(file.parent)
    os.symlink(file, "link.py")
    assert names("link.py") == names("../shop/cart.py") == ADDED


def test_a_copy_of_a_chat_does_not_take_its_lines(cursor, chat, file):
    edit = chat.bubble(chat.edit_file("cart.py", OLD, NEW))
    cursor.new_chat(str(file.parent), "Copy", created_at=3e9).append(edit)
    assert names(file) == ADDED


def test_a_workspace_limits_which_chats_are_named(chat, file):
    chat.edit_file("cart.py", OLD, NEW)
    assert names(file, LibraryConfig(workspace=file.parent)) == ADDED
    assert names(file, LibraryConfig(workspace="/work/other")) == NOBODY


def test_the_chunks_of_2025_count(chat, file):
    chunk = {"oldStart": 1, "diffString": "  def total(order):\n+     check_currency(order, strict=True)"}
    chat.tool("edit_file", {"relativeWorkspacePath": "cart.py"}, {"diff": {"chunks": [chunk]}})
    assert names(file) == ADDED


def test_a_transcripts_edits_count(cursor, file, home):
    call = {
        "type": "tool_use",
        "name": "StrReplace",
        "input": {"path": str(file), "old_string": OLD, "new_string": NEW},
    }
    transcript(home, "t1", prompt_line("Check") + line("assistant", "Adding it.", call))
    assert names(file) == ADDED


def use(name, **given):
    return line("assistant", "Working.", {"type": "tool_use", "name": name, "input": given})


@pytest.mark.parametrize("way", ["read", "shell", "mention"])
def test_a_write_over_a_file_claims_no_line_since_any_may_have_been_there(cursor, file, home, caplog, way):
    looks = {
        "read": use("Read", path=str(file)),
        "shell": use("Shell", command="head -50 './cart.py'; ls"),
        "mention": prompt_line("In @cart.py, please"),
    }
    transcript(home, "t1", prompt_line("Check") + looks[way] + use("Write", path=str(file), contents=NEW))
    assert names(file) == NOBODY
    assert "1 of this file's 1 edits" in caplog.text


def test_a_write_over_a_file_leaves_earlier_writers_their_lines(cursor, chat, file, home):
    with cursor.back_at(1e9):
        chat.edit_file("cart.py", OLD, NEW)
    file.write_text(NEW + "print(total(order))\n")
    written = use("Write", path=str(file), contents=file.read_text())
    transcript(home, "t1", prompt_line("Print") + use("Read", path=str(file)) + written)
    os.utime(home / ".cursor/projects/home-dev-shop/agent-transcripts/t1/t1.jsonl", (4e9, 4e9))
    assert names(file) == [(1, 1, None), (2, 2, "Check"), (3, 4, None)]


def test_a_write_claims_a_file_that_it_makes_and_rewrites_in_one_turn(cursor, file, home):
    calls = [use("Read", path=str(home / "other/cart.py")), use("Write", path=str(file), contents=OLD)]
    calls += [use("Read", path=str(file)), use("Write", path=str(file), contents=NEW)]
    transcript(home, "t1", prompt_line("Make cart.py") + "".join(calls))
    assert names(file) == [(line, line, "Make cart.py") for line in (1, 2, 3)]


def test_a_transcript_with_no_times_is_placed_by_its_files(cursor, chat, file, home):
    with cursor.back_at(1e9):
        chat.edit_file("cart.py", OLD, NEW)
        chat.edit_file("cart.py", NEW, OLD + "# to do\n")
    transcript(home, "t1", prompt_line("Again") + use("StrReplace", path=str(file), old_string=OLD, new_string=NEW))
    assert names(file)[1] == (2, 2, "Again")


def test_an_undone_edit_does_not_count_once_a_person_has_typed_its_lines(chat, file):
    chat.edit_file("cart.py", OLD, NEW)
    chat.edit_file("cart.py", OLD, OLD + "# to do\n")  # so the first was undone meanwhile
    assert names(file) == NOBODY


@pytest.mark.parametrize("lost", [OLD, NEW])
def test_an_edit_whose_text_is_missing_claims_nothing_and_is_reported(cursor, chat, file, caplog, lost):
    chat.edit_file("cart.py", OLD, NEW)
    cursor.put(rows.content_key(lost), None)
    assert names(file) == NOBODY
    assert "1 of this file's 1 edits" in caplog.text


def test_a_damaged_index_is_built_again(chat, file):
    chat.edit_file("cart.py", OLD, NEW)
    names(file)
    (index,) = paths.cache_dir().glob("blame-*.db")
    index.write_bytes(b"nonsense" * 999)
    assert names(file) == ADDED


@pytest.mark.parametrize(
    ("make", "complaint"),
    [
        (lambda path: None, "There is no file"),
        (os.mkdir, "not a regular file"),
        (os.mkfifo, "not a regular file"),
        (lambda path: path.write_bytes(b"\x89PNG\0"), "binary"),
        (lambda path: path.write_bytes(b"a\n" * 1_000_001), "over 2 MB"),
    ],
)
def test_what_cannot_be_blamed_is_refused_with_the_reason(home, make, complaint):
    make(home / "thing")
    with pytest.raises(BridgeError, match=complaint):
        blame_file(home / "thing")


def test_a_real_chats_second_edit_takes_only_the_line_that_it_changed(cursor, home):
    stored = sample("cursor-3.6-chat.json").read_text().replace("/Users/dev/projects/temp/cursortest2", str(home))
    cursor.load(json.loads(stored))
    (text,) = [text for text in json.loads(stored)["content_blobs"].values() if "fixture" in text]
    (home / "notes.md").write_text(text + "A person's line\n")
    *spans, last = blame_file(home / "notes.md")
    newest = max(spans, key=lambda span: span.timestamp)
    assert last.session is None and all(span.session for span in spans)
    assert "fixture" in text.splitlines()[newest.start - 1] and newest.start == newest.end
