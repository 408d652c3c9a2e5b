import json
import shlex
import subprocess
import zipfile
from xml.etree import ElementTree

import pytest

from bridge import paths
from bridge.editor import extension
from bridge.editor.extension import build_vsix, install_extension, uninstall_extension
from tests.desk.code_server import command_line
from tests.desk.tools import Tools


def test_the_vsix_is_well_formed_and_names_the_daemons_folder(home):
    with zipfile.ZipFile(build_vsix(home / "new" / "a.vsix")) as vsix:
        package = json.loads(vsix.read("extension/package.json"))
        identity = ElementTree.fromstring(vsix.read("extension.vsixmanifest")).find(".//{*}Identity").attrib
        assert json.loads(vsix.read("extension/settings.json")) == {"folder": str(paths.state_dir() / "windows")}
    assert f"{identity['Publisher']}.{identity['Id']}" == extension.EXTENSION_ID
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

    assert install_extension() == install_extension() == extension.INSTALLED
    assert extension.EXTENSION_ID in subprocess.check_output([cursor, "--list-extensions"], text=True)
    assert uninstall_extension() == extension.REMOVED
    assert uninstall_extension() == extension.WAS_ABSENT
