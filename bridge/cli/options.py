"""Options that the history commands share."""

import logging
import os
from pathlib import Path
from typing import Annotated

import typer

from bridge.base import workspace
from bridge.errors import BridgeError
from bridge.history.sessions import (
    Period,
    filter_chats,
    list_project_folders,
    open_reader,
    resolve_project,
    select,
)
from bridge.history.types import LibraryConfig


def _to_project(ctx: typer.Context, given: str | None) -> str | None:
    """Turn the value of --workspace into the folder of the project that it means."""
    if given is None or ctx.resilient_parsing:  # the shell is only completing a word
        return None
    logging.disable(logging.WARNING)  # the command lists the chats again, and warns then
    try:
        with open_reader(LibraryConfig(ctx.params.get("data_path"))) as reader:
            chats = filter_chats(reader.chats(workspace_path(given)), LibraryConfig())
    finally:
        logging.disable(logging.NOTSET)
    heads = [chat.head for chat in chats]
    return resolve_project(given, list_project_folders(heads), {head.workspace for head in heads if head.worktree})


def _to_file_path(given: str | None) -> str | None:
    """Make a value of --file that starts with . or .. absolute, and leave any other as it is."""
    is_from_here = given and given.replace(os.sep, "/").partition("/")[0] in (".", "..")
    return os.path.abspath(given) if given and is_from_here else given


_WHEN = "an age such as 7d, or a date"

DataPath = Annotated[
    Path | None,
    # It is read first, because --workspace is looked up in it.
    typer.Option(metavar="DIR", help="Cursor's User folder, if it is not in the usual place.", is_eager=True),
]
Workspace = Annotated[
    str | None,
    typer.Option(metavar="DIR", help="Only this project's chats: its name, or a folder in it.", callback=_to_project),
]
Since = Annotated[str | None, typer.Option(metavar="WHEN", help=f"Only chats active since then: {_WHEN}.")]
Until = Annotated[str | None, typer.Option(metavar="WHEN", help=f"Only chats begun by then: {_WHEN}.")]
File = Annotated[
    str | None, typer.Option(metavar="PATH", help="Only chats that changed this file.", callback=_to_file_path)
]
Limit = Annotated[int, typer.Option(metavar="N", help="Show at most this many.")]
Offset = Annotated[int, typer.Option(metavar="N", help="Skip this many first.")]
Hidden = Annotated[bool, typer.Option("--all", help="Include drafts, subagents and chats that were never used.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def workspace_path(given: str | None) -> str | None:
    """Make a workspace that was typed at the prompt absolute, from the current folder."""
    if given is None or workspace.Workspace(given).is_absolute:
        return given
    return os.path.abspath(os.path.expanduser(given))


def describe_scope(config: LibraryConfig, period: Period) -> str:
    """Return the words for a project and period that end "No chats", or "" if neither was given."""
    where = f" in {config.workspace}" if config.workspace else ""
    return where + (" in that time" if period != Period() else "")


def complete_id(ctx: typer.Context, incomplete: str) -> list[tuple[str, str]]:
    """Return the id and name of each chat whose id starts so, for the shell's completion."""
    try:
        config = LibraryConfig(ctx.params.get("data_path"))
        with open_reader(config) as reader:
            heads = [chat.head for chat in select(reader, config)]
    except BridgeError:
        return []
    # The shell's completion script evaluates these, so they keep to characters that mean nothing to it.
    return [
        (head.id, "".join(char for char in head.name or "" if char.isalnum() or char in " -_."))
        for head in heads
        if head.id.startswith(incomplete) and head.id.replace("-", "").replace("_", "").isalnum()
    ]
