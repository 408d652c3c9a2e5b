"""Runs each of `scenes.py` in a real Windows Python, under Wine. `.ci/windows-python` installs that."""

import os
import subprocess
from itertools import takewhile

import pytest

from tests.needs import ROOT, program

pytestmark = pytest.mark.slow

SCENES = ("demo", "history", "install", "hook_reply", "service", "clipboard")


@pytest.mark.parametrize("scene", SCENES)
def test_windows(scene, home):
    command = program("windows-python"), "-m", "tests.windows.scenes", scene, f"Z:{home}"
    environment = os.environ | {"PYTHONPATH": f"Z:{ROOT}", "LC_ALL": "C.UTF-8"}
    # Wine takes only pipes for a program's streams, and its own services keep them open after the program's end.
    streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, cwd=ROOT, env=environment, encoding="utf-8", errors="replace", **streams) as wine:
        said = "".join(takewhile(lambda line: line != "The end.\n", wine.stdout))
    assert (wine.returncode, f"{scene} has passed" in said) == (0, True), said
