"""Finds where Cursor itself is installed. Its `cursor` command is on the path only if the user has put it there."""

import json
import os
import shutil
import sys
from pathlib import Path

COMMAND_VARIABLE = "CURSOR_BRIDGE_EDITOR"
IN_BUNDLE = "Cursor.app/Contents/Resources/app/bin/cursor"
IN_PROGRAMS = "cursor/resources/app/bin/cursor.cmd"
USUAL_PLACES = {
    "darwin": (f"/Applications/{IN_BUNDLE}", f"~/Applications/{IN_BUNDLE}"),
    "win32": (f"$LOCALAPPDATA/Programs/{IN_PROGRAMS}", f"$PROGRAMFILES/{IN_PROGRAMS}"),
    "linux": (
        "/usr/share/cursor/bin/cursor",
        "/opt/cursor/bin/cursor",
        "/opt/Cursor/bin/cursor",
        "~/.local/bin/cursor",
    ),
}


def list_cursor_commands() -> list[str]:
    """Return each `cursor` program to try. The one on the path may be the agent CLI's, which has no extensions."""
    if chosen := os.environ.get(COMMAND_VARIABLE):
        places = [chosen]
    else:
        places = ["cursor", *map(os.path.expandvars, USUAL_PLACES.get(sys.platform, ()))]
    found = (shutil.which(os.path.expanduser(place)) for place in places)
    return list(dict.fromkeys(os.path.abspath(command) for command in found if command))


def read_cursor_version() -> str | None:
    """Return the installed editor's version, or None if it cannot be found."""
    for command in list_cursor_commands():
        above = Path(command).resolve().parent.parent
        for app in (above, above / "resources" / "app"):
            try:
                return str(json.loads((app / "package.json").read_bytes())["version"])
            except (OSError, ValueError, LookupError, TypeError):
                continue
    return None
