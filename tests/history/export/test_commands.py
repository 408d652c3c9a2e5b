import json
import subprocess
import sys

import pexpect
import pyrage
import pytest
from typer.testing import CliRunner

from bridge.cli import analyze
from tests.history.export.chats import everywhere, put
from tests.needs import ROOT
from tests.simulators.story import write_history

COMMAND = [sys.executable, "-m", "bridge"]


def run(*words):
    return subprocess.run([*COMMAND, *map(str, words)], capture_output=True, text=True, cwd=ROOT, input="")


def in_terminal(*words):
    return pexpect.spawn(COMMAND[0], [*COMMAND[1:], *map(str, words)], cwd=ROOT, encoding="utf-8", timeout=60)


def test_an_export_goes_to_stdout_alone(chat):
    chat.turn("Hi", "Hello")
    done = run("export", chat.id[:8], "--no-thinking", "--no-rules")
    assert (json.loads(done.stdout)["omitted"], done.stderr) == (["rules", "thinking"], "")


def test_the_format_follows_the_file_s_ending_and_a_work_tree_draws_a_warning(chat, project):
    put(project / ".git", "")
    done = run("export", chat.id, "-o", project / "chat.md")
    assert (project / "chat.md").read_text().startswith("# Fix login")
    assert (done.returncode, done.stdout, "git work tree" in done.stderr) == (0, "", True)


def test_all_exports_every_chat_and_keeps_existing_files(cursor, home, monkeypatch):
    write_history(cursor.user_dir)
    monkeypatch.setenv("TERM", "xterm")
    with in_terminal("export", "--all", "-o", home / "out", "-f", "html") as terminal:
        terminal.expect("Exporting")
        terminal.expect("Exported 9 chats")
    mine, lost, *_ = (home / "out").iterdir()
    mine.write_text("mine")
    lost.unlink()
    again = run("export", "--all", "-o", home / "out", "-f", "html")
    assert (again.returncode, "--force" in again.stderr, mine.read_text(), lost.exists()) == (1, True, "mine", True)
    assert len(json.loads(run("export", "--all", "--workspace", "/home/dev/infra").stdout)) == 2


@pytest.mark.slow
def test_a_passphrase_is_asked_for_twice_and_not_echoed(chat, home):
    with in_terminal("export", chat.id, "--encrypt", "-o", home / "a.age") as terminal:
        for prompt in ("Passphrase", "Repeat"):
            terminal.expect(prompt)
            terminal.waitnoecho()
            terminal.sendline("correct horse")
        assert "horse" not in terminal.read()
    assert b"Fix login" in pyrage.passphrase.decrypt((home / "a.age").read_bytes(), "correct horse")


@pytest.mark.parametrize(
    ("words", "code", "complaint"),
    [
        ("export", 2, "--all"),
        ("export ID --all", 2, "--all"),
        ("export ID --format pdf", 2, "markdown"),
        ("export --all --format html", 2, "--output"),
        ("export ID --encrypt", 2, "CURSOR_BRIDGE_PASSPHRASE"),
        ("export ID --recipient AGE-SECRET-KEY-1OOPS", 2, "public"),
        ("export nobody", 1, "No chat has the id"),
        ("analyze nobody", 1, "No chat has the id"),
        ("ui --data-path /nowhere", 1, "No Cursor data"),
    ],
)
@pytest.mark.first_case_quick
def test_wrong_usage_is_explained(chat, words, code, complaint):
    done = run(*words.replace("ID", chat.id).split())
    assert (done.returncode, done.stdout) == (code, "")
    assert complaint in done.stderr and "Traceback" not in done.stderr and "OOPS" not in done.stderr


def test_analyze_draws_bars_and_a_sparkline_and_shows_only_what_is_asked(real_chat):
    tools, context = (run("analyze", real_chat.id, flag).stdout for flag in ("--tool-usage", "--context-usage"))
    assert "10 calls, 1 failed" in tools and "━" in tools and "window" not in tools
    assert "▇█" in context and "Tokens  not recorded" in context and "calls" not in context
    found = json.loads(run("analyze", "--tool-usage", "--json").stdout)
    assert found["toolUsage"]["calls"] == 10 and "contextUsage" not in found


def test_analyze_keeps_the_file_name_of_a_long_path(chat):
    chat.read_file(f"/srv/{'deep/' * 30}cart.py")
    (line,) = (line for line in run("analyze", chat.id).stdout.splitlines() if "deep" in line)
    assert line.startswith("  /srv/deep/") and line.endswith("/deep/cart.py")


def test_analyze_lets_no_escape_or_markup_through(cursor):
    chat = everywhere(cursor, "[bold]a[/red]\x1b]0;title\x07\x1b[2J\x9b")
    shown = run("analyze", chat.id).stdout
    assert "[bold]a[/red]" in shown and "\x1b" not in shown and "\x9b" not in shown


def test_the_analysis_of_no_chats_says_so_instead_of_printing_zeros(chat):
    chat.turn("Hi", "Hello")
    assert (
        CliRunner().invoke(analyze.app, ["--workspace", "/gone"]).output == "There are no chats in /gone to analyse.\n"
    )
