"""Packs the companion extension, and adds it to Cursor or takes it out."""

import json
import subprocess
import zipfile
from pathlib import Path
from typing import Literal

from bridge.base import paths
from bridge.daemon.agents.editor.installation import COMMAND_VARIABLE, list_cursor_commands

EXTENSION_ID = "cursor-bridge.companion"
SOURCE = Path(__file__).with_name("companion")
CURSOR_TIMEOUT = 120.0

INSTALLED = "Installed the companion extension. Reload any Cursor window that is already open."
ADD_BY_HAND = (
    '{cause}, so the companion extension is not installed yet. In Cursor, run "Extensions: Install from VSIX…" '
    "from the command palette and choose {vsix}."
)
REMOVED = "Removed the companion extension."
WAS_ABSENT = "The companion extension was not installed."
REMOVE_BY_HAND = '{cause}. If Cursor\'s Extensions view lists "cursor-bridge companion", uninstall it there.'

CONTENT_TYPES = """<?xml version="1.0" encoding="utf-8"?>
<Types xmlns="http://schemas.openxmlformats.org/package/2006/content-types">
  <Default Extension=".js" ContentType="application/javascript"/>
  <Default Extension=".json" ContentType="application/json"/>
  <Default Extension=".vsixmanifest" ContentType="text/xml"/>
</Types>
"""
MANIFEST = """<?xml version="1.0" encoding="utf-8"?>
<PackageManifest Version="2.0.0" xmlns="http://schemas.microsoft.com/developer/vsx-schema/2011">
  <Metadata>
    <Identity Language="en-US" Id="{name}" Version="{version}" Publisher="{publisher}"/>
    <DisplayName>{displayName}</DisplayName>
  </Metadata>
  <Installation><InstallationTarget Id="Microsoft.VisualStudio.Code"/></Installation>
  <Assets>
    <Asset Type="Microsoft.VisualStudio.Code.Manifest" Path="extension/package.json" Addressable="true"/>
  </Assets>
</PackageManifest>
"""


def companion_folder() -> Path:
    """Return the folder in which each window's companion leaves its address."""
    return paths.state_dir() / "windows"


def build_vsix(destination: Path, folder: Path | None = None) -> Path:
    """Write the extension to `destination`, a file or an existing directory, and return the file."""
    if destination.is_dir():
        destination /= _kept_vsix().name
    package = (SOURCE / "package.json").read_text("utf-8")
    contents = {
        "[Content_Types].xml": CONTENT_TYPES,
        "extension.vsixmanifest": MANIFEST.format_map(json.loads(package)),
        "extension/package.json": package,
        "extension/extension.js": (SOURCE / "extension.js").read_text("utf-8"),
        # Written down here, because Cursor's environment need not be the daemon's.
        "extension/settings.json": json.dumps({"folder": str(folder or companion_folder())}),
    }
    destination.parent.mkdir(parents=True, exist_ok=True)
    with paths.atomic_file(destination) as file, zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in contents.items():
            archive.writestr(name, text)
    return destination


def install_extension() -> str:
    """Install the companion with Cursor's command line, and return a sentence on how that went."""
    paths.private_dir(paths.state_dir())
    vsix = build_vsix(_kept_vsix())
    failure = _run_cursor("--install-extension", vsix.name, "--force")
    return ADD_BY_HAND.format(cause=failure, vsix=vsix) if failure else INSTALLED


def uninstall_extension() -> str:
    """Remove the companion with Cursor's command line, and return a sentence on how that went."""
    _kept_vsix().unlink(missing_ok=True)
    failure = _run_cursor("--uninstall-extension", EXTENSION_ID)
    if not failure:
        return REMOVED
    return WAS_ABSENT if "is not installed" in failure else REMOVE_BY_HAND.format(cause=failure)


def compare_installed() -> Literal["absent", "same", "other"]:
    """Compare the companion in Cursor's own list of extensions with the one that `install` would add."""
    folder = Path.home() / ".cursor" / "extensions"
    try:
        listed = json.loads((folder / "extensions.json").read_bytes())
        (place, *_) = (each["relativeLocation"] for each in listed if each["identifier"]["id"] == EXTENSION_ID)
        code = (folder / place / "extension.js").read_text("utf-8")
        notes = json.loads((folder / place / "settings.json").read_bytes())["folder"]
    except (OSError, ValueError, LookupError, TypeError):
        return "absent"
    ours = (SOURCE / "extension.js").read_text("utf-8")
    return "same" if (code, notes) == (ours, str(companion_folder())) else "other"


def _kept_vsix() -> Path:
    return paths.state_dir() / "cursor-bridge-companion.vsix"


def _run_cursor(*arguments: str) -> str | None:
    """Run Cursor's command line. Returns what went wrong, if anything did."""
    failure: str | None = f"There is no `cursor` command on the path, in the usual places or in {COMMAND_VARIABLE}"
    for program in list_cursor_commands():
        failure = _run_program(program, arguments)
        if failure is None or "is not installed" in failure:
            break
    return failure


def _run_program(program: str, arguments: tuple[str, ...]) -> str | None:
    """Run one `cursor` program, and return what went wrong, or None."""
    try:
        done = subprocess.run(
            [program, *arguments],
            cwd=paths.private_dir(paths.state_dir()),  # on Windows, cmd would act on a path's `&` or `%`
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=CURSOR_TIMEOUT,
        )
    except subprocess.TimeoutExpired:
        return f"`cursor {arguments[0]}` did not finish"
    except OSError as error:
        return f"`cursor` could not be run ({error.strerror})"
    # Some launchers exit 0 having done nothing.
    if done.returncode == 0 and "successfully" in done.stdout.lower():
        return None
    said = " ".join(f"{done.stdout} {done.stderr}".split())[-300:] or f"exit status {done.returncode}, no output"
    return f"`cursor {arguments[0]}` did not report success ({said})"
