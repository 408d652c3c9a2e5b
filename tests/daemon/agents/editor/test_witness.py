"""The tool hooks of a plain install, and the call log that they keep."""

import json
import shlex
import stat
import subprocess
import sys
import time

import pytest

from bridge.base import paths
from bridge.daemon.agents.editor.hooks import hook
from bridge.daemon.agents.editor.hooks.config_file import has_tool_hooks, hooks_file, install_hooks, uninstall_hooks
from bridge.daemon.agents.editor.hooks.hook import CallLog, make_call_key


@pytest.fixture(autouse=True)
def log():
    install_hooks()
    return CallLog(str(paths.private_dir(paths.state_dir())), "c1")


def event(name="preToolUse", command="make", **fields):
    call = {"tool_name": "Shell", "tool_input": {"command": command}, "tool_use_id": "t1"}
    return {"hook_event_name": name, "conversation_id": "c1", "generation_id": "g1", **call, **fields}


def run_hook(stdin, name="preToolUse"):
    command = json.loads(hooks_file().read_text())["hooks"][name][0]["command"]
    done = subprocess.run(command, shell=True, input=stdin, capture_output=True, timeout=60)
    return done.returncode, done.stdout.strip()


def record(*events):
    for each in events:
        hook.log_call(str(paths.state_dir()), each)


def list_open(log):
    return sorted(key for key, is_open, _ in log.list_calls() if is_open)


@pytest.mark.parametrize("ending", hook.END_EVENTS)
def test_a_call_is_logged_with_no_daemon_and_gets_no_verdict(log, ending):
    assert run_hook(json.dumps(event()).encode()) == (1, b"")
    assert list_open(log) == [make_call_key("", "make")]
    assert run_hook(json.dumps(event(ending)).encode(), ending) == (0, b"{}")
    assert list_open(log) == []


@pytest.mark.parametrize("stdin", [b"", b"\xff", b"[]", b'{"hook_event_name": "preToolUse", "tool_input": 7}'])
def test_garbage_gets_no_verdict(stdin):
    assert run_hook(stdin) == (1, b"")


@pytest.mark.parametrize(("old", "new"), [(shlex.quote(sys.executable), "/gone/python"), (" -P ", " --unknown ")])
def test_a_broken_install_gives_no_verdict(old, new):
    hooks_file().write_text(hooks_file().read_text().replace(old, new))
    assert run_hook(json.dumps(event()).encode()) == (1, b"")


def test_a_hold_that_is_never_released_runs_out(log, monkeypatch):
    monkeypatch.setattr(hook, "HOLD_SECONDS", 0.05)
    log.hold()
    started_at = time.monotonic()
    log.wait_for_press(started_at)
    monkeypatch.setattr(time, "sleep", pytest.fail)
    log.wait_for_press(started_at)


def test_a_call_that_cannot_be_logged_takes_the_earlier_ones_with_it(log, monkeypatch):
    def fail(path):
        raise OSError(28, "No space left on device")

    record(event())
    monkeypatch.setattr(hook, "_touch", fail)
    with pytest.raises(OSError, match="No space"):
        record(event(command="rm", tool_use_id="t2"))
    assert log.list_calls() == []


def test_a_reused_id_is_a_new_call_and_a_new_turn_starts_afresh(log):
    record(event(), event("postToolUse"), event())
    assert sorted(is_open for _, is_open, _ in log.list_calls()) == [False, True]
    record(event(command="ls", generation_id="g2"), event(command="rm", conversation_id="c2"))
    assert [key for key, _, _ in log.list_calls()] == [make_call_key("", "ls")]


def test_a_call_that_names_no_chat_could_be_any_chats(log):
    record(event(conversation_id=""))
    assert list_open(log) == [make_call_key("", "make")]


def test_the_log_is_private_holds_no_text_and_goes_with_the_hooks():
    record(event(command="deploy hunter2", conversation_id="../../escape"))
    made = [paths.state_dir() / hook.CALLS_FOLDER, *paths.state_dir().glob("calls/**/*")]
    assert [stat.S_IMODE(path.stat().st_mode) for path in made] == [0o700, 0o700, 0o600]
    assert ("hunter2" in str(made[-1]), made[-1].read_bytes(), has_tool_hooks()) == (False, b"", True)
    uninstall_hooks()
    assert (made[0].exists(), has_tool_hooks()) == (False, False)
