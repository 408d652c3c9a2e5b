"""Backs up the chats that are new or have changed, and erases a chat from the backup."""

import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from itertools import chain, count
from pathlib import Path

import msgspec

from bridge.base import paths
from bridge.base.head import ChatHead
from bridge.cursor.backup import RECORD_PREFIX, SET_ASIDE_SUFFIX, BackedUpChat, BackupError
from bridge.cursor.decoding import encodable
from bridge.cursor.heads import TRANSCRIPT_SUFFIX, StoredChat, last_active
from bridge.cursor.locate import DATABASE, Profile
from bridge.cursor.memo import EVERY_ROOT
from bridge.cursor.reader import Reader
from bridge.errors import DatabaseNotFoundError, DatabaseUnreadableError
from bridge.history.backup.copying import copy_chat
from bridge.history.backup.store import BackupEntry, BackupWriter, ChatRows, open_writer
from bridge.history.cache import cache_path, settled_stamp
from bridge.history.sessions import open_reader
from bridge.history.types import LibraryConfig

# Cursor rewrites rows in place and keeps no log of it, so some chats are compared although they look unchanged.
_SETTLING_SECONDS = 600  # those that were active this shortly before they were last compared
_ROUTINE_BUBBLES = 1000  # and this many bubbles' worth of the others, in turn


@dataclass(slots=True)
class BackupReport:
    """What one backup did."""

    path: Path
    new: int = 0
    changed: int = 0
    total: int = 0  # chats in the backup
    deleted: int = 0  # of those, how many Cursor has lost
    forgotten: int = 0  # chats of Cursor's that are left out on request
    fuller: list[str] = field(default_factory=list)  # ids of the chats that have just been found to have shrunk
    failures: list[str] = field(default_factory=list)  # why something of Cursor's could not be read


@dataclass(frozen=True, slots=True)
class ForgottenChat:
    """What was erased from the backup."""

    id: str
    subagents: int
    is_in_cursor: bool


def back_up(config: LibraryConfig, progress: Callable[[int, int], None] = lambda done, total: None) -> BackupReport:
    """Copy the profile's new and changed chats to its backup. `progress` gets the chats done, and their total."""
    with open_reader(config) as reader, open_writer(reader.profile.backup_file) as writer:
        database_stamp = settled_stamp(reader.profile.global_db)
        every = reader.chats(root_budget=EVERY_ROOT)
        forgotten = _with_subagents(writer.read_forgotten(), (chat.head for chat in every))
        # Headless chats are in a store of our own already.
        cursors = [chat for chat in every if not (chat.is_deleted or chat.is_empty or chat.source == "headless")]
        wanted = [chat for chat in cursors if chat.head.id not in forgotten]
        report = BackupReport(reader.profile.backup_file, forgotten=len(cursors) - len(wanted))
        if reader.damage:
            report.failures.append(str(reader.damage))
        entries = writer.read_entries()
        due = _choose_chats(reader, wanted, entries, database_stamp)
        for done, chat in enumerate(due):
            progress(done, len(due))
            try:
                _save_chat(reader, writer, chat, database_stamp, report)
            except (DatabaseNotFoundError, DatabaseUnreadableError) as error:
                report.failures.append(f"Chat {chat.head.id}: {error}")
        if due:
            progress(len(due), len(due))
        report.total = len(entries) + report.new
        report.deleted = sum(chat.is_deleted for chat in every)
        return report


def forget_chat(id_or_title: str, config: LibraryConfig) -> ForgottenChat:
    """Erase a chat and its subagents from the backup and the search indexes, and leave them out of later backups."""
    with open_reader(config) as reader:
        profile = reader.profile
        if not profile.backup_file.exists():
            raise BackupError(f"There is no backup at {profile.backup_file}, so there is nothing to forget.")
        with open_writer(profile.backup_file) as writer:
            # A forgotten id is taken again, to finish what an interrupted run began.
            is_known = encodable(id_or_title) in writer.read_forgotten() | writer.read_entries().keys()
            chat_id = encodable(id_or_title) if is_known else reader.find(id_or_title).head.id
            with writer.transaction():
                saved = {each: entry.chat for each, entry in writer.read_entries().items()}
                family = _with_subagents([chat_id], (chat.head for chat in saved.values()))
                for member in family:
                    aliases = _list_aliases(member, saved.get(member))
                    set_aside = tuple(alias + SET_ASIDE_SUFFIX for alias in aliases)
                    for alias in aliases | {each for each in saved if each.startswith(set_aside)}:
                        writer.forget(alias)
            is_in_cursor = any(chat.head.id in family and not chat.is_empty for chat in reader.chats())
            _delete_caches(profile)
            if not writer.empty_log():
                raise BackupError(
                    "Another program is reading the backup, so traces of the chat are left in it. "
                    f"Close that program, and forget {chat_id} again."
                )
    return ForgottenChat(chat_id, len(family) - 1, is_in_cursor)


def include_chat(id_or_title: str, config: LibraryConfig) -> None:
    """Let later backups copy a forgotten chat and its subagents again."""
    with open_reader(config) as reader:
        chat_id = reader.find(id_or_title).head.id
        family = _with_subagents([chat_id], (chat.head for chat in reader.chats()))
        with open_writer(reader.profile.backup_file) as writer, writer.transaction():
            for member in family:
                writer.include(member)
                writer.include(member + TRANSCRIPT_SUFFIX)


def _list_aliases(chat_id: str, saved: BackedUpChat | None) -> set[str]:
    """Return every id under which a chat can be listed: its own, its transcript's, and its store's among namesakes."""
    aliases = {chat_id, chat_id + TRANSCRIPT_SUFFIX}
    if saved and saved.source == "store":
        aliases.add(saved.as_deleted().as_namesake().head.id)
    return aliases


def _with_subagents(chat_ids: Collection[str], heads: Iterable[ChatHead]) -> set[str]:
    """Return those ids, and the ids of all the subagents below them."""
    children = defaultdict(list)
    for head in heads:
        children[head.parent_id].append(head.id)
    family = list(chat_ids)
    for chat_id in family:
        family += children.pop(chat_id, [])
    return set(family)


def _stamp_chat(reader: Reader, chat: StoredChat) -> str:
    """Return a text that changes with a chat's root or file, and when it gains or loses a row."""
    return f"{chat.source} {chat.stamp} {reader.row_summary(chat)}"


def _choose_chats(
    reader: Reader, chats: list[StoredChat], entries: Mapping[str, BackupEntry], database_stamp: str
) -> list[StoredChat]:
    """Return the chats to compare with the backup, the last active first, since a disk may fill up before the end."""
    due: list[StoredChat] = []
    unverified: list[tuple[StoredChat, BackupEntry]] = []
    for chat in chats:
        entry = entries.get(chat.head.id)
        if entry is None or _looks_changed(reader, chat, entry):
            due.append(chat)
        elif chat.source == "editor" and entry.checked != database_stamp:
            unverified.append((chat, entry))
    budget = _ROUTINE_BUBBLES
    for chat, entry in sorted(unverified, key=lambda pair: pair[1].checked_at):
        if budget > 0 or entry.checked_at - last_active(chat.head) < _SETTLING_SECONDS:
            budget -= entry.chat.size
            due.append(chat)
    return sorted(due, key=lambda chat: -last_active(chat.head))


def _looks_changed(reader: Reader, chat: StoredChat, entry: BackupEntry) -> bool:
    if _fill_gaps(chat.head, entry.chat.head) != entry.chat.head:
        return True
    try:
        return entry.stamp != _stamp_chat(reader, chat)
    except DatabaseUnreadableError:
        return True  # copying it then reports the damage


def _save_chat(
    reader: Reader, writer: BackupWriter, chat: StoredChat, database_stamp: str, report: BackupReport
) -> None:
    """Copy one chat in a transaction of its own, and count it in the report."""
    chat_id, stamp, now = chat.head.id, _stamp_chat(reader, chat), time.time()
    with writer.transaction():
        if writer.is_forgotten(chat_id):  # while this backup was running
            return
        entry, rows = writer.read_entry(chat_id), writer.open_rows(chat_id)
        old = entry.chat if entry else None
        copied = copy_chat(reader, chat, old, rows)
        if entry and copied.has_diverged:
            report.fuller.append(_set_aside(writer, entry, rows, chat))
            report.new += 1
            copied = copy_chat(reader, chat, None, rows)
        if old and copied.is_refused:
            saved = old
        else:
            # A damaged record loses its name and project before its messages.
            head = _fill_gaps(chat.head, old.head) if old else chat.head
            if old and copied.is_older:
                head = old.head
            changed_at = old.changed_at if old and not rows.has_changed else now
            path = encodable(str(chat.path))
            saved = BackedUpChat(head, chat.source, path, copied.size, changed_at, chat.workspace_id, chat.utc_offset)
        writer.write_entry(BackupEntry(saved, stamp, database_stamp, now))
    if old is None:
        report.new += 1
    elif saved != old:
        report.changed += 1
    if copied.is_fuller and entry and entry.stamp != stamp:
        report.fuller.append(chat_id)


def _set_aside(writer: BackupWriter, entry: BackupEntry, rows: ChatRows, successor: StoredChat) -> str:
    """Move the saved copy of a chat from outside the global database to an id of its own, and return that id."""
    chat_id = entry.chat.head.id
    ids = (f"{chat_id}{SET_ASIDE_SUFFIX}{number if number > 1 else ''}" for number in count(1))
    # A transcript that gives way to the editor's chat takes the id under which it is listed beside that chat.
    preferred = [chat_id + TRANSCRIPT_SUFFIX] if successor.source == "editor" else []
    new_id = next(each for each in chain(preferred, ids) if not writer.read_entry(each))
    new_rows, prefix = writer.open_rows(new_id), f"{RECORD_PREFIX}{chat_id}:"
    for key in rows.list_keys(prefix):
        if raw := rows.get(key):
            new_rows.put(f"{RECORD_PREFIX}{new_id}:{key.removeprefix(prefix)}", raw)
    rows.remove(rows.list_keys())
    chat = msgspec.structs.replace(entry.chat, head=replace(entry.chat.head, id=new_id))
    writer.write_entry(entry._replace(chat=chat))
    return new_id


def _fill_gaps(head: ChatHead, saved: ChatHead) -> ChatHead:
    """Return a chat's head, with the saved value for each fact that Cursor no longer has."""
    return replace(
        head,
        name=head.name or saved.name,
        workspace=head.workspace or saved.workspace,
        created_at=head.created_at or saved.created_at,
        updated_at=head.updated_at or saved.updated_at,
        active_at=head.active_at or saved.active_at,
        parent_id=head.parent_id or saved.parent_id,
        worktree=head.worktree or saved.worktree,
    )


def _delete_caches(profile: Profile) -> None:
    """Delete the profile's indexes of every kind and version. Dropping a chat from one would leave its words behind."""
    for database in (profile.global_db.with_name(DATABASE), profile.cursors_copy, profile.global_db):
        owner = cache_path("any", Profile(profile.user_dir, database)).stem.rpartition("-")[2]
        for file in paths.cache_dir().glob(f"*-{owner}*"):
            file.unlink(missing_ok=True)
