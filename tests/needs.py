"""What a test needs from outside the project."""

import importlib.util
import os
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


def program(name):
    """A system program's path. Without it the test skips, or in CI fails."""
    found = shutil.which(name) or shutil.which(name, path=str(ROOT / ".tools" / name / "bin"))
    return found or _do_without(name)


def tool_file(path):
    """A file that .ci/run installs under .tools."""
    return str(ROOT / ".tools" / path) if (ROOT / ".tools" / path).exists() else _do_without(path)


def voice_model():
    """The folder of a real speech model, for a test that also needs the voice extra."""
    return tool_file("whisper-tiny") if importlib.util.find_spec("faster_whisper") else _do_without("The voice extra")


def namespace(kind):
    """Return the prefix that runs a command in a new namespace ("net" or "mount"), as its root."""
    prefix = [program("unshare"), f"--{kind}", "--map-root-user"]
    trial = subprocess.run([*prefix, "true"], capture_output=True, text=True)
    if trial.returncode:
        _skip_or_fail(f"this user may not make a {kind} namespace ({trial.stderr.strip()})", "CI must allow it")
    return prefix


def _do_without(name):
    _skip_or_fail(f"{name} is not installed", ".ci/run must install it")


def _skip_or_fail(reason, remedy):
    if os.environ.get("CI"):
        pytest.fail(f"{reason}; {remedy}")
    pytest.skip(reason)


def sample(name):
    """A file of real data made elsewhere, which this project does not carry."""
    path = Path(os.environ.get("BRIDGE_TEST_SAMPLES", ROOT.parent / "shared" / "samples")) / name
    if not path.exists():
        pytest.skip(f"the sample {name} is absent; set BRIDGE_TEST_SAMPLES to the folder that holds it")
    return path
