"""What `/diff` shows of a chat's turns from their checkpoints. Those hold private files too, which it withholds."""

import asyncio
import os
from dataclasses import dataclass, field
from itertools import islice
from typing import TYPE_CHECKING, Literal

from bridge.base.head import ChatHead
from bridge.base.redact import redact
from bridge.daemon.project.checkpoint_changes import LineCounts, PathChange, count_lines, write_diff
from bridge.daemon.project.checkpoint_sharing import TurnChanges
from bridge.daemon.project.checkpoint_turns import TurnRecord, is_inside
from bridge.daemon.project.git import MAX_GIT_OUTPUT_BYTES
from bridge.daemon.project.privacy import FileRule, is_key_text
from bridge.daemon.project.working_tree import DIFF_WITHHELD, MAX_LISTED_CHANGES, NOT_TEXT
from bridge.errors import BridgeError

if TYPE_CHECKING:
    from bridge.daemon.app import App

TOO_LARGE = "too large to show with the rest"


@dataclass(slots=True)
class FileTotal:
    """One file's lines added and removed, and what else is to be said of it."""

    added: int = 0
    removed: int = 0
    note: str = ""


@dataclass(slots=True)
class TurnsDiff:
    """The changes of one turn or of several, as they may be shown."""

    files: dict[str, FileTotal] = field(default_factory=dict)
    patch: str = ""  # redacted
    turns_ago: int = 0
    unlisted: int = 0  # files past the limit, or in excluded folders
    is_undone: bool = False
    has_lost_folder: bool = False  # so that all of a turn's files are withheld


async def read_turns_diff(app: "App", head: ChatHead, scope: Literal["turn", "chat"] | None) -> TurnsDiff | None:
    """Return the diff of a chat's last turn, of all its turns, or with no scope of the last that has changes left.

    Return None unless checkpoints cover all of that.
    """
    journal = app.journal
    if head.id not in journal.chats or not journal.chats[head.id].turns:
        return None
    await app.chats.refresh(head.id)
    await journal.wait_for(head.id)
    records = list(journal.chats[head.id].turns)
    if scope == "chat" and records[0].number > 1:
        return None
    chosen: list[tuple[TurnRecord, TurnChanges]] = []
    diff = TurnsDiff(is_undone=scope == "turn" and records[-1].undone is not None)
    try:
        for turns_ago, record in enumerate(reversed(records[-1:] if scope == "turn" else records)):
            if record.number and records[-1].number - record.number > turns_ago:
                return None  # a turn between them is not on record
            if (record.undone and scope != "turn") or (record.ended_at and not record.has_changes):
                continue
            if not (record.after or (record.before and not record.ended_at and not record.obstacle)):
                return None
            after = record.after or (await journal.checkpoints.take(record.folder, head.id)).commit
            changes = await journal.sharing.read_changes(head.id, record, after)
            if changes.list_own():
                chosen.append((record, changes))
                if scope != "chat":
                    diff.turns_ago = turns_ago
                    break
        had_filters = [folder for record, changes in chosen for folder in await _list_unfiltered(app, record, changes)]
        for record, changes in reversed(chosen):
            await _add_turn(app, journal.make_rule(head), record, changes, had_filters, diff)
    except BridgeError:  # as when they have been pruned
        return None
    diff.patch = await asyncio.to_thread(redact, diff.patch)
    return diff if chosen else None


async def _list_unfiltered(app: "App", record: TurnRecord, found: TurnChanges) -> list[str]:
    """Return the folders whose `.gitattributes` a turn has taken a filter out of, which today's rule cannot know."""
    changes = found.difference.changes
    edited = {path: change for path, change in changes.items() if os.path.basename(path) == ".gitattributes"}
    if not edited:
        return []
    counts = await app.journal.checkpoints.run(record.folder, count_lines, record.before, found.after, edited)
    return [os.path.dirname(record.locate(path)) for path, count in counts.items() if count.has_lost_filter]


async def _add_turn(
    app: "App", rule: FileRule, record: TurnRecord, found: TurnChanges, had_filters: list[str], diff: TurnsDiff
) -> None:
    run, folder, changes = app.journal.checkpoints.run, record.folder, found.difference.changes
    own = found.list_own()
    allowed = (path for path in own if not rule.is_excluded(os.path.join(folder, path)))
    listed = await asyncio.to_thread(lambda: list(islice(allowed, MAX_LISTED_CHANGES)))
    counts = await run(folder, count_lines, record.before, found.after, {path: changes[path] for path in listed})
    if await asyncio.to_thread(os.path.isdir, folder):
        withheld = await asyncio.to_thread(_find_withheld, rule, folder, counts, had_filters)
    else:  # gone with it are the attributes that say which files git encrypts
        withheld, diff.has_lost_folder = set(counts), True
    texts = [path for path in listed if path not in withheld and counts[path].added is not None]
    patch = await run(folder, write_diff, record.before, found.after, texts, MAX_GIT_OUTPUT_BYTES - len(diff.patch))
    diff.patch += patch or ""
    diff.unlisted += len(own) - len(listed)
    for path in listed:
        total, count = diff.files.setdefault(path, FileTotal()), counts[path]
        if path in withheld or count.added is None:
            total.note = DIFF_WITHHELD if path in withheld else NOT_TEXT
        else:
            total.added, total.removed = total.added + count.added, total.removed + count.removed
            total.note = TOO_LARGE if patch is None else _describe_change(changes[path])


def _find_withheld(rule: FileRule, folder: str, counts: dict[str, LineCounts], had_filters: list[str]) -> set[str]:
    """Return the files that are private now, were a private key then, or were moved from a file that may not leave."""
    sources = {path: [path, *filter(None, [count.renamed_from])] for path, count in counts.items()}
    private = rule.find_private(os.path.join(folder, name) for names in sources.values() for name in names)
    withheld = set()
    for path, names in sources.items():
        whole_paths = [os.path.join(folder, name) for name in names]
        is_hidden = any(whole in private or rule.is_excluded(whole) for whole in whole_paths)
        is_key = any(is_key_text(start.decode(errors="replace")) for start in counts[path].starts)
        was_filtered = any(is_inside(whole, above) for whole in whole_paths for above in had_filters)
        if is_hidden or is_key or was_filtered:
            withheld.add(path)
    return withheld


def _describe_change(change: PathChange) -> str:
    """Return "deleted" or "mode changed", or "" for any other change."""
    if change.new is None:
        return "deleted"
    return "mode changed" if change.old and change.old.mode != change.new.mode else ""
