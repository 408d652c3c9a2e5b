import hashlib
import io
import os
import re
import signal
import subprocess
import sys
import time
from contextlib import contextmanager

import pexpect
import psutil
import pytest
from rich.console import Console

from bridge.base import paths
from bridge.daemon.app import single_instance
from bridge.demo import play as demo
from bridge.demo import stage as demo_stage
from bridge.demo.cursor import DesktopBridge, ScriptedCursor
from bridge.demo.keys import Keys
from bridge.demo.markup import render
from bridge.errors import BridgeError

COMMAND = [sys.executable, "-P", "-m", "bridge", "demo"]
LONG_AGO = 1_700_000_000


@pytest.fixture(autouse=True)
def scratch(home, monkeypatch):
    """The demo's temporary files go here, and none may be left."""
    folder = home / "tmp"
    folder.mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr("tempfile.tempdir", str(folder))
    monkeypatch.setenv("TERM", "xterm")
    for name in ("FORCE_COLOR", "TTY_COMPATIBLE", "COLUMNS", "LINES"):
        monkeypatch.delenv(name, raising=False)
    yield folder
    assert list(folder.iterdir()) == []


def run(*arguments, **options):
    return subprocess.run([*COMMAND, *arguments], stdin=subprocess.DEVNULL, capture_output=True, text=True, **options)


@contextmanager
def terminal(*arguments):
    child = pexpect.spawn(COMMAND[0], [*COMMAND[1:], *arguments], encoding="utf-8", timeout=90, dimensions=(30, 100))
    try:
        yield child
    finally:
        child.close(force=True)


def ending(child):
    child.expect(pexpect.EOF)
    return child.wait()


def assert_in_order(text, *pieces):
    assert re.search(".*".join(map(re.escape, pieces)), text, re.DOTALL), text


def contents(folder):
    """But for SQLite's -shm index, in which any reader marks its place."""
    files = [path for path in folder.rglob("*") if path.is_file() and not path.name.endswith("-shm")]
    return {path: hashlib.sha256(path.read_bytes()).digest() for path in files}


@pytest.mark.slow
def test_with_no_terminal_it_plays_through_whatever_else_is_on_the_machine(home, monkeypatch):
    paths.config_dir().mkdir(parents=True)
    (paths.config_dir() / "config.toml").write_text("not toml")
    (home / "discord.py").write_text("raise SystemExit('this is the project of the user')")
    monkeypatch.setenv("XDG_STATE_HOME", str(home / "state"))
    monkeypatch.setenv("CURSOR_BRIDGE_DISCORD__TOKEN", "their-real-token")
    monkeypatch.setenv("cursor_bridge_sync__verbosity", "final")
    monkeypatch.setenv("CURSOR_DESKTOP_BRIDGE_DIR", str(home / "elsewhere"))
    with single_instance(paths.state_dir()):
        before = sorted(home.rglob("*"))
        done = run(cwd=home)
        assert sorted(home.rglob("*")) == before
    assert (done.returncode, done.stderr) == (0, "")
    assert_in_order(
        done.stdout,
        "🧵 Fix the flaky checkout test",
        "Now: Run pytest -k checkout",
        "Found it: total() adds floats",
        "@you ✋ Fix the flaky checkout test asks:",
        "Yes, tidy up  ⏳",
        "Yes, tidy up  ✅",
        "Deleted prices.csv",
        "prices.csv comes back",
        "Undid turn 2",
        "Commit takes cart.py as “Add prices as decimals”",
        "Committed 1 file",
        "Pushed main to origin",
        "Continue",
        "🧵 Fix the flaky checkout test (continued)",
        "Added test_total_is_exact",
        "The thread is archived",
    )
    assert "Now add a test for it  ➡️" in done.stdout
    assert not re.search(r"\x1b|<t:|<@|-# |\*\*|cannot be undone", done.stdout)


@pytest.mark.slow
def test_without_git_it_says_what_it_leaves_out_and_goes_on():
    done = run(env=os.environ | {"PATH": "", "COLUMNS": "200"})
    assert (done.returncode, done.stderr) == (0, "")
    assert_in_order(done.stdout, "Deleted prices.csv", "that takes git", "Added test_total_is_exact", "is archived")


@pytest.mark.slow
def test_at_a_terminal_a_typed_reply_reaches_the_chat():
    with terminal() as child:
        child.expect("Type a reply")
        child.send("ship 日本語 itt\x7f\x1b[A\r")
        child.expect("ship 日本語 it  ⏳")
        child.expect("receives “ship 日本語 it”")
        child.expect("ship 日本語 it  ✅")
        child.send("/status\r")
        child.expect("desktop")
        child.sendeof()
        child.expect("The thread is archived")
        assert ending(child) == 0


@pytest.mark.slow
def test_ctrl_c_gives_the_terminal_back_and_stops_the_daemon():
    with terminal() as child:
        child.expect("Working")
        (daemon,) = psutil.Process(child.pid).children()
        assert not child.getecho()
        child.sendintr()
        child.expect_exact("\x1b[?25h")  # the cursor shows again
        assert ending(child) == 0
        assert child.getecho()
        assert "Traceback" not in child.before
    assert not daemon.is_running()


@pytest.mark.parametrize(("how", "status"), [("terminated", 130), ("reader gone", 0), ("daemon dies", 1)])
@pytest.mark.slow
def test_however_it_ends_early_nothing_is_left(how, status):
    pipe = subprocess.PIPE
    with subprocess.Popen(COMMAND, stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe, text=True) as process:
        assert any("Working" in line for line in process.stdout)
        (daemon,) = psutil.Process(process.pid).children()
        {"terminated": process.terminate, "reader gone": process.stdout.close, "daemon dies": daemon.kill}[how]()
        complaint = process.stderr.read()
        assert process.wait() == status
    assert not daemon.is_running()
    assert f"ended early, with status {-signal.SIGKILL}" in complaint if how == "daemon dies" else not complaint


@pytest.mark.slow
def test_a_step_that_does_not_happen_fails_the_demo(monkeypatch):
    real_reply = demo._reply

    async def impatient_reply(*arguments):
        monkeypatch.setattr(demo_stage, "STEP_SECONDS", 2)
        await real_reply(*arguments)

    monkeypatch.setattr(DesktopBridge, "_send", lambda *_, **__: {"status": "submitted"})  # and nothing is stored
    monkeypatch.setattr(demo, "_reply", impatient_reply)
    shown = io.StringIO()
    with pytest.raises(BridgeError, match=r"did not (mark|deliver) the reply"):
        demo.run(Console(file=shown), mine=False, data_path=None)
    assert "✅" not in shown.getvalue()


@pytest.mark.parametrize("layout", ["C", "F"])
@pytest.mark.slow
def test_mine_shows_the_latest_chats_one_by_one_and_changes_nothing(home, layout):
    with ScriptedCursor(home / "Cursor" / "User", layout) as cursor:
        with cursor.back_at(LONG_AGO):
            for number in range(4):
                chat = cursor.new_chat(name=f"Chat {number} \x1b]0;owned\x07")
                chat.turn("an earlier turn", "long gone")
                chat.turn(f"question {number}", f"answer {number} \x1b[2J[bold]plain[/bold]")
            chat.archive()
            cursor.new_chat(name="Never used")
        before = contents(cursor.user_dir)
        done = run("--mine", "--data-path", "Cursor/User", cwd=home)
        assert contents(cursor.user_dir) == before
    assert (done.returncode, done.stderr) == (0, "")
    pieces = [f"{kind} {number}" for number in (1, 2, 3) for kind in ("Chat", "question", "answer")]
    assert_in_order(done.stdout, *pieces, "[bold]plain[/bold]", "latest 3 chats")
    assert not re.search(r"Chat 0|Never used|long gone|[\x1b\x07]", done.stdout)


@pytest.mark.slow
def test_mine_follows_a_live_chat_in_the_usual_place_with_no_route_to_it(home, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(home / "moved"))
    usual = home / ("Library/Application Support" if sys.platform == "darwin" else "moved") / "Cursor" / "User"
    with ScriptedCursor(usual) as cursor, terminal("--mine") as child:
        child.expect("no chats yet")
        chat = cursor.new_chat(name="Begun just now")
        chat.turn("anyone there?", "Right here.")
        child.expect("Begun just now")
        child.expect("Right here.")
        child.expect("This chat is out of reach now")
        child.sendintr()
        assert ending(child) == 0


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["--mine"], 1, "No Cursor data found"),
        (["--mine", "--data-path", "absent"], 1, "absent. If Cursor keeps it elsewhere"),
        (["--mine", "--data-path", "notes.txt"], 1, "Cannot read"),
        (["--data-path", "."], 2, "add --mine"),
    ],
)
@pytest.mark.slow
def test_what_cannot_be_shown_is_explained(home, arguments, status, words):
    (home / "notes.txt").write_text("no database " * 100)
    done = run(*arguments, cwd=home, env=os.environ | {"COLUMNS": "200"})
    assert (done.returncode, done.stdout) == (status, "")
    assert words in done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize(
    ("markup", "shown"),
    [
        ("<@7> see <#8> and <@9>", "@you see #cursor and @unknown"),
        (f"<t:{LONG_AGO - 125}:R>, <t:{LONG_AGO + 3600}:R>", "2 minutes ago, in 1 hour"),
        (f"<t:{LONG_AGO}:t>", time.strftime("%H:%M", time.localtime(LONG_AGO))),
        ("-# small\n## big\n> quoted\n- item", "small\nbig\n▎ quoted\n• item"),
        (r"**a** _b_ ~~c~~ snake_case_name \*d\* \<@7> `<@7> **e**`", "a b c snake_case_name *d* <@7> <@7> **e**"),
        ("before\n```nonsense\n# **kept**\n\n<@7>\n```\nafter", "before\n  # **kept**\n  \n  <@7>\nafter"),
        ("[docs](https://example.com) <https://example.com/a>", "docs https://example.com/a"),
        ("\x1b[31mred &#27;[0m <https://example.com/%1b>", "red &#27;[0m https://example.com/\ufffd"),
    ],
)
def test_markup_reads_as_it_would_in_discord(markup, shown):
    assert "\n".join(line.plain for line in render(markup, {7: "you", 8: "cursor"}, LONG_AGO)) == shown


def test_the_usual_editing_keys_work():
    keys = Keys()
    keys.press("wrong\x15one twoo\x7f three \x17\x1b[1;5D\x04four\rnext")
    assert (list(keys.lines), keys.draft) == (["one two four"], "next")
