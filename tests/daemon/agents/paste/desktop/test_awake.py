import os
import shutil
import sys
from unittest.mock import Mock, call

import psutil
import pytest

from bridge.daemon import machine
from bridge.daemon.agents.editor.installation import is_alive
from bridge.daemon.machine import KeepAwake
from tests.daemon.agents.paste.desktop.processes import running, until
from tests.daemon.agents.paste.desktop.tools import Tools

RUN_CAT = f"assert args[-1] == 'cat'; os.execv({shutil.which('cat')!r}, ['cat'])"
DAEMON = """
import asyncio
from bridge.daemon.machine import KeepAwake
async def main():
    keeper = KeepAwake()
    await keeper.set(True)
    await asyncio.Event().wait()
asyncio.run(main())
"""


@pytest.fixture
def tools(home, monkeypatch):
    tools = Tools(home, monkeypatch)
    for name in ("systemd-inhibit", "gnome-session-inhibit", "caffeinate"):
        tools.add(name, RUN_CAT)
    return tools


def inhibitors(pid):
    return [child for child in psutil.Process(pid).children() if is_alive(child) and child.name() == "cat"]


@pytest.mark.parametrize(
    ("platform", "desktop", "expected"),
    [
        ("linux", "KDE", ["systemd-inhibit", "--what=sleep"]),
        ("linux", "ubuntu:GNOME", ["gnome-session-inhibit", "--app-id"]),
        ("darwin", "", ["caffeinate", "-i"]),
    ],
)
async def test_one_inhibitor_runs_for_as_long_as_it_is_wanted(tools, monkeypatch, platform, desktop, expected):
    monkeypatch.setattr(machine, "sys", Mock(platform=platform))
    monkeypatch.setenv("XDG_CURRENT_DESKTOP", desktop)
    keeper = KeepAwake()
    for wanted in (False, True, True):
        await keeper.set(wanted)
    (inhibitor,) = await until(lambda: inhibitors(os.getpid()))
    await keeper.close()
    await until(lambda: not is_alive(inhibitor))
    assert [command[:2] for command in tools.calls] == [expected]


async def test_the_inhibitor_ends_with_a_killed_daemon(tools):
    with running(sys.executable, "-c", DAEMON) as daemon:
        (inhibitor,) = await until(lambda: inhibitors(daemon.pid))
        daemon.kill()
        await until(lambda: not is_alive(inhibitor))


async def test_an_inhibitor_that_fails_is_reported_once_and_tried_again_only_later(tools, caplog):
    tools.add("systemd-inhibit", "sys.exit(1)")
    clock = Mock(return_value=0.0)
    keeper = KeepAwake(clock)

    async def is_reported():
        await keeper.set(True)
        return caplog.messages

    await until(is_reported)
    await keeper.set(True)
    assert len(tools.calls) == 1
    clock.return_value += machine.RETRY_SECONDS
    await keeper.set(True)
    await until(lambda: len(tools.calls) == 2)
    await keeper.close()
    assert len(caplog.messages) == 1


async def test_a_machine_with_no_inhibitor_only_gets_a_warning(monkeypatch, home, caplog):
    monkeypatch.setenv("PATH", str(home))
    await KeepAwake().set(True)
    assert "Cannot keep this machine awake" in caplog.text


async def test_windows_is_told_through_the_execution_state(monkeypatch):
    windll = Mock()
    monkeypatch.setattr("ctypes.windll", windll, raising=False)
    monkeypatch.setattr(machine, "sys", Mock(platform="win32"))
    keeper = KeepAwake()
    await keeper.set(True)
    await keeper.close()
    assert windll.kernel32.SetThreadExecutionState.mock_calls == [call(0x80000001), call(0x80000000)]
