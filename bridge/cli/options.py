"""Options that the history commands share."""

import os
from pathlib import Path
from typing import Annotated

import typer

from bridge.cursor.uris import is_absolute
from bridge.errors import BridgeError
from bridge.history.sessions import list_sessions
from bridge.history.types import LibraryConfig

DataPath = Annotated[
    Path | None, typer.Option(metavar="DIR", help="Cursor's User folder, if it is not in the usual place.")
]
Workspace = Annotated[str | None, typer.Option(metavar="DIR", help="Only the chats of this project.")]
Offset = Annotated[int, typer.Option(metavar="N", help="Skip this many first.")]
Hidden = Annotated[bool, typer.Option("--all", help="Include drafts, subagents and chats that were never used.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def workspace_path(given: str | None) -> str | None:
    """At a prompt, a relative path means the one from here."""
    return given if given is None or is_absolute(given) else os.path.abspath(os.path.expanduser(given))


def complete_id(ctx: typer.Context, incomplete: str) -> list[tuple[str, str]]:
    try:
        sessions = list_sessions(LibraryConfig(ctx.params.get("data_path"))).data
    except BridgeError:
        return []
    # The shell's completion script evaluates these, so they keep to characters that mean nothing to it.
    return [
        (session.id, "".join(char for char in session.name or "" if char.isalnum() or char in " -_."))
        for session in sessions
        if session.id.startswith(incomplete) and session.id.replace("-", "").replace("_", "").isalnum()
    ]
