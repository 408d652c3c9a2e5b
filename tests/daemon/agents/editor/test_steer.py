"""The steering hook as a process, run from the installed hooks.json as Cursor runs a permission hook."""

import errno
import json
import shlex
import socket
import subprocess
import sys
from types import SimpleNamespace

import pytest

from bridge.base import paths
from bridge.daemon.agents.editor import installation
from bridge.daemon.agents.editor.hooks import config_file as hooks_module
from bridge.daemon.agents.editor.hooks import hook, state
from bridge.daemon.agents.editor.hooks.config_file import (
    find_hooks_fault,
    hooks_file,
    hooks_installed,
    install_hooks,
    uninstall_hooks,
)
from bridge.daemon.agents.editor.hooks.server import NOTE
from bridge.daemon.protocols import MakeWay, Stop
from bridge.demo.cursor import Hooks, ScriptedCursor
from bridge.errors import BridgeError
from tests.daemon.agents.editor.test_hook import HEAD, daemon
from tests.daemon.agents.editor.waiting import until


@pytest.fixture
def chat(home):
    with ScriptedCursor(home / "User") as cursor:
        yield cursor.new_chat(id=HEAD.id)


@pytest.fixture
async def hooks():
    install_hooks(steering=True)
    async with Hooks() as hooks:
        yield hooks
    for run in (run for run in hooks.runs if run.event == "preToolUse"):
        assert (run.exit_code, run.stdout) == (1, b"") or json.loads(run.stdout)["permission"] == "deny"


async def test_only_the_calls_of_the_turn_that_was_asked_to_stop_are_denied(chat, hooks):
    other, events = chat.cursor.new_chat(), []
    async with daemon(events) as bridge:
        await hooks.prompt(chat, "Go")
        assert await hooks.try_call(chat, "ls") is None
        assert (await bridge.route.run(HEAD, Stop())).kind == "sent"
        assert await hooks.try_call(chat, "ls") == state.STOP
        assert await hooks.try_call(other, "ls") is None
        hooks.finish(chat)
        await until(bridge.hooks.waits.list_chats)
        assert events[-1].status == "aborted"
        assert (await bridge.route.run(HEAD, Stop())).kind == "unsent"
        await hooks.prompt(chat, "Next")
        assert await hooks.try_call(chat, "ls") is None
    assert not (paths.state_dir() / hook.STEERING_FILE).exists()


async def test_stop_reaches_the_hook_with_the_disk_full(chat, hooks, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    async with daemon() as bridge:
        await hooks.prompt(chat, "Go")
        monkeypatch.setattr(paths, "atomic_file", full)
        assert (await bridge.route.run(HEAD, Stop())).kind == "sent"
        assert await hooks.try_call(chat, "ls") == state.STOP
        assert await hooks.try_call(chat.cursor.new_chat(), "ls") is None


async def test_a_turn_that_completes_with_no_call_denied_is_not_called_stopped(chat, hooks):
    events = []
    async with daemon(events) as bridge:
        await hooks.prompt(chat, "Go")
        await bridge.route.run(HEAD, Stop())
        hooks.finish(chat)
        await until(bridge.hooks.waits.list_chats)
    assert events[-1].status == "completed"


async def test_a_request_outlives_a_restart_but_never_reaches_a_turn_that_began_meanwhile(chat, hooks):
    async with daemon() as bridge:
        await hooks.prompt(chat, "Go")
        await bridge.route.run(HEAD, Stop())
    assert await hooks.try_call(chat, "with the daemon down") is None
    async with daemon():
        assert await hooks.try_call(chat, "ls") == state.STOP
    await hooks.prompt(chat, "Unheard")
    async with daemon():
        assert await hooks.try_call(chat, "ls") is None


async def test_a_turn_whose_prompt_was_not_heard_is_known_by_its_next_call(chat, hooks):
    await hooks.prompt(chat, "Unheard")
    async with daemon() as bridge:
        await bridge.route.run(HEAD, MakeWay())
        assert await hooks.try_call(chat, "ls") == state.MAKE_WAY
        chat.root["latestChatGenerationUUID"] = "a later turn"
        assert await hooks.try_call(chat, "ls") is None


@pytest.mark.parametrize(("command", "verdict"), [(MakeWay(), None), (Stop(), state.STOP)], ids=["way", "stop"])
@pytest.mark.first_case_quick
async def test_making_way_can_be_taken_back_and_a_stop_cannot(chat, hooks, command, verdict):
    async with daemon() as bridge:
        await hooks.prompt(chat, "Go")
        await bridge.route.run(HEAD, command)
        await bridge.route.settle(HEAD.id)
        assert await hooks.try_call(chat, "ls") == verdict


@pytest.mark.slow
async def test_with_the_daemon_hung_a_call_proceeds(chat, hooks):
    async with daemon() as bridge:
        await hooks.prompt(chat, "Go")
        await bridge.route.run(HEAD, Stop())
    with socket.socket(socket.AF_UNIX) as hung:
        hung.bind(str(paths.state_dir() / hook.SOCKET_FILE))
        hung.listen()
        assert await hooks.try_call(chat, "ls") is None


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (shlex.quote(sys.executable), "/gone/python"),
        ("-m bridge steer", "-m gone steer"),
        ("bridge steer", "bridge unknown-to-an-older-bridge"),
        (" -P ", " --unknown-to-this-python "),  # which makes it exit 2
        ("--state-dir ", "--state-dir /gone"),
    ],
    ids=["python", "package", "command", "flag", "state"],
)
@pytest.mark.first_case_quick
async def test_whatever_has_been_uninstalled_a_call_proceeds(chat, hooks, old, new):
    assert old in hooks_file().read_text()
    hooks_file().write_text(hooks_file().read_text().replace(old, new))
    assert await hooks.try_call(chat, "ls") is None


@pytest.mark.parametrize("stdin", [b"", b"\xff", b"[]", b'{"hook_event_name": "preToolUse"}'])
def test_garbage_gets_no_verdict(stdin):
    (paths.private_dir(paths.state_dir()) / hook.STEERING_FILE).write_text('{"c1": {}}')
    done = subprocess.run(hooks_module.hook_command(hook.STEER), shell=True, input=stdin, capture_output=True)
    assert (done.returncode, done.stdout, done.stderr) == (1, b"", b"")


async def test_a_user_who_leaves_in_mid_turn_gets_the_agent_its_note_once(chat, hooks):
    async with daemon() as bridge:
        await hooks.prompt(chat, "Go")
        bridge.hooks.wants_note = lambda chat_id, prompt: True
        for _ in range(2):
            await hooks.try_call(chat, "ls")
    assert hooks.notes == [NOTE]


def test_steering_is_opt_in_and_stays_as_chosen():
    install_hooks()
    plain = hooks_file().read_text()
    assert " steer " not in plain and not hooks_installed(steering=True)
    install_hooks(steering=True)
    assert "already" in install_hooks()
    assert (hooks_installed(steering=True), find_hooks_fault()) == (True, None)
    install_hooks(steering=False)
    assert hooks_file().read_text() == plain
    install_hooks(steering=True)
    uninstall_hooks()
    assert json.loads(hooks_file().read_text())["hooks"] == {}


def test_a_cursor_that_would_discard_the_file_gets_no_steering(monkeypatch):
    monkeypatch.setattr(installation, "read_cursor_version", lambda: "2.3.41")
    with pytest.raises(BridgeError, match="too old"):
        install_hooks(steering=True)
    assert not hooks_file().exists()
    install_hooks()
    assert ("ToolUse" in hooks_file().read_text(), find_hooks_fault()) == (False, None)


def test_on_windows_too_any_failure_becomes_one_that_proceeds(monkeypatch):
    monkeypatch.setattr(hooks_module, "sys", SimpleNamespace(platform="win32", executable=sys.executable))
    install_hooks(steering=True)
    assert json.loads(hooks_file().read_text())["hooks"]["preToolUse"][0]["command"].endswith("{ exit 1 }")
    assert hooks_installed(steering=True)
