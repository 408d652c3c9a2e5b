import json
import os
import stat
import subprocess
import sys
from types import SimpleNamespace

import pytest

from bridge.daemon.agents.editor.hooks import config_file
from bridge.daemon.agents.editor.hooks.config_file import (
    find_hooks_fault,
    hooks_file,
    hooks_installed,
    install_hooks,
    uninstall_hooks,
)
from bridge.errors import BridgeError

THEIRS = {
    "version": 1,
    "note": "née Smith",
    "hooks": {
        "stop": [
            {"command": "./notify.sh", "timeout": 3},
            {"type": "prompt", "prompt": "Is it done?"},
            {"command": "tee log | cursor-bridge hook"},
            {"command": "/opt/not-cursor-bridge hook"},
        ],
        "afterFileEdit": [],
    },
}


@pytest.fixture
def file():
    hooks_file().parent.mkdir()
    return hooks_file()


def command(*arguments):
    """With no terminal, and no `cursor` on the path."""
    env = {**os.environ, "PATH": ""}
    run = [sys.executable, "-m", "bridge", *arguments]
    return subprocess.run(run, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True)


def test_only_observing_hooks_and_a_stop_that_can_wait_a_day_are_installed():
    assert not hooks_installed()
    install_hooks()
    config = json.loads(hooks_file().read_text())
    assert config["version"] == 1
    assert set(config["hooks"]) == {
        "beforeSubmitPrompt",
        "afterAgentResponse",
        "afterShellExecution",
        "stop",
        "preToolUse",
        "postToolUse",
        "postToolUseFailure",
    }
    assert config["hooks"]["stop"] == [{"command": config_file.hook_command(), "timeout": 86460, "loop_limit": None}]
    assert hooks_installed()


@pytest.mark.parametrize(("indent", "line_end"), [(2, "\n"), (4, "\r\n"), ("\t", "\n")])
def test_uninstalling_gives_the_user_their_file_back(file, indent, line_end):
    original = (json.dumps(THEIRS, indent=indent, ensure_ascii=False) + "\n").replace("\n", line_end).encode()
    file.write_bytes(original)
    install_hooks()
    assert json.loads(file.read_bytes())["hooks"]["stop"][:-1] == THEIRS["hooks"]["stop"]
    uninstall_hooks()
    assert (file.read_bytes(), hooks_installed()) == (original, False)


def test_a_second_install_changes_nothing(file):
    install_hooks()
    config = json.loads(file.read_text())
    config["hooks"]["stop"].append({"command": "./later.sh"})
    file.write_text(json.dumps(config))
    assert "already" in install_hooks()
    assert file.read_text() == json.dumps(config)


@pytest.mark.parametrize(
    "old",
    ["'/old place/bin/cursor-bridge' hook --state-dir '/it'\"'\"'s'", "/old/bin/python -P -m bridge hook"],
)
def test_entries_of_a_moved_install_count_as_broken_and_are_replaced(file, old):
    file.write_text(
        json.dumps({"hooks": {event: [{"command": old}] for event in [*config_file.EVENTS, "postToolUse"]}})
    )
    assert not hooks_installed()
    install_hooks()
    entries = json.loads(file.read_text())["hooks"].values()
    assert sorted(map(str, entries)) == sorted(
        str([entry]) for entry in config_file.list_entries(steering=False).values()
    )


def test_hooks_that_call_another_state_folder_do_not_count(home, monkeypatch):
    install_hooks()
    monkeypatch.setenv("XDG_STATE_HOME", str(home / "other"))
    assert not hooks_installed()


@pytest.mark.parametrize("action", [install_hooks, uninstall_hooks])
@pytest.mark.parametrize(
    ("content", "problem"),
    [
        (b'{\n"version": 1,\n"hooks": oops\n}', "line 3"),
        (b'{\n// mine\n"hooks": {}}', "line 2"),
        (b'{\n"note": "\xe9"}', "line 2 is not UTF-8"),
        (b"[]", "shape"),
        (b'{"hooks": null}', "shape"),
        (b'{"hooks": {"stop": {}}}', "“stop” should be a list"),
        (b'{"hooks": {"stop": [], "stop": []}}', "“stop” appears twice"),
    ],
)
def test_a_file_that_cannot_be_understood_is_left_untouched(file, action, content, problem):
    file.write_bytes(content)
    with pytest.raises(BridgeError, match=problem):
        action()
    assert (file.read_bytes(), hooks_installed()) == (content, False)


@pytest.mark.parametrize("content", [b"", b"\xef\xbb\xbf{}"])
def test_an_empty_file_or_a_bom_is_no_obstacle(file, content):
    file.write_bytes(content)
    install_hooks()
    assert hooks_installed()


def test_a_symlink_into_dotfiles_stays_one(file, home):
    real = home / "dotfiles.json"
    real.write_text("{}")
    real.chmod(0o644)
    file.symlink_to(real)
    install_hooks()
    assert (file.is_symlink(), stat.S_IMODE(real.stat().st_mode), hooks_installed()) == (True, 0o644, True)


def test_uninstalling_creates_no_file():
    assert "no hooks" in uninstall_hooks()
    assert not hooks_file().exists()


def test_windows_gets_a_powershell_call(home, monkeypatch):
    python = home / "O'Neil" / "python.exe"
    python.parent.mkdir()
    python.touch()
    monkeypatch.setattr(config_file, "sys", SimpleNamespace(platform="win32", executable=str(python)))
    assert config_file.hook_command().startswith(f"& '{home}/O''Neil/python.exe' -P -m bridge hook --state-dir '")
    install_hooks()
    assert hooks_installed()
    assert "Removed" in uninstall_hooks()


@pytest.mark.slow
def test_the_commands_need_neither_a_terminal_nor_cursor():
    done = command("install")
    assert (done.returncode, ".vsix" in done.stdout, hooks_installed()) == (0, True, True)
    assert (command("uninstall").returncode, hooks_installed()) == (0, False)


@pytest.mark.slow
def test_a_broken_file_fails_the_command_but_not_the_extensions_step(file):
    file.write_text("{\n,")
    done = command("install")
    assert (done.returncode, ".vsix" in done.stdout) == (1, True)
    assert done.stderr.startswith(f"error: {file} was left as it is: line 2")


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        (lambda events: None, None),
        (lambda events: events["stop"][0].update(timeout=100_000), None),
        (lambda events: events["stop"][0].update(timeout=3600), "older than this version"),
        (lambda events: events["stop"][0].pop("loop_limit"), "older than this version"),
        (lambda events: events.pop("afterShellExecution"), "older than this version"),
        (lambda events: events.pop("preToolUse"), "Approve may need the desk"),
        (lambda events: events["stop"][0].update(command="/gone/cursor-bridge hook"), "is gone"),
        (lambda events: events["stop"][0].update(command="/bin/sh -P -m bridge hook"), "another copy"),
        (lambda events: events.clear(), "not installed"),
        (lambda events: events.update(stop={}), "should be a list"),
    ],
)
def test_hooks_that_fall_short_of_todays_are_told_apart(file, change, fault):
    install_hooks()
    config = json.loads(file.read_text())
    change(config["hooks"])
    file.write_text(json.dumps(config))
    assert find_hooks_fault() is None if fault is None else fault in find_hooks_fault()
