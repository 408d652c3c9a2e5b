import json
import shlex
import subprocess
import zipfile
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest

from bridge.base import paths
from bridge.daemon.agents.editor import companion, installation
from bridge.daemon.agents.editor.companion import build_vsix, compare_installed, install_extension, uninstall_extension
from bridge.daemon.agents.editor.installation import COMMAND_VARIABLE
from tests.daemon.agents.paste.desktop.code_server import command_line
from tests.daemon.agents.paste.desktop.tools import Tools


def test_the_vsix_is_well_formed_and_names_the_daemons_folder(home):
    with zipfile.ZipFile(build_vsix(home / "new" / "a.vsix")) as vsix:
        package = json.loads(vsix.read("extension/package.json"))
        identity = ElementTree.fromstring(vsix.read("extension.vsixmanifest")).find(".//{*}Identity").attrib
        assert json.loads(vsix.read("extension/settings.json")) == {"folder": str(paths.state_dir() / "windows")}
    assert f"{identity['Publisher']}.{identity['Id']}" == companion.EXTENSION_ID
    assert identity["Version"] == package["version"]


def test_without_a_cursor_command_the_vsix_is_kept_and_the_way_to_add_it_is_named(home, monkeypatch):
    Tools(home, monkeypatch)
    said = install_extension()
    (vsix,) = paths.state_dir().glob("*.vsix")
    assert str(vsix) in said and "Install from VSIX" in said and "no `cursor` command" in said
    assert "Extensions view" in uninstall_extension()
    assert not vsix.exists()


def test_a_launcher_that_does_nothing_or_fails_is_not_taken_for_success(home, monkeypatch):
    tools = Tools(home, monkeypatch)
    monkeypatch.setenv(COMMAND_VARIABLE, "cursor")
    tools.add("cursor")
    assert "exit status 0, no output" in install_extension()
    tools.add("cursor", "sys.exit('No Cursor IDE installation found')")
    assert "No Cursor IDE installation found" in install_extension()


@pytest.mark.slow
def test_a_real_vs_code_command_line_installs_it_twice_and_removes_it(home, monkeypatch):
    command, environment = command_line(home)
    cursor = home / "cursor"
    cursor.write_text(f'#!/bin/sh\nexec {shlex.join(map(str, command))} "$@"\n')
    cursor.chmod(0o700)
    monkeypatch.setenv("EXTENSIONS_GALLERY", "{}")
    monkeypatch.setenv("PATH", f"{home}:{environment['PATH']}")
    (home / ".cursor").mkdir()
    (home / ".cursor" / "extensions").symlink_to(home / "ext")

    assert compare_installed() == "absent"
    assert install_extension() == install_extension() == companion.INSTALLED
    assert compare_installed() == "same"
    next(home.glob("ext/*/extension.js")).write_text("// an earlier version")
    assert compare_installed() == "other"
    assert companion.EXTENSION_ID in subprocess.check_output([cursor, "--list-extensions"], text=True)
    assert uninstall_extension() == companion.REMOVED
    assert (uninstall_extension(), compare_installed()) == (companion.WAS_ABSENT, "absent")


@pytest.mark.parametrize(
    ("platform", "place", "app"),
    [
        ("darwin", "Applications/Cursor.app/Contents/Resources/app/bin/cursor", ""),
        ("win32", "Programs/cursor/resources/app/bin/cursor.cmd", ""),
        ("linux", "usr/share/cursor/bin/cursor", "resources/app"),
    ],
)
@pytest.mark.first_case_quick
def test_cursor_is_found_where_it_is_installed_when_the_path_has_only_the_agent_cli(
    home, monkeypatch, platform, place, app
):
    tools = Tools(home, monkeypatch)
    tools.add("cursor", "sys.exit('No Cursor IDE installation found')")
    tools.add("real", "print('successfully installed' if os.path.exists(args[1]) else 'no such file')")
    (home / place).parent.mkdir(parents=True)
    (home / "tools" / "real").rename(home / place)
    (folder := (home / place).parent.parent / app).mkdir(parents=True, exist_ok=True)
    (folder / "package.json").write_text('{"version": "3.29.1"}')
    under_home = [f"{home}{each}" if each[0] == "/" else each for each in installation.USUAL_PLACES[platform]]
    monkeypatch.setitem(installation.USUAL_PLACES, platform, under_home)
    monkeypatch.setattr(installation, "sys", SimpleNamespace(platform=platform))
    monkeypatch.setenv("LOCALAPPDATA", str(home))
    monkeypatch.delenv(COMMAND_VARIABLE)
    assert (install_extension(), installation.read_cursor_version()) == (companion.INSTALLED, "3.29.1")
