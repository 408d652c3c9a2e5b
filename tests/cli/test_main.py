import re
import subprocess
import sys
from types import SimpleNamespace

import pytest
import typer

from bridge.base import paths
from bridge.cli import main
from bridge.demo.cursor import ScriptedCursor
from bridge.errors import BridgeError, InvalidConfigError, SetupError

NAMES = [name for commands in main.COMMANDS.values() for name in commands]


def run(*arguments):
    return subprocess.run([sys.executable, "-m", "bridge", *arguments], capture_output=True, text=True, check=False)


def test_help_lists_every_command_without_loading_any():
    code = "import atexit, sys; from bridge.cli import main; atexit.register(lambda: print(*sys.modules)); main.run()"
    printed = subprocess.check_output([sys.executable, "-c", code, "--help"], text=True)
    assert [name for name in NAMES if f" {name} " not in printed or f"bridge.cli.{name}" in printed] == []


@pytest.mark.parametrize("name", NAMES)
def test_every_command_has_help(name, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["cursor-bridge", name, "--help"])
    with pytest.raises(SystemExit) as exited:
        main.run()
    assert (exited.value.code, f"cursor-bridge {name}" in capsys.readouterr().out) == (0, True)


def test_version():
    assert re.fullmatch(r"cursor-bridge \d+\.\d+\S*\n", run("--version").stdout)


def test_wrong_usage_exits_2_with_a_suggestion():
    for arguments, suggestion in ((["serch"], "search"), (["list", "--limt"], "--limit")):
        done = run(*arguments)
        assert (done.returncode, done.stdout, suggestion in done.stderr) == (2, "", True)


@pytest.mark.parametrize("words", [["list"], ["find", "zebra"], ["search", "zebra"], ["search", "zebra", "--json"]])
def test_a_lookup_s_quick_exit_loses_no_output_and_leaves_no_index_open(tmp_path, monkeypatch, words):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    with ScriptedCursor(tmp_path / "User") as cursor:
        chat = cursor.new_chat()
        chat.turn("a zebra", "Done")
    done = run(*words, "--data-path", str(cursor.user_dir))
    assert (done.returncode, chat.id in done.stdout, done.stderr) == (0, True, "")
    assert {file.suffix for file in paths.cache_dir().iterdir()} - {".db"} == {".memo"}


def install(monkeypatch, name, error):
    app = typer.Typer()

    @app.command()
    def fail():
        raise error

    monkeypatch.setitem(sys.modules, f"bridge.cli.{name}", SimpleNamespace(app=app))
    monkeypatch.setattr(sys, "argv", ["cursor-bridge", name])


@pytest.mark.parametrize(
    ("name", "error", "code"),
    [
        ("run", SetupError("Set a token."), 78),
        ("show", SetupError("Set a token."), 1),
        ("run", BridgeError("It broke."), 1),
        ("list", InvalidConfigError("limit", 0, "positive"), 2),
        ("list", OSError(28, "No space left on device"), 1),
    ],
)
def test_errors_are_one_line_and_an_exit_code(monkeypatch, capsys, name, error, code):
    install(monkeypatch, name, error)
    with pytest.raises(SystemExit) as exited:
        main.run()
    assert (exited.value.code, capsys.readouterr().err) == (code, f"error: {error}\n")


def test_a_bug_is_left_to_pythons_own_traceback_which_shows_no_locals(monkeypatch):
    install(monkeypatch, "run", KeyError("bug"))
    monkeypatch.setattr(sys, "excepthook", sys.__excepthook__)
    with pytest.raises(KeyError):
        main.run()
    assert sys.excepthook is sys.__excepthook__


@pytest.mark.slow
@pytest.mark.parametrize("words", [["list"], ["find", "zebra"]])
def test_a_lookup_with_nothing_new_loads_nothing_that_reads_messages(home, words):
    with ScriptedCursor(home / "User") as cursor:
        cursor.new_chat(name="A zebra").turn("Hi", "Hello")
    code = "import atexit, sys; from bridge.cli import main; atexit.register(lambda: print(*sys.modules)); main.run()"
    command = [sys.executable, "-c", code, *words, "--data-path", home / "User"]
    subprocess.check_output(command)  # fills the cache
    printed = subprocess.check_output(command, text=True).split()
    assert "zebra" in printed
    assert {"bridge.base.model", "bridge.cursor.bubbles", "bridge.history.messages", "rich"}.isdisjoint(printed)
