"""What agents get when a service, and no terminal, has started the bridge."""

import asyncio
import os
import plistlib
import re
import stat
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from bridge.base import paths
from bridge.cli.doctor import checks
from bridge.cli.doctor.report import CheckContext
from bridge.cli.service import command as service
from bridge.cli.service import posix
from bridge.cli.service.manager import read_umask
from bridge.cli.setup import finishing
from bridge.daemon import login_shell
from bridge.daemon import machine as folders
from bridge.daemon.agents.acp.program import find_command, make_environment
from bridge.daemon.settings.loading import load_settings
from bridge.demo.discord import File
from bridge.errors import BridgeError
from tests.daemon.agents.acp.rigging import add_cli, deliver, ended, make_repository, new_chat, start
from tests.needs import ROOT, program
from tests.simulators.rig import Rig

TOKEN = "the-bots-own-token"
RELEASES = [ROOT / "tests" / "released" / name for name in ("bec5008", "ca10dad")]  # those that set a umask


def write_script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


@pytest.fixture(autouse=True)
def machine(home, monkeypatch):
    """Give the test bash, no terminal and a scripted service manager, and undo what entering a service changes."""
    for name in ("systemctl", "launchctl"):
        write_script(home / "bin" / name, f'echo "$*" >> {home}/calls')
    monkeypatch.setenv("PATH", f"{home}/bin:/usr/bin:/bin")
    monkeypatch.setenv("SHELL", program("bash"))
    monkeypatch.setattr(login_shell, "_adopted", None)
    monkeypatch.setattr(psutil.Process, "terminal", lambda _: None)
    monkeypatch.setattr(posix, "_read_manager_umask", lambda: 0o022)
    umask, environment = os.umask(0o022), dict(os.environ)
    yield
    os.umask(umask)
    os.environ.clear()
    os.environ.update(environment)
    for thread in threading.enumerate():
        if isinstance(thread, threading.Timer):
            thread.cancel()


@pytest.fixture
def settings():
    config = paths.private_dir(paths.config_dir()) / "config.toml"
    config.touch(mode=0o600)
    config.write_text(f'[discord]\ntoken = "{TOKEN}"\nchannel_id = 1\nallowed_user_ids = [2]\n')
    return load_settings()


def read_unit_variables():
    return dict(re.findall(r"(?m)^Environment=(\w+)=(.*)$", service.service_file().read_text()))


def test_agents_get_the_login_shells_variables_programs_and_umask_but_never_the_token(home, settings, monkeypatch):
    agent = write_script(home / "tools" / "my-agent", "")
    (home / ".bash_profile").write_text(
        f"""env > ~/given; PATH=~/tools:node_modules/.bin:/usr/bin:/bin; umask 027
        export SSH_AUTH_SOCK=~/ssh.sock DOCKER_HOST=$'two\\nlines\\xff'
        export CURSOR_BRIDGE_DISCORD__TOKEN=old COPY="Bot {TOKEN}"
        case $- in *i*) export CURSOR_API_KEY=key;; esac"""
    )
    monkeypatch.setenv("SSH_AUTH_SOCK", "/the/systems/own")
    monkeypatch.setenv("CURSOR_BRIDGE_DISCORD__TOKEN", TOKEN)
    service.enter_service()
    given = make_environment()
    assert (given["SSH_AUTH_SOCK"], given["DOCKER_HOST"]) == (f"{home}/ssh.sock", os.fsdecode(b"two\nlines\xff"))
    assert (given["CURSOR_API_KEY"], given["AGENT_CLI_CREDENTIAL_STORE"]) == ("key", "memory")
    assert given["PATH"] == f"{home}/bin:{home}/tools:node_modules/.bin:/usr/bin:/bin"
    assert not {"CURSOR_BRIDGE_DISCORD__TOKEN", "COPY", "PWD"} & given.keys()
    assert TOKEN not in (home / "given").read_text()
    assert (find_command(["my-agent"]), read_umask()) == ([str(agent)], 0o027)
    assert "DOCKER_HOST" not in os.environ and "node_modules" not in os.environ["PATH"]


def test_a_bridge_at_a_terminal_keeps_that_terminals_environment(home, settings, monkeypatch):
    (home / ".bash_profile").write_text("export DOCKER_HOST=usual; umask 002")
    monkeypatch.setattr(psutil.Process, "terminal", lambda _: "/dev/pts/1")
    monkeypatch.setenv("DOCKER_HOST", "chosen")
    service.enter_service()
    assert (make_environment()["DOCKER_HOST"], read_umask()) == ("chosen", 0o022)


@pytest.mark.parametrize(
    "profile",
    [
        "head -c 5000000 /dev/zero; echo '[{}, 0]'; echo oh >&2",
        "read -p 'Update now? ' answer",
        "exec >~/log 2>&1 3>&- 4>&-",
        "sleep 3 &",
        "export PYTHONHOME=/nowhere BIG=$(printf %0100000d 1)",
    ],
)
@pytest.mark.first_case_quick
def test_a_noisy_or_odd_profile_does_no_harm(home, profile):
    (home / ".bash_profile").write_text(f"{profile}\nexport DOCKER_HOST=mine")
    assert login_shell.read_login_shell(os.environ, 60).variables["DOCKER_HOST"] == "mine"


def test_a_shell_that_hangs_is_ended_with_what_it_waits_for(home):
    (home / ".bash_profile").write_text("sh -c 'echo $$ > ~/pid; exec sleep 600'")
    with pytest.raises(BridgeError, match="did not start within 1 seconds"):
        login_shell.read_login_shell(os.environ, 1)
    try:
        sleeper = psutil.Process(int((home / "pid").read_text()))
        while sleeper.status() != psutil.STATUS_ZOMBIE:
            pass
    except psutil.NoSuchProcess:
        pass


@pytest.mark.parametrize("interactive_part", ["sleep 600", "exec true"])
@pytest.mark.first_case_quick
def test_if_the_interactive_files_fail_the_profile_counts_and_doctor_says_so(
    home, settings, monkeypatch, caplog, interactive_part
):
    (home / ".bash_profile").write_text(f"export DOCKER_HOST=mine; case $- in *i*) {interactive_part};; esac")
    monkeypatch.setattr(login_shell, "TIMEOUT_SECONDS", 1)
    service.enter_service()
    assert make_environment()["DOCKER_HOST"] == "mine"
    assert "Your login shell" in caplog.text
    service.install_service(None)
    (check,) = checks.check_shell(CheckContext(None))
    assert (check.status, check.fix) == ("warn", login_shell.FIX)


def test_a_shell_that_fails_at_first_is_tried_again(home, settings, monkeypatch):
    monkeypatch.setenv("SHELL", str(home / "late-shell"))
    monkeypatch.setenv("DOCKER_HOST", "the-services")
    service.enter_service()
    assert make_environment()["DOCKER_HOST"] == "the-services"
    write_script(home / "late-shell", 'DOCKER_HOST=mine exec /bin/sh "$@"')
    (retry,) = [
        each for each in threading.enumerate() if getattr(each, "finished", None) and not each.finished.is_set()
    ]
    retry.function(*retry.args)
    assert make_environment()["DOCKER_HOST"] == "mine"


@pytest.mark.parametrize("umask", [0o002, 0o077])
def test_the_service_keeps_the_terminals_umask_and_proxy_with_no_secret_in_its_unit(settings, monkeypatch, umask):
    secrets = {"https_proxy": "http://me:hunter2@127.0.0.1:9", "CURSOR_API_KEY": "hunter2"}
    with monkeypatch.context() as terminal:
        for name, value in (secrets | {"NODE_EXTRA_CA_CERTS": "/ca.pem"}).items():
            terminal.setenv(name, value)
        os.umask(umask)
        service.install_service(None)
    unit, variables = service.service_file().read_text(), read_unit_variables()
    assert "hunter2" not in unit and "UMask" not in unit and "\nOOMPolicy=continue\n" in unit
    kept_file = Path(variables[service.KEPT_FILE_VARIABLE])
    assert stat.S_IMODE(kept_file.stat().st_mode) == 0o600

    os.umask(0o022)
    os.environ.update(variables)
    service.enter_service()
    assert (read_umask(), os.environ["https_proxy"]) == (umask, secrets["https_proxy"])
    assert make_environment()["NODE_EXTRA_CA_CERTS"] == "/ca.pem"
    service.uninstall()
    assert not kept_file.exists()


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
@pytest.mark.parametrize(("manager_umask", "expected"), [(0o022, 0o022), (0, 0o022), (0o077, 0o077)])
@pytest.mark.first_case_quick
def test_an_earlier_releases_unit_no_longer_changes_agents(
    home, settings, monkeypatch, release, manager_umask, expected
):
    unit, old = service.service_file(), (release / "cursor-bridge.service").read_bytes()
    unit.parent.mkdir(parents=True)
    unit.write_bytes(old)
    monkeypatch.setattr(posix, "_read_manager_umask", lambda: manager_umask)
    for _ in range(2):
        os.umask(0o077)
        service.enter_service()
        assert read_umask() == expected
    assert [path.read_text() for path in unit.parent.glob("*.d/*.conf")] == [
        "[Service]\nOOMPolicy=continue\nKillMode=mixed\n"
    ]
    assert (unit.read_bytes(), (home / "calls").read_text()) == (old, "--user daemon-reload\n")
    service.uninstall()
    assert list(unit.parent.iterdir()) == []


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
def test_an_earlier_releases_launch_agent_no_longer_changes_agents(settings, monkeypatch, release):
    monkeypatch.setattr(sys, "platform", "darwin")
    service.install_service(None)
    assert "Umask" not in plistlib.loads(service.service_file().read_bytes())
    service.service_file().write_bytes(next(release.glob("*.plist")).read_bytes())
    os.umask(0o077)
    service.enter_service()
    assert read_umask() == 0o022


def test_a_strict_umask_that_is_not_of_our_making_stays(settings):
    os.umask(0o077)
    service.enter_service()
    assert read_umask() == 0o077


@pytest.mark.slow
@pytest.mark.parametrize(("profile", "mode"), [("", 0o644), ("umask 0", 0o666)])
async def test_under_an_old_unit_a_worktree_has_the_users_modes_and_the_state_is_owner_only(
    rig, home, monkeypatch, profile, mode
):
    async def run_as_the_unit_would(rig, *_):
        command = sys.executable, "-m", "bridge", "run", "--config", rig.config_path
        with rig.log_path.open("ab") as log:
            return await asyncio.create_subprocess_exec(
                *command, env=rig.environment(), stdout=log, stderr=log, umask=0o077, start_new_session=True
            )

    monkeypatch.setattr(Rig, "_spawn", run_as_the_unit_would)
    service.service_file().parent.mkdir(parents=True)
    service.service_file().write_bytes((RELEASES[0] / "cursor-bridge.service").read_bytes())
    (home / ".bash_profile").write_text(f"export DOCKER_HOST=mine; {profile}")
    add_cli(rig)
    make_repository(rig.project)
    await start(rig)
    thread = await new_chat(rig, "Hello", project="shop", worktree=True)
    await ended(rig, thread)
    await deliver(rig, thread, "See this", files=[File("notes.md", b"notes")])
    (started,) = rig.cli.list_events("started")
    assert started["env"]["DOCKER_HOST"] == "mine"
    assert stat.S_IMODE(Path(started["cwd"], "README.md").stat().st_mode) == mode
    own = [paths.state_dir(), *paths.state_dir().rglob("*"), paths.worktrees_dir()]
    assert [path for path in own if path.stat().st_mode & 0o077] == []


def test_on_windows_agents_do_not_get_msystem_and_doctor_names_git_bash(settings, monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    assert list(checks.check_shell(CheckContext(None))) == []
    monkeypatch.setenv("MSYSTEM", "MINGW64")
    assert "MSYSTEM" not in make_environment()
    (check,) = checks.check_shell(CheckContext(None))
    assert check.status == "warn" and "Git Bash" in check.detail and "env -u MSYSTEM" in check.fix


@pytest.fixture
def mac(home, monkeypatch):
    """A Mac that has allowed Desktop, has refused Documents, and is still asking about Downloads."""
    for name in folders.GUARDED:
        (home / name).mkdir()
    script = "test -e ~/allowed || case $1 in */Documents/) exit 1;; */Downloads/) exec sleep 600;; esac"
    monkeypatch.setattr(folders, "LS", str(write_script(home / "ls", script)))
    monkeypatch.setattr(folders, "DIALOG_SECONDS", 1)
    monkeypatch.setattr(sys, "platform", "darwin")


def test_on_a_mac_setup_asks_for_the_guarded_folders_until_they_are_allowed(mac, home):
    said, exam = [], SimpleNamespace(report=None, settings=None)
    (check,) = finishing._obtain_permissions(exam, SimpleNamespace(is_interactive=False, say=said.append))
    assert check.status == "warn" and "out of Documents, Downloads. In System Settings" in check.fix

    person = SimpleNamespace(is_interactive=True, say=said.append, confirm=lambda *_: not (home / "allowed").touch())
    assert finishing._obtain_permissions(exam, person) == []
    assert said[-1] == check.fix
