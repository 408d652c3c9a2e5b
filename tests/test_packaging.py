"""The package as a user gets it: built, installed in a new environment, and run far from the checkout."""

import os
import shutil
import subprocess
import sys
import tomllib
import zipfile
from importlib.metadata import version

import pytest
from packaging.requirements import Requirement
from uv import find_uv_bin

from tests.needs import ROOT, program

pytestmark = pytest.mark.slow

PINS = ROOT / "requirements.txt"
MACHINE = dict(os.environ)  # from before HOME is replaced, so that uv finds its cache and its settings


def call(*command, **options):
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def uv(*arguments):
    return call(find_uv_bin(), *arguments, env=MACHINE)


@pytest.fixture
def source(home):
    """What a commit of the working tree would hold, as a repository."""
    folder = home / "source"
    shutil.copytree(ROOT / "bridge", folder / "bridge", ignore=shutil.ignore_patterns("__pycache__", ".*"))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    git = program("git"), "-C", folder, "-c", "user.name=test", "-c", "user.email=test@example.com"
    for arguments in (["init"], ["add", "."], ["commit", "-m", "All"]):
        call(*git, *arguments)
    return folder


def build_wheel(source):
    """By way of the sdist, as a release is."""
    uv("build", "--python", sys.executable, source)
    (wheel,) = source.glob("dist/*.whl")
    return wheel


def test_the_wheel_carries_every_file_of_the_package_and_nothing_else(source):
    with zipfile.ZipFile(build_wheel(source)) as wheel:
        carried = {name for name in wheel.namelist() if ".dist-info/" not in name}
    assert carried == {path.relative_to(source).as_posix() for path in source.glob("bridge/**/*") if path.is_file()}
    assert {"bridge/py.typed", "bridge/daemon/agents/editor/extension/extension.js"} <= carried
    for folder in ("viewer/templates", "viewer/static", "export/templates", "export/static"):
        assert any(name.startswith(f"bridge/history/{folder}/") for name in carried)


@pytest.mark.timeout(600)  # the first run downloads every dependency
@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_once_installed_the_demo_and_the_service_work(home, source, origin):
    venv = home / "venv"
    package = build_wheel(source) if origin == "wheel" else f"git+{source.as_uri()}"
    uv("venv", "--python", sys.executable, venv)
    uv("pip", "install", "--python", venv, "--constraint", PINS, package)
    shutil.rmtree(source)

    # Stand-ins, since the real ones would start a service for whoever runs the tests.
    for name in ("systemctl", "launchctl"):
        (venv / "bin" / name).write_text(f'#!/bin/sh\necho "$*" >> {home}/calls\n')
        (venv / "bin" / name).chmod(0o755)
    outside = {"cwd": home, "env": {"HOME": str(home), "PATH": str(venv / "bin"), "PYTHONUTF8": "1"}}
    command = venv / "bin" / "cursor-bridge"

    shown = call(command, "demo", **outside)
    assert "Yes, tidy up  ✅" in shown
    assert "The thread is archived" in shown

    config = home / "config.toml"
    config.touch(mode=0o600)
    config.write_text('[discord]\ntoken = "unused"\nchannel_id = 1\nallowed_user_ids = [2]\n')
    assert "It is started" in call(command, "service", "install", "--config", config, **outside)
    (unit,) = [*home.glob(".config/systemd/user/*.service"), *home.glob("Library/LaunchAgents/*.plist")]
    assert f"{venv}/bin/python" in unit.read_text()
    assert unit.stem in (home / "calls").read_text()
    assert version("cursor-discord-bridge") in call(venv / "bin" / "python", "-Pm", "bridge", "--version", **outside)


def test_the_pins_satisfy_the_project_and_name_no_host():
    def key(name):
        return name.lower().replace(".", "-").replace("_", "-")

    lines = [line for line in PINS.read_text().splitlines() if not line.startswith("#")]
    assert not [line for line in lines if "://" in line or line.startswith("-")]
    pinned = {key(pin.name): str(pin.specifier).removeprefix("==") for pin in map(Requirement, lines)}
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    needs = map(Requirement, [*project["dependencies"], *project["optional-dependencies"]["dev"]])
    unmet = [
        str(need) for need in needs if key(need.name) not in pinned or pinned[key(need.name)] not in need.specifier
    ]
    assert not unmet, "run `make pins`"


@pytest.mark.parametrize(
    "platform", ["aarch64-apple-darwin", "x86_64-apple-darwin", "x86_64-pc-windows-msvc", "aarch64-pc-windows-msvc"]
)
def test_every_dependency_has_a_wheel_for_each_mac_and_windows_pc(platform):
    target = "--python-platform", platform, "--python-version", "3.13", "--python", sys.executable
    resolved = uv("pip", "compile", ROOT / "pyproject.toml", "--constraint", PINS, "--only-binary", ":all:", *target)
    assert ("pyrage==" in resolved) == (platform != "aarch64-pc-windows-msvc")
    assert ("pyobjc-framework-quartz==" in resolved) == ("darwin" in platform)
