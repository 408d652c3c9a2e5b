"""What earlier versions installed, before and after this one brings it up to date.

Each file in `installed/` was written by the commit that it is named after.
"""

import asyncio
import json
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path
from types import SimpleNamespace

import pytest
from typer.testing import CliRunner

from bridge.base import paths
from bridge.base.head import ChatHead
from bridge.cli import main as command_line
from bridge.cli.service import windows
from bridge.daemon.agents.editor import installation
from bridge.daemon.agents.editor.hooks import hook
from bridge.daemon.agents.editor.hooks.config_file import (
    find_hooks_fault,
    has_tool_hooks,
    hooks_file,
    hooks_installed,
    install_hooks,
    list_entries,
    upgrade_hooks,
)
from bridge.daemon.agents.editor.hooks.server import HookServer
from bridge.daemon.agents.remote.hosts import Hosts
from bridge.daemon.settings import HostSettings
from bridge.daemon.workers import Clock
from tests.daemon.agents.editor.waiting import until
from tests.daemon.agents.remote.far_machine import FarMachine

LOCAL = ["bec5008-plain", "ca10dad-plain", "ca10dad-steering", "33f39e0-plain", "33f39e0-steering"]
THEIRS = {"command": "./notify.sh"}
CALL = json.dumps({"hook_event_name": "preToolUse", "conversation_id": "c1", "tool_use_id": "t1"}).encode()


@pytest.fixture(autouse=True)
def cursor_version(monkeypatch):
    monkeypatch.setattr(installation, "read_cursor_version", lambda: "3.1.0")


def read_installed(name, **places):
    text = (Path(__file__).with_name("installed") / name).read_text()
    places = {"PYTHON": sys.executable, "SCRIPTS": sysconfig.get_path("scripts"), "STATE": paths.state_dir(), **places}
    for key, place in places.items():
        text = text.replace(f"@{key}@", str(place))
    return text


def restore(name, **places):
    hooks_file().parent.mkdir()
    hooks_file().write_text(read_installed(f"{name}.json", **places))


def read_events():
    return json.loads(hooks_file().read_text())["hooks"]


def write_events(events):
    hooks_file().write_text(json.dumps({"version": 1, "hooks": events}))


def run_entry(entry):
    done = subprocess.run(entry["command"], shell=True, input=CALL, capture_output=True, timeout=60)
    return done.returncode, done.stdout


@pytest.mark.parametrize("name", LOCAL)
def test_old_hooks_become_what_install_writes(name):
    restore(name)
    upgrade_hooks()
    assert read_events() == {event: [entry] for event, entry in list_entries("steering" in name).items()}
    assert find_hooks_fault() is None


@pytest.mark.parametrize("name", LOCAL[2:])
def test_until_then_an_old_tool_hook_blocks_no_call_and_is_not_relied_on(name):
    restore(name)
    assert run_entry(read_events()["preToolUse"][0]) == (1, b"")
    assert (hooks_installed(), hooks_installed(steering=True), has_tool_hooks()) == (True, False, False)
    assert "earlier version" in find_hooks_fault()
    install_hooks()
    assert hooks_installed(steering=True) == ("steering" in name)


def test_the_users_options_and_entries_stay_and_the_stale_call_log_goes():
    restore("33f39e0-steering")
    events = read_events()
    events["stop"] = [THEIRS, events["stop"][0] | {"timeout": 600, "loop_limit": 3}]
    events["preToolUse"][0]["matcher"] = "Shell"
    write_events(events)
    log = hook.log_call(str(paths.private_dir(paths.state_dir())), json.loads(CALL))
    upgrade_hooks()
    assert read_events()["stop"] == events["stop"]
    assert read_events()["preToolUse"] == [list_entries(True)["preToolUse"] | {"matcher": "Shell"}]
    assert log.list_calls() == []


def test_an_entry_that_the_user_removes_afterwards_stays_removed():
    restore("ca10dad-plain")
    upgrade_hooks()
    events = read_events()
    del events["preToolUse"]
    write_events(events)
    upgrade_hooks()
    assert read_events() == events


@pytest.mark.parametrize("version", [None, "2.3.41"])
def test_no_event_is_added_that_could_make_cursor_discard_the_file(monkeypatch, version):
    monkeypatch.setattr(installation, "read_cursor_version", lambda: version)
    restore("bec5008-plain")
    upgrade_hooks()
    assert "ToolUse" not in hooks_file().read_text()


@pytest.mark.parametrize("places", [{"STATE": "/other"}, {"PYTHON": "/other/python", "SCRIPTS": "/other"}])
def test_the_hooks_of_another_bridge_are_left_alone(places):
    restore("33f39e0-plain", **places)
    upgrade_hooks()
    assert hooks_file().read_text() == read_installed("33f39e0-plain.json", **places)


def test_someone_who_never_installed_gets_nothing():
    upgrade_hooks()
    assert not hooks_file().exists()
    hooks_file().parent.mkdir()
    for text in (json.dumps({"hooks": {"stop": [THEIRS]}}), "{ broken"):
        hooks_file().write_text(text)
        upgrade_hooks()
        assert hooks_file().read_text() == text


@pytest.mark.parametrize("release", ["ca10dad", "33f39e0"])
@pytest.mark.first_case_quick
async def test_a_hosts_old_hooks_are_brought_up_to_date_as_the_daemon_connects(home, release):
    far = FarMachine(home / "far")
    far.folder.mkdir(parents=True)
    config = json.loads(read_installed(f"{release}-host.json", FAR=far.home))
    config["hooks"]["stop"].append(THEIRS)
    config["hooks"]["preToolUse"][0]["timeout"] = 9
    far.write_hooks(json.dumps(config))
    hosts = Hosts(HookServer().handle, Clock())
    try:
        await hosts.follow([HostSettings(name=far.name, command=tuple(far.command))], ChatHead, list)
        (host,) = hosts
        await until(lambda: host.is_connected)
        assert (list(host.list_faults()), host.find_missing(steering=True)) == ([], None)
        (entry,) = far.read_hooks()["preToolUse"]
        assert (entry["timeout"], far.read_hooks()["stop"][1]) == (9, THEIRS)
        assert await asyncio.to_thread(run_entry, entry) == (1, b"")
        assert len(await host.list_calls("c1", hold=False)) == 1
    finally:
        await hosts.aclose()


@pytest.mark.parametrize("refused", [None, "/Query", "/Create"])
def test_a_command_on_windows_repairs_an_old_logon_task(monkeypatch, refused):
    old, file, actions = read_installed("ca10dad-task.xml"), windows.LogonTask().file, []
    paths.private_dir(file.parent)
    file.write_text(old, "utf-16")
    monkeypatch.setattr(windows, "_schtasks", lambda action, *_: actions.append(action) or action == refused)
    monkeypatch.setattr(command_line, "sys", SimpleNamespace(platform="win32", stdout=sys.stdout, stderr=sys.stderr))
    for _ in range(2):
        CliRunner().invoke(command_line.app, ["doctor", "--help"])
    if refused:
        assert (file.read_text("utf-16"), actions.count(refused)) == (old, 2)
    else:
        start, end = old.index("-P -m "), old.index("</Arguments>")
        assert file.read_text("utf-16") == f"{old[:start]}-P -m bridge supervise {paths.state_dir()}{old[end:]}"
        assert actions == ["/Query", "/Create"]


def test_the_tasks_subcommand_runs_the_stored_command(home):
    plan = {"command": [shutil.which("sh"), "-c", "exit 78"], "environment": {}}
    (home / windows.PLAN_FILE).write_text(json.dumps(plan))
    assert subprocess.run([sys.executable, "-P", "-m", "bridge", "supervise", home]).returncode == 78
