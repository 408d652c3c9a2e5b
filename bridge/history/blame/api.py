"""`blame_file`: gathers the edits that chats made to a file, replays them, and names the writer of each line."""

import logging
import os
import re
import stat
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cache, partial
from itertools import groupby

from bridge.base.head import ChatHead, Worktree
from bridge.base.workspace import Workspace, Worktrees
from bridge.cursor.context.changes import LARGEST_FILE
from bridge.cursor.context.edits import read_file_text
from bridge.cursor.decoding import in_workspace
from bridge.cursor.heads import StoredChat
from bridge.cursor.reader import Reader
from bridge.errors import BridgeError, InvalidConfigError
from bridge.history.blame.index import ChatEdit, EditIndex
from bridge.history.blame.replay import Owners, Replay, split_hunks, split_lines
from bridge.history.cache import cache_path, settled_stamp
from bridge.history.index import INDEX_ERRORS, IndexProgress, RefreshScope, delete_if_damaged, is_busy
from bridge.history.sessions import filter_chats, open_reader, to_session, workspace_of
from bridge.history.types import LibraryConfig, Session

log = logging.getLogger(__name__)

_FoundEdit = tuple[StoredChat, ChatEdit]
PromptScreen = Callable[[str, str, str, bool], str]  # takes a chat's id, a prompt's id, its text, and if it is first


@dataclass(frozen=True, slots=True)
class BlameSpan:
    """Consecutive lines that one edit wrote, or that no stored edit did, in which case the rest is None."""

    start: int  # the file's first line is 1
    end: int  # inclusive
    session: Session | None = None
    message_index: int | None = None  # of the message that holds the edit
    prompt: str | None = None  # that began the edit's turn
    timestamp: datetime | None = None  # of the edit


def blame_file(path: str | os.PathLike[str], config: LibraryConfig | None = None) -> list[BlameSpan]:
    """Return spans that cover a file as it is now, each with the chat, message and prompt that wrote it.

        for span in blame_file("shop/cart.py"):
            print(span.start, span.end, span.session and span.session.title, span.prompt)

    With `config.workspace`, only that project's chats are named. A file that is missing, binary or over 2 MB raises
    a BridgeError.
    """
    return blame_text(path, read_source(path), config)


def read_source(path: str | os.PathLike[str]) -> bytes:
    """Return a text file's content, or raise a BridgeError that says why it cannot be blamed."""
    if not isinstance(path, str | os.PathLike) or not os.fspath(path) or "\0" in os.fspath(path):
        raise InvalidConfigError("path", path, "a file's path")
    path = os.path.expanduser(path)
    try:
        if not stat.S_ISREG(os.stat(path).st_mode):  # opening a pipe would wait for ever
            raise BridgeError(f"{path} is not a regular file. Name one text file.")
        with open(path, "rb") as file:
            text = file.read(LARGEST_FILE + 1)
    except FileNotFoundError:
        raise BridgeError(
            f"There is no file {path}. For the chats that changed one that is gone, use `cursor-bridge find --file`."
        ) from None
    except OSError as error:
        raise BridgeError(f"Cannot read {path}: {error.strerror}. Check the path, and that you may read it.") from None
    instead = "For the chats that changed it, use `cursor-bridge find --file`."
    if b"\0" in text:
        raise BridgeError(f"{path} is binary or UTF-16, so its lines cannot be compared. {instead}")
    if len(text) > LARGEST_FILE:
        raise BridgeError(f"{path} is over {LARGEST_FILE // 1_000_000} MB, which is the limit for blame. {instead}")
    return text


def check_lines(text: bytes, start: int, end: int | None) -> tuple[int, int]:
    """Return the first and last line of a range, which with no `end` goes to the file's. Raise if it is not there."""
    count = len(split_lines(text))
    if (start, end) == (1, None):
        return 1, count
    last = count if end is None else end
    for line in (start, last):
        if not 1 <= line <= count:
            expected = f"from 1 to {count}, the file's last" if count else "left out, since the file is empty"
            raise InvalidConfigError("line", line, expected)
    if last < start:
        raise InvalidConfigError("last line", last, f"{start} or later")
    return start, last


def clip_spans(spans: Sequence[BlameSpan], start: int, end: int) -> list[BlameSpan]:
    """Return the parts of the spans that lie from line `start` to line `end`."""
    inside = (span for span in spans if span.end >= start and span.start <= end)
    return [replace(span, start=max(span.start, start), end=min(span.end, end)) for span in inside]


def blame_text(
    path: str | os.PathLike[str],
    text: bytes,
    config: LibraryConfig | None = None,
    *,
    allows: Callable[[ChatHead], bool] = lambda head: True,
    screen_prompt: PromptScreen = lambda chat_id, prompt_id, text, is_first: text,
    progress: IndexProgress = lambda done, total: None,
) -> list[BlameSpan]:
    """Do `blame_file` for a file that has been read. The lines of a chat that `allows` refuses are nobody's."""
    config, path = config or LibraryConfig(), os.path.abspath(os.path.expanduser(path))

    def may_name(chat: StoredChat) -> bool:
        return bool(filter_chats([chat], replace(config, include_hidden=True))) and allows(chat.head)

    with open_reader(config) as reader:
        stamp = settled_stamp(reader.profile.global_db)
        chats = reader.chats(workspace_of(config) or _find_checkout(path))
        scope = RefreshScope(stamp, chats, [chat for chat in chats if not chat.is_empty])
        file = cache_path("blame", reader.profile)
        attempts = [file, file, None]  # the second is for a damaged file, which is then built anew
        while True:
            place = attempts.pop(0)
            try:
                with closing(EditIndex(place)) as index:
                    index.refresh(reader, scope, progress)
                    edits = _gather_edits(index, chats, path)
                    owners = _replay(reader, edits, text)
                    shown = {at for at in set(owners) if at is not None and may_name(edits[at][0])}
                    owners = [at if at in shown else None for at in owners]
                    return list(_to_spans(reader, index, edits, owners, screen_prompt))
            except INDEX_ERRORS as error:
                if place is None:
                    raise BridgeError(f"Cannot build an index of edits ({error}). Free some disk space.") from error
                delete_if_damaged(file, error)
                if is_busy(error) or attempts == [None]:
                    log.warning("Indexing edits for this blame alone, which is slow: cannot use %s (%s).", file, error)
                    attempts = [None]


def list_enclosing_folders(folder: str) -> list[str]:
    """Return a folder and those above it up to its git checkout's top, or the folder alone if it is in none."""
    folders = [folder]
    while not os.path.lexists(os.path.join(folders[-1], ".git")):
        parent = os.path.dirname(folders[-1])
        if parent == folders[-1]:
            return [folder]
        folders.append(parent)
    return folders


def _find_checkout(path: str) -> str:
    """Return the folder that is most likely a file's project, which places transcripts that record none."""
    return list_enclosing_folders(os.path.dirname(path))[-1]


def _gather_edits(index: EditIndex, chats: Sequence[StoredChat], path: str) -> list[_FoundEdit]:
    """Return the edits to a file and to its twins in worktrees, oldest first. A copied chat's count only once."""
    by_id = {chat.head.id: chat for chat in chats}
    spellings = {path, os.path.realpath(path)}
    worktrees = Worktrees()
    targets = [Workspace(name) for each in spellings for name in _list_names(worktrees, each, None, None)]

    @cache
    def is_target(edited: str, workspace: str | None, worktree: Worktree | None) -> bool:
        names = _list_names(worktrees, edited, workspace, worktree)
        return any(target.leads_to(Workspace(name)) for name in names for target in targets)

    found = [
        (chat, edit)
        for name in {os.path.basename(each) for each in spellings}
        for chat_id, edits in index.find_edits(name)
        if (chat := by_id.get(chat_id))
        for edit in edits
        if is_target(edit.stored.path, chat.head.workspace, chat.head.worktree)
    ]
    found.sort(key=lambda pair: (pair[1].sort_time, pair[0].head.created_at or 0, pair[0].head.id))
    originals: dict[object, _FoundEdit] = {}
    for chat, edit in found:
        originals.setdefault((edit.stored, edit.made_at), (chat, edit))
    return list(originals.values())


def _list_names(worktrees: Worktrees, path: str, workspace: str | None, worktree: Worktree | None) -> list[str]:
    """Return the whole path of a file that a chat names, and that of the same file in a worktree's repository."""
    folder = (worktree.folder if worktree else "") or workspace
    whole = in_workspace(path, folder)
    if os.path.isabs(whole):
        whole = os.path.normpath(whole)
    names = [whole]
    if worktree and folder and re.match(rf"{re.escape(folder)}[/\\]", whole):
        names.append(worktree.repository + whole[len(folder) :])
    if on_disk := worktrees.find(os.path.dirname(whole)):
        names.append(os.path.join(on_disk.repository, os.path.basename(whole)))
    return names


def _replay(reader: Reader, edits: Sequence[_FoundEdit], text: bytes) -> Owners:
    """Return the place in `edits` of the one that wrote each line of the text, using each edit's most exact form."""
    replay = Replay()
    unknown_count = 0
    is_older_than_chats = False  # the first edit found the file there
    for number, (chat, edit) in enumerate(edits):
        stored = edit.stored
        before, after = map(partial(read_file_text, reader, chat), (stored.before_key, stored.after_key))
        if number == 0:
            is_older_than_chats = bool(before or (stored.diff and not stored.is_whole))
        if before is not None and after is not None:
            replay.apply_texts(before, after, number, author=(chat.head.id, stored.path))
        elif stored.diff and not stored.is_whole:
            replay.apply_diff(stored.diff, number)
        elif after is not None and not stored.before_key:
            replay.observe(after, number)
        elif stored.diff and not (stored.before_key and before != b""):
            added = (line[1:] + b"\n" for hunk in split_hunks(stored.diff) for line in hunk)
            is_overwrite = stored.may_overwrite and (edit.has_seen_file or is_older_than_chats) and before is None
            replay.observe(b"".join(added), None if is_overwrite else number)
            unknown_count += is_overwrite
        elif stored.diff != "":
            unknown_count += 1
    if unknown_count:
        log.warning(
            "The text was not kept for %d of this file's %d edits, so their lines have no chat.",
            unknown_count,
            len(edits),
        )
    replay.observe(text)
    return replay.owners


def _to_spans(
    reader: Reader, index: EditIndex, edits: Sequence[_FoundEdit], owners: Owners, screen_prompt: PromptScreen
) -> Iterator[BlameSpan]:
    session_of = cache(partial(to_session, reader.profile))

    @cache
    def prompt_of(chat_id: str, edit: ChatEdit) -> str | None:
        prompt = index.read_prompt(chat_id, edit)
        return screen_prompt(chat_id, prompt.id, prompt.text, edit.prompt_index == 0) if prompt else None

    end = 0
    for owner, lines in groupby(owners):
        start, end = end + 1, end + len(list(lines))
        if owner is None:
            yield BlameSpan(start, end)
        else:
            chat, edit = edits[owner]
            prompt = prompt_of(chat.head.id, edit)
            yield BlameSpan(start, end, session_of(chat), edit.message_index, prompt, chat.moment(edit.made_at))
