"""Runs each of `scenes.py` in a real Windows Python, under Wine. `.ci/windows-python` installs that."""

import os
import subprocess

import pytest

from tests.needs import ROOT, program

pytestmark = pytest.mark.slow

SCENES = ("demo", "history", "install", "hook_reply", "service")


@pytest.mark.parametrize("scene", SCENES)
def test_windows(scene, home):
    command = program("windows-python"), "-m", "tests.windows.scenes", scene, f"Z:{home}"
    environment = os.environ | {"PYTHONPATH": f"Z:{ROOT}", "LC_ALL": "C.UTF-8"}
    # Wine takes only pipes for a program's streams.
    done = subprocess.run(command, input=b"", capture_output=True, cwd=ROOT, env=environment, timeout=200)
    said = (done.stdout + done.stderr).decode(errors="replace")
    assert (done.returncode, f"{scene} has passed" in said) == (0, True), said
