"""A restart of the service waits for running turns, and its manager leaves the daemon time to stop."""

import plistlib
import sys
from types import SimpleNamespace

import pytest
from typer.testing import CliRunner

from bridge.cli.service import command as service
from bridge.cli.service.posix import agent_plist, unit_text
from bridge.daemon.agents.acp import process
from bridge.daemon.discord.overview import SIGN_OFF_SECONDS
from bridge.daemon.keeper import MARK_VARIABLE
from bridge.daemon.workers import Timings
from bridge.errors import BridgeError

BOTH = {"turns": {"a": "Paint (shop) is working", "b": "Build\x1b[2J (blog) waits for your answer in Discord"}}
ONE = {"turns": {"a": "Paint (shop) is working"}}


@pytest.fixture
def daemon(home, monkeypatch):
    """A running service. It gives its `answers` about turns in order, and `unasked` is what was left at the restart."""
    daemon = SimpleNamespace(answers=[], unasked=None)

    def restart(*_):
        daemon.unasked = daemon.answers
        return []

    manager = SimpleNamespace(file=home, is_running=lambda: True, restart=restart)
    monkeypatch.setattr(service, "_find_manager", lambda: manager)
    monkeypatch.setattr(service, "install_service", restart)
    monkeypatch.setattr(service, "ask_daemon", lambda name, **_: daemon.answers.pop(0) if name == "turns" else {})
    monkeypatch.setattr(service, "TURN_POLL_SECONDS", 0)
    monkeypatch.delenv(MARK_VARIABLE, raising=False)
    return daemon


def run(*arguments):
    return CliRunner().invoke(service.app, arguments, catch_exceptions=False).output.splitlines()


@pytest.mark.parametrize("command", ["restart", "install"])
def test_it_waits_for_running_turns_and_lists_them_when_they_change(daemon, command):
    daemon.answers = [BOTH, BOTH, ONE, ONE, {"turns": {}}]
    assert run(command)[:5] == [
        service.WAITING,
        "  Paint (shop) is working",
        "  Build[2J (blog) waits for your answer in Discord",
        "Now waiting for:",
        "  Paint (shop) is working",
    ]
    assert daemon.unasked == []


@pytest.mark.parametrize("command", ["restart", "install"])
def test_no_wait_restarts_at_once(daemon, command):
    daemon.answers = [BOTH]
    run(command, "--no-wait")
    assert daemon.unasked == [BOTH]


def test_a_faulty_config_leaves_the_bridge_running(daemon, home, monkeypatch):
    config = home / "config.toml"
    monkeypatch.setattr(service, "ask_daemon", lambda name, **_: {"config": {"path": str(config)}})
    config.write_text("[sync]\npoll_intervall = 2\n")
    with pytest.raises(BridgeError, match=r"left running.*poll_intervall"):
        run("restart")
    assert daemon.unasked is None
    config.write_text("[sync]\npoll_interval = 2\n")
    run("restart")
    assert daemon.unasked == []


@pytest.mark.parametrize("answer", [None, {"error": "The running daemon does not know the request"}])
def test_a_bridge_that_hangs_or_is_older_is_still_restarted(daemon, answer):
    daemon.answers = [answer]
    assert (service.TURNS_UNKNOWN in run("restart")) == bool(answer)
    assert daemon.unasked == []


def test_an_agent_does_not_wait_for_its_own_turn_and_never_leaves_the_bridge_stopped(daemon, monkeypatch):
    monkeypatch.setenv(MARK_VARIABLE, "mark")
    monkeypatch.setenv("BRIDGE_OWN_WORK", "a")
    monkeypatch.setenv("CURSOR_CONVERSATION_ID", "the id of its own session")
    monkeypatch.setattr(sys, "platform", "darwin")
    with pytest.raises(BridgeError, match="at the desk"):
        run("restart")
    assert daemon.unasked is None
    monkeypatch.setattr(sys, "platform", "linux")
    daemon.answers = [BOTH, ONE]
    assert not any("Paint" in line for line in run("restart"))
    assert daemon.unasked == []


def test_an_agent_cannot_install_the_service_which_would_give_every_agent_its_variables(daemon, monkeypatch):
    monkeypatch.setenv(MARK_VARIABLE, "mark")
    with pytest.raises(BridgeError, match="at the desk"):
        run("install", "--no-wait")
    assert daemon.unasked is None


def test_the_managers_signal_only_the_daemon_and_allow_its_longest_stop():
    longest = SIGN_OFF_SECONDS + Timings().agent_cancel + process.END_SECONDS + process.EXIT_TIMEOUT
    unit = dict(line.split("=", 1) for line in unit_text(["bridge"], {}, "default.target").splitlines() if "=" in line)
    assert unit["KillMode"] == "mixed" and int(unit["TimeoutStopSec"]) > longest
    assert plistlib.loads(agent_plist(["bridge"], {}, None))["ExitTimeOut"] > longest
