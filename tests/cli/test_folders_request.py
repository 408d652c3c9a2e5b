import asyncio
import sys

import pytest

from bridge.cli.doctor.checks import CHECKS, check_system
from bridge.cli.doctor.report import CheckContext


@pytest.mark.slow
async def test_on_a_mac_doctor_has_the_running_bridge_itself_ask_for_the_guarded_folders(rig, home, monkeypatch):
    (home / "Documents").mkdir()
    on_a_mac = "folders.sys = type('sys', (), {'platform': 'darwin', 'executable': 'python'}); folders.LS = 'false'"
    await rig.start(prelude=f"import bridge.daemon.machine as folders; {on_a_mac}")
    exam = CheckContext(rig.config_path)
    assert await asyncio.to_thread(lambda: exam.report)
    monkeypatch.setattr(sys, "platform", "darwin")
    (check,) = await asyncio.to_thread(lambda: list(check_system(exam)))
    assert check_system in CHECKS and (check.name, check.status) == ("folders", "warn")
    assert "out of Documents." in check.fix
