"""`cursor-bridge blame`."""

import json
import re

import pytest

from bridge.cursor.locate import default_user_dir
from bridge.demo.cursor import ScriptedCursor
from tests.cli.test_find import run  # noqa: F401
from tests.cli.test_history_commands import HOSTILE, ID, on_terminal


@pytest.fixture
def cart(home, monkeypatch):
    monkeypatch.chdir(home)
    (home / "cart.py").write_text(f"mine\nfirst\n{HOSTILE}\n")
    with ScriptedCursor(default_user_dir()) as cursor, cursor.back_at(1_780_315_200):
        chat = cursor.new_chat(str(home), "Fix checkout", ID)
        chat.prompt(f"Why\ttwice? {HOSTILE}")
        chat.edit_file("cart.py", "mine\n", f"mine\nfirst\n{HOSTILE}\n")


@pytest.fixture
def blame(run, cart):  # noqa: F811
    return lambda *arguments: run("blame", *arguments)


def test_json_covers_the_file_or_the_range(blame):
    mine, theirs = json.loads(blame("cart.py", "--json")[1])
    assert mine == {"start": 1, "end": 1, "session": None}
    assert (theirs["start"], theirs["end"], theirs["session"]["id"], theirs["messageIndex"]) == (2, 3, ID, 1)
    assert theirs["prompt"].startswith("Why\ttwice?") and theirs["timestamp"].startswith("2026-06-01T12:00")
    assert json.loads(blame("cart.py:3", "--json")[1]) == [theirs | {"start": 3}]


def test_piped_each_line_has_the_same_fields(blame):
    mine, theirs = (line.split("\t") for line in blame("cart.py:1-2")[1].splitlines())
    assert mine == ["1", "", "", "", "", "", "mine"]
    assert (theirs[:3], theirs[4], theirs[6]) == (["2", ID, "1"], "Fix checkout", "first")


@pytest.mark.parametrize(
    ("lines", "complaint"), [("4", "from 1 to 3"), ("0", "from 1 to 3"), ("2-9", "from 1 to 3"), ("3-2", "3 or later")]
)
def test_lines_that_are_not_there_are_refused(blame, lines, complaint):
    code, printed, said = blame(f"cart.py:{lines}")
    assert (code, printed) == (2, "") and complaint in said


def test_an_empty_file_whose_name_ends_like_a_range_has_no_spans(blame, home):
    (home / "log:12").touch()
    code, printed, said = blame("log:12", "--json")
    assert (code, json.loads(printed)) == (0, []) and "No stored edit" in said


def test_a_chat_that_only_the_backup_has_is_named_and_marked(blame, run):  # noqa: F811
    assert run("backup")[0] == 0
    ScriptedCursor(default_user_dir()).delete_database()
    session = json.loads(blame("cart.py:2", "--json")[1])[0]["session"]
    assert (session["id"], session["isDeleted"]) == (ID, True)
    assert "Fix checkout (deleted)" in blame("cart.py:2")[1]


@pytest.mark.slow
def test_at_a_terminal_it_reads_like_git_blame_with_the_prompts_below(cart):
    screen = on_terminal("blame", "cart.py", TZ="UTC")
    assert "\x1b[2J" not in screen and "\x1b]0" not in screen
    plain = re.sub(r"\x1b\[[0-9;?]*[a-zA-Z]", "", screen)
    assert "7f3a9c12 #1 (Fix checkout 2026-06-01 2) first\r\n" in plain
    assert "7f3a9c12 #1 Why twice?" in plain
