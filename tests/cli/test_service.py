import json
import os
import plistlib
import shlex
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from bridge.cli.service import command as service
from bridge.cli.service import windows
from bridge.cli.service.command import app
from bridge.cli.service.posix import UNIT, agent_plist, unit_text
from bridge.daemon.settings.loading import load_settings
from bridge.errors import BridgeError, SetupError
from tests.needs import ROOT, program

BY_HAND = 'exec "$HOME/.local/bin/cursor-bridge" run'
SHIPPED = {
    "systemd/cursor-bridge.service": unit_text(["/bin/sh", "-c", BY_HAND], {}, "default.target").encode(),
    "launchd/local.cursor-bridge.plist": agent_plist(
        ["/bin/sh", "-c", f'{BY_HAND} 2>>"$HOME/Library/Logs/cursor-bridge.log"'], {}, None
    ),
}
SEARCH_PATH = os.environ["PATH"]
AWKWARD = 'my 100% "o\'dd" $HOME\\ é&<'


@pytest.fixture
def config(home):
    path = home / AWKWARD / "config.toml"
    path.parent.mkdir()
    path.touch(mode=0o600)
    path.write_text('[discord]\ntoken = "not-for-the-unit"\nchannel_id = 1\nallowed_user_ids = [2]\n')
    return path


@pytest.fixture(autouse=True)
def manager(home, monkeypatch):
    """Stands in for systemctl and launchctl. Returns a function that scripts them and gives their log."""
    (home / "bin").mkdir()
    monkeypatch.setenv("PATH", str(home / "bin"))
    monkeypatch.setattr(sys, "platform", "linux")

    def script(ending="exit 0"):
        for name in ("systemctl", "launchctl"):
            (home / "bin" / name).write_text(f'#!/bin/sh\necho "$*" >> {home}/calls\n{ending}\n')
            (home / "bin" / name).chmod(0o755)
        return lambda: (home / "calls").read_text().splitlines()

    return script


def run(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0
    return result.output


@pytest.fixture
def verify(home, monkeypatch):
    def check(path):
        monkeypatch.setenv("PATH", SEARCH_PATH)
        command = [program("systemd-analyze"), "--user", "verify", "--recursive-errors=no", path]
        done = subprocess.run(command, env=os.environ | {"XDG_RUNTIME_DIR": str(home)}, capture_output=True, text=True)
        return done.returncode, done.stderr

    return check


@pytest.mark.parametrize("name", SHIPPED)
def test_the_files_for_installing_by_hand_are_what_we_generate(name):
    assert (ROOT / name).read_bytes() == SHIPPED[name]


def test_systemd_accepts_the_shipped_unit_and_would_refuse_a_bad_one(verify, home):
    assert verify(ROOT / "systemd" / UNIT) == (0, "")
    (home / "bad.service").write_bytes(SHIPPED[f"systemd/{UNIT}"].replace(b"RestartSec", b"RestartSecs"))
    assert verify(home / "bad.service")[0] == 1


@pytest.mark.parametrize("folder", ["plain", "my 100% é", AWKWARD])
def test_the_unit_is_valid_and_keeps_awkward_paths_whole(config, verify, home, monkeypatch, folder):
    python = home / folder / "python"
    python.parent.mkdir(exist_ok=True)
    python.symlink_to(sys.executable)
    monkeypatch.setattr(sys, "executable", str(python))
    monkeypatch.chdir(config.parent)
    run("install", "--config", "config.toml")
    keys = dict(line.split("=", 1) for line in service.service_file().read_text().splitlines() if "=" in line)
    words = shlex.split(keys["ExecStart"].replace("%%", "%").replace("$$", "$"))
    assert words[-7:] == [str(python), "-P", "-m", "bridge", "run", "--config", str(config)]
    assert (keys["RestartSec"], keys["RestartPreventExitStatus"]) == ("90", "78")
    assert verify(service.service_file()) == (0, "")


def test_the_service_gets_each_variable_that_the_terminal_obeys_but_never_the_token(config, monkeypatch):
    kept = {"cursor_bridge_cursor__exclude": "/work", "CURSOR_DESKTOP_BRIDGE_DIR": "/a", "CURSOR_CONFIG_DIR": "/b"}
    kept |= {"https_proxy": "http://127.0.0.1:9", "NO_PROXY": "localhost", "SSL_CERT_FILE": "/ca.pem"}
    for name, value in (kept | {"cursor_bridge_discord__token": "from-the-shell"}).items():
        monkeypatch.setenv(name, value)
    assert "the token is now in" in run("install", "--config", config)
    unit = service.service_file().read_text()
    assert all(f"Environment={name}={value}\n" in unit for name, value in kept.items())
    assert "from-the-shell" not in unit


def test_install_starts_the_service_with_the_desktop(config, manager, monkeypatch):
    calls = manager()
    monkeypatch.setenv("DISPLAY", ":7")
    assert "It is started" in run("install", "--config", config)
    assert calls()[1:] == ["--user daemon-reload", f"--user reenable {UNIT}", f"--user restart {UNIT}"]
    unit = service.service_file().read_text()
    assert "WantedBy=graphical-session.target" in unit
    assert "DISPLAY" not in unit


def test_where_no_systemd_answers_the_unit_is_written_and_the_user_told_what_to_run(config, manager, monkeypatch):
    manager("echo Failed to connect to bus >&2; exit 1")
    monkeypatch.setenv("DISPLAY", ":7")
    output = run("install", "--config", config)
    assert "not running yet" in output
    assert "Failed to connect to bus" in output
    assert f"systemctl --user enable --now {UNIT}" in output
    assert {"WantedBy=default.target", "Environment=DISPLAY=:7"} <= set(service.service_file().read_text().splitlines())


def test_settings_from_the_environment_reach_the_service_but_the_token_is_not_in_its_file(monkeypatch):
    for key, value in {"TOKEN": "not-for-the-unit", "CHANNEL_ID": "1", "ALLOWED_USER_IDS": "2"}.items():
        monkeypatch.setenv(f"CURSOR_BRIDGE_DISCORD__{key}", value)
    run("install")
    unit = service.service_file().read_text()
    assert "Environment=CURSOR_BRIDGE_DISCORD__CHANNEL_ID=1" in unit
    assert "not-for-the-unit" not in unit
    monkeypatch.delenv("CURSOR_BRIDGE_DISCORD__TOKEN")
    assert load_settings().discord.token.get_secret_value() == "not-for-the-unit"


def test_nothing_is_installed_without_a_config():
    with pytest.raises(SetupError, match="cursor-bridge setup"):
        run("install")
    assert not service.service_file().exists()


def test_uninstall_stops_and_removes_it_once(config, manager):
    calls = manager()
    run("install", "--config", config)
    assert "Removed" in run("uninstall")
    assert f"--user disable --now {UNIT}" in calls()
    assert not service.service_file().exists()
    assert "not installed" in run("uninstall")


def test_macos_gets_a_launch_agent(config, manager, monkeypatch, home):
    calls = manager()
    monkeypatch.setattr(sys, "platform", "darwin")
    run("install", "--config", config)
    path = home / "Library/LaunchAgents/local.cursor-bridge.plist"
    agent = plistlib.loads(path.read_bytes())
    assert agent["ProgramArguments"] == [sys.executable, "-P", "-m", "bridge", "run", "--config", str(config)]
    assert (agent["ThrottleInterval"], agent["KeepAlive"]) == (90, {"SuccessfulExit": False})
    assert calls()[-1] == f"bootstrap gui/{os.getuid()} {path}"
    run("uninstall")
    assert calls()[-1] == f"bootout gui/{os.getuid()}/{agent['Label']}"
    assert not path.exists()


@pytest.mark.parametrize("command", ["status", "restart"])
def test_a_service_that_is_not_installed_says_so(command):
    with pytest.raises(BridgeError, match="not installed; `cursor-bridge service install`"):
        run(command)


@pytest.mark.parametrize(
    ("platform", "running", "stopped", "log"),
    [
        ("linux", "exit 0", "exit 3", "journalctl"),
        ("darwin", """echo '"PID" = 42;'""", """echo '"LastExitStatus" = 19968;'""", "Library/Logs"),
    ],
)
def test_status_tells_a_running_service_from_a_stopped_one(
    config, manager, monkeypatch, platform, running, stopped, log
):
    monkeypatch.setattr(sys, "platform", platform)
    manager(running)
    run("install", "--config", config)
    assert "The service is running" in run("status")
    manager(stopped)
    with pytest.raises(BridgeError, match=f"not running; `cursor-bridge logs`.*{log}"):
        run("status")


def test_restart_succeeds_only_if_the_bridge_then_answers(config, manager, monkeypatch):
    calls = manager()
    run("install", "--config", config)
    monkeypatch.setattr(service, "START_SECONDS", 0)
    with pytest.raises(BridgeError, match="restarted, but the bridge does not answer"):
        run("restart")
    assert calls().count(f"--user restart {UNIT}") == 2
    monkeypatch.setattr(service, "ask_daemon", lambda *_, **__: {"running": True})
    assert "the bridge answers" in run("restart")
    manager("exit 3")
    with pytest.raises(BridgeError, match="started by hand"):
        run("restart")


def test_the_logon_tasks_supervisor_starts_it_again_after_a_crash_but_not_after_exit_78(home, monkeypatch):
    code = "import os, sys; new = not os.path.exists('ran'); print(os.environ['KEPT'], file=open('ran', 'a'))"
    command = [sys.executable, "-ISc", f"{code}; print('why'); sys.exit(1 if new else 78)"]
    (home / windows.PLAN_FILE).write_text(json.dumps({"command": command, "environment": {"KEPT": "yes"}}))
    monkeypatch.setattr(windows, "RESTART_SECONDS", 0)
    assert windows.supervise(str(home)) == 78
    assert ((home / "ran").read_text(), (home / windows.OUTPUT_FILE).read_text()) == ("yes\nyes\n", "why\n")
