"""Checks that Cursor's files exist and that the daemon's own reader can read them."""

from collections.abc import Iterator
from contextlib import closing, suppress

from bridge.base.live import ChatView
from bridge.cli.doctor.exam import CheckContext
from bridge.cli.doctor.report import Check
from bridge.cursor.chunked_order import CHUNK_PREFIX
from bridge.cursor.database import CursorDatabase
from bridge.cursor.heads import last_active, split_chat_list
from bridge.cursor.layouts.global_list import read_global_list
from bridge.cursor.layouts.header_table import build_header_query
from bridge.cursor.layouts.lists import read_workspace_list
from bridge.cursor.locate import DATABASE, Profile, locate
from bridge.cursor.watch.reader import LiveReader
from bridge.daemon.agents.acp.program import is_headless_only
from bridge.daemon.project.privacy import allows_chat
from bridge.daemon.settings import Settings
from bridge.errors import BridgeError

SAMPLED_CHATS = 20  # of the latest chats, which are the ones that today's Cursor wrote
UPDATE_ADVICE = (
    "Update cursor-bridge. If that does not help, report it with the output of `cursor-bridge doctor --live`."
)
FIX_BY_HEALTH = {
    "locked": "Try again in a moment.",
    "unreadable": "Check that the file is yours, and restart Cursor, which restores a damaged one.",
}


def check_cursor(context: CheckContext) -> Iterator[Check]:
    """Check that Cursor's data is found, that its latest chats can be read, and that the filters let some through."""
    settings = context.partial_settings
    if settings and is_headless_only(settings):
        yield Check("cursor", "note", "Cursor's editor has no data here, so every chat will be headless.")
        return
    data_path = settings.cursor.data_path if settings else None
    with closing(LiveReader(data_path)) as reader:
        scan = reader.scan({})
        if scan.health != "ok":
            yield Check("cursor", "fail", scan.detail, FIX_BY_HEALTH.get(scan.health, ""))
            return
        yield Check("cursor", "ok", f"Found in {reader.user_dir()}. Layouts: {describe_layouts(settings)}.")
        chats = [head for head in scan.heads if not head.is_draft and not head.is_subagent]
        views = [reader.view(head.id) for head in sorted(chats, key=last_active, reverse=True)[:SAMPLED_CHATS]]
    readable = sum(map(_is_readable, views))
    count = f"{len(chats)} found; {readable} of the latest {len(views)} can be read."
    if not chats:
        yield Check("chats", "warn", "Cursor has no chats yet.", "Send a prompt. If it has some, set cursor.data_path.")
    elif readable < len(views):
        yield Check("chats", "warn" if readable else "fail", count, UPDATE_ADVICE)
    else:
        yield Check("chats", "ok", count)
    if chats and settings and (settings.cursor.include or settings.cursor.exclude):
        mirrored = sum(allows_chat(settings.cursor, chat.workspace, chat.worktree) for chat in chats)
        fix = "" if mirrored else "Check cursor.include and cursor.exclude, or choose again with `cursor-bridge setup`."
        yield Check(
            "workspaces", "ok" if mirrored else "warn", f"{mirrored} of {len(chats)} chats may be mirrored.", fix
        )


def describe_layouts(settings: Settings | None) -> str:
    """Return the storage layouts that the profile uses, as text for the user."""
    return ", ".join(_detect_layouts(locate(settings.cursor.data_path if settings else None))) or "none yet"


def _is_readable(view: ChatView | None) -> bool:
    if view is None or view.is_partial:
        return False
    bubbles = [entry.bubble for entry in view.entries if entry.bubble]
    return not view.entries or any(bubble.text or bubble.thinking or bubble.tools for bubble in bubbles)


def _detect_layouts(profile: Profile) -> Iterator[str]:
    for path in profile.workspace_storage.glob(f"*/{DATABASE}"):
        with suppress(BridgeError), CursorDatabase(path, 0.1) as database:
            if read_workspace_list(database):
                yield "C (a list per workspace)"
                break
    with suppress(BridgeError), CursorDatabase(profile.global_db) as database:
        if split_chat_list(read_global_list(database)):
            yield "D (one global list)"
        if build_header_query(database):
            yield "E (a table of chats)"
        if database.names(CHUNK_PREFIX, 1):
            yield "F (message order in chunks)"
