import hashlib
import json
import os
import re
import subprocess
import sys

import pexpect
import pytest

from bridge.cursor.locate import default_user_dir
from bridge.demo.cursor import SECRET, ScriptedCursor
from tests.history.profiles import line, transcript

BRIDGE = [sys.executable, "-m", "bridge"]
ID = "7f3a9c12-5b1e-4d0a-9c44-2e8b6f0d1a77"
HOSTILE = "evil \x1b]0;title\x07\x1b[2J\x9b2J [red]x[/oops] <div>tag</div> &#27;[5m"


@pytest.fixture
def chat(home, monkeypatch):
    monkeypatch.setenv("TZ", "UTC")
    with ScriptedCursor(default_user_dir()) as cursor, cursor.back_at(1_780_304_400, 0.01):
        chat = cursor.new_chat(name="Fix checkout", id=ID, model="gpt-5")
        chat.prompt("Why twice?", files=["cart.py"], rules=["money.mdc"])
        chat.think("Perhaps a retry")
        chat.say("Look:\na Race here\n```python\nimport os\n```")
        chat.edit_file("cart.py", "old\n", "new\n")
        chat.shell("pytest", "3 passed")
        chat.finish()
        yield chat


def run(*arguments, **options):
    return subprocess.run([*BRIDGE, *arguments], capture_output=True, text=True, check=False, **options)


def on_terminal(*arguments, **environment):
    env = {name: value for name, value in os.environ.items() if name not in ("NO_COLOR", "COLUMNS", "PAGER")}
    child = pexpect.spawn(
        BRIDGE[0], [*BRIDGE[1:], *arguments], env=env | {"TERM": "xterm"} | environment, encoding="utf-8"
    )
    screen = child.read()
    child.close()
    assert child.exitstatus == 0, screen
    return screen


def test_list_as_json(chat):
    printed = json.loads(run("list", "--json", "--show-context").stdout)
    assert printed["pagination"] == {"total": 1, "limit": 20, "offset": 0, "hasMore": False}
    assert printed["data"][0].pop("metadata").keys() == {"cursorVersion", "lastModified"}
    assert printed["data"] == [
        {
            "id": ID,
            "name": "Fix checkout",
            "title": "Fix checkout",
            "workspace": "/home/dev/shop",
            "repository": None,
            "branch": None,
            "agent": None,
            "timestamp": "2026-06-01T09:00:00+00:00",
            "isArchived": False,
            "isDeleted": False,
            "messageCount": 2,
            "models": ["gpt-5"],
            "attachedFiles": ["/home/dev/shop/cart.py"],
            "rules": ["money.mdc"],
            "tools": {"edit_file_v2": 1, "run_terminal_command_v2": 1},
        }
    ]


def test_piped_output_is_plain(chat):
    assert run("list").stdout == f"{ID}\t2026-06-01 09:00\t/home/dev/shop\tFix checkout\n"
    assert run("search", "race", "--context", "1").stdout == f"{ID}-1-Look:\n{ID}:1:a Race here\n{ID}-1-```python\n"
    shown = run("show", ID[:4]).stdout
    for part in (
        "#0 You · 2026-06-01 09:00 · gpt-5",
        "> Perhaps a retry",
        "    -old\n    +new",
        "✓ edit_file_v2 cart.py",
    ):
        assert part in shown
    assert ("3 passed" in shown, "3 passed" in run("show", ID, "--full").stdout) == (False, True)


def test_search_and_show_as_json(chat):
    (hit,) = json.loads(run("search", "RACE", "--json", "--context", "1").stdout)
    assert hit.pop("session")["name"] == "Fix checkout"
    around = {"contextBefore": ["Look:"], "contextAfter": ["```python"]}
    assert hit == {"match": "a Race here", "messageIndex": 1, "kind": "message", "offset": 8, **around}
    printed = run("show", ID, "--json").stdout
    shown = json.loads(printed)
    assert (shown["messageCount"], shown["messages"][1]["toolCalls"][1]["result"]) == (2, "3 passed")
    assert shown["messages"][1]["metadata"] == {"corrupted": False, "bubbleType": 2}
    assert SECRET not in printed
    assert json.loads(run("show", chat.cursor.new_chat().id, "--json").stdout)["messages"] == []


@pytest.mark.slow
def test_nothing_found_is_said_on_stderr(chat):
    assert json.loads(run("search", "absent", "--json").stdout) == []
    for arguments, said in ((["search", "absent"], "No matches"), (["list", "--workspace", "/x"], "No chats in /x")):
        done = run(*arguments)
        assert (done.returncode, done.stdout, said in done.stderr) == (0, "", True)


def test_relative_workspace_is_taken_from_here(chat, home):
    chat.cursor.new_chat(str(home), "Here").turn("a", "b")
    assert run("list", "--workspace", ".", cwd=home).stdout.split("\t")[3] == "Here\n"


@pytest.mark.slow
def test_terminal_gets_highlights_a_progress_bar_and_a_pager(chat, home):
    transcript(home, "t", line("user", "An unnamed opening"))
    assert re.search("An unnamed opening.*7f3a9c12.*shop.*Fix checkout", on_terminal("list"), re.DOTALL)
    searched = on_terminal("search", "race")
    assert ("Indexing chats" in searched, "43mRace\x1b[0m" in searched) == (True, True)
    assert "Indexing" not in on_terminal("search", "race")

    assert on_terminal("show", ID, PAGER=f"dd of={home}/paged status=none") == ""
    paged = (home / "paged").read_text()
    assert all(re.search(rf"\x1b\[[\d;]+m{re.escape(code)}", paged) for code in ("import", "+new", "-old"))
    for pager in ("no-such-pager", ""):
        assert "Why twice?" in on_terminal("show", ID, PAGER=pager)


@pytest.mark.slow
def test_chat_text_cannot_drive_the_terminal(chat):
    chat.rename(HOSTILE)
    chat.turn(HOSTILE, HOSTILE)
    chat.shell(HOSTILE, HOSTILE)
    for arguments in (["list", "--show-context"], ["search", "evil"], ["show", ID, "--full"], ["show", ID, "--json"]):
        for printed in (on_terminal(*arguments, PAGER="", COLUMNS="200"), run(*arguments).stdout):
            assert "[red]x[/oops] <div>tag</div>" in printed
            assert not re.search("\x1b\\]|\x1b\\[2J|\x1b\\[5m|\x07|\x9b", printed), arguments


@pytest.mark.parametrize("arguments", [["list"], ["search", "a"], ["show", ID], ["show", ID, "--json"]])
@pytest.mark.first_case_quick
def test_closed_pipe_is_quiet(chat, arguments):
    reading, writing = os.pipe()
    os.close(reading)
    done = subprocess.run([*BRIDGE, *arguments], stdout=writing, stderr=subprocess.PIPE, check=False)
    os.close(writing)
    assert (done.returncode, done.stderr) == (0, b"")


@pytest.mark.slow
def test_narrow_encoding_loses_characters_only_outside_json(chat):
    chat.say("缓存")
    env = os.environ | {"PYTHONIOENCODING": "ascii"}
    assert run("search", "缓存", env=env).stdout.endswith(":??\n")
    assert json.loads(run("search", "缓存", "--json", env=env).stdout)[0]["match"] == "缓存"


@pytest.mark.parametrize(
    ("arguments", "code", "said"),
    [
        (["show", "zz"], 1, "No chat has the id 'zz'"),
        (["search", "a", "--json", "--data-path", "/nope"], 1, "No Cursor data found at /nope"),
        (["list", "--limit", "0"], 2, "limit must be a whole number, 1 or more"),
        (["search", ""], 2, "query must be"),
    ],
)
@pytest.mark.first_case_quick
def test_bad_input_is_one_line_on_stderr(chat, arguments, code, said):
    done = run(*arguments)
    assert (done.returncode, done.stdout, done.stderr.count("\n"), said in done.stderr) == (code, "", 1, True)


@pytest.mark.parametrize("is_cursor_open", [True, False])
@pytest.mark.first_case_quick
@pytest.mark.slow
def test_cursors_databases_are_unchanged_and_no_heavy_library_loads(chat, is_cursor_open):
    if not is_cursor_open:
        chat.cursor.close()

    def digests():
        # In another process, because closing a database's file here would drop the scripted Cursor's locks.
        files = sorted(path for path in default_user_dir().rglob("state.vscdb*") if path.stat().st_size)
        kept = [path for path in files if not path.name.endswith("-shm")]
        return kept, hashlib.sha256(subprocess.check_output(["cat", *kept])).digest()

    before = digests()
    for arguments in (["list", "--show-context"], ["search", "a"], ["show", ID]):
        done = run(*arguments, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
        loaded = {text.rpartition("|")[2].strip() for text in done.stderr.splitlines()}
        assert (done.returncode, "msgspec" in loaded, digests()) == (0, True, before)
        assert not loaded & {"discord", "pyautogui", "pydantic", "aiohttp", "rich"}


def test_shell_completes_commands_options_and_ids(chat):
    def complete(words):
        env = {"_CURSOR_BRIDGE_COMPLETE": "complete_bash", "COMP_WORDS": words, "COMP_CWORD": str(words.count(" "))}
        return run(env=os.environ | env).stdout.split()

    assert complete("cursor-bridge sea") == ["search"]
    assert complete("cursor-bridge list --sh") == ["--show-context"]
    assert complete("cursor-bridge show 7f") == [ID]


@pytest.mark.parametrize("command", [("show", ID, "--json"), ("search", "raw", "--json"), ("export", ID)])
@pytest.mark.first_case_quick
def test_json_escapes_every_control_character_and_loses_none(chat, command):
    chat.say("raw \x7f\x9b")
    assert "raw \\u007f\\u009b" in run(*command).stdout


@pytest.mark.parametrize("command", [("list",), ("show", ID), ("search", "race", "--json"), ("export", ID)])
@pytest.mark.first_case_quick
def test_a_closed_stdout_is_no_crash(chat, command):
    done = run(*command, preexec_fn=lambda: os.close(1))
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.slow
def test_with_stderr_closed_warnings_stay_out_of_the_json(chat):
    chat.put_raw(chat.say("soon damaged"), '{"type": 2, "te')
    assert "warning" in run("show", ID, "--json").stderr
    assert json.loads(run("show", ID, "--json", preexec_fn=lambda: os.close(2)).stdout)["id"] == ID
