"""The jobs of the history commands, which `HistoryRunner` runs in a worker process."""

import io
import os
import sys
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from itertools import groupby

from bridge.base.head import ChatHead, Worktree
from bridge.base.paths import attachments_dir, private_dir
from bridge.base.processes import serve_calls
from bridge.base.redact import hide_value, redact
from bridge.base.workspace import Workspace
from bridge.cursor.context.types import CodeChange
from bridge.cursor.heads import StoredChat, last_active
from bridge.cursor.locate import locate
from bridge.daemon.discord.history.runner import (
    ChangedFile,
    Changes,
    ExactMatch,
    Exchange,
    Format,
    RankedMatch,
    Scope,
    Stats,
    Upload,
)
from bridge.daemon.discord.history.screened import WITHHELD_NOTE, ScreenedChat, SearchScreen, screen_prompt
from bridge.daemon.mirror.binding import BACKFILL_TURNS, thread_title
from bridge.daemon.mirror.posts import MAX_FILE_BYTES
from bridge.daemon.project.privacy import FileRule, allows_chat
from bridge.daemon.replies.briefing import OPENING, ChatRecap, make_recap
from bridge.daemon.replies.notes import TakenBack
from bridge.daemon.settings import CursorSettings
from bridge.daemon.wording import digest
from bridge.errors import BridgeError, SessionNotFoundError
from bridge.history.analysis import analyze
from bridge.history.cache import fold_readable
from bridge.history.export.api import to_file, to_stream
from bridge.history.export.options import ExportOptions
from bridge.history.export.scrub import Scrubber
from bridge.history.export.text import fold_case
from bridge.history.find.api import FindResult, find_chats
from bridge.history.full_chat import FullChat, open_chat, open_chats
from bridge.history.search import SearchResult, iter_search, match_spans
from bridge.history.sessions import open_reader, select, to_session
from bridge.history.types import LibraryConfig, Session

CHARS_BEFORE_MATCH = 40
CHARS_AFTER_MATCH = 70

NO_CHAT = "That chat is not in your history any more, or the config leaves its project out."
TOO_BIG = "That is {size} MiB even when zipped, and the limit is 24. Use `cursor-bridge export {id}` at the desk."


def _is_live(chat: StoredChat) -> bool:
    """Return whether a chat can have a thread."""
    return chat.source in ("editor", "headless") and not chat.is_deleted


class HistoryJobs:
    """Does `HistoryRunner`'s jobs in a child process. All it returns for Discord has passed `FileRule`."""

    def __init__(self, settings: CursorSettings, taken_back: TakenBack | None = None) -> None:
        self._settings, self._taken_back = settings, taken_back or TakenBack()
        self._config = LibraryConfig(settings.data_path)
        self._allows_place = cache(partial(allows_chat, settings))
        self._screen = SearchScreen(settings, self._taken_back)

    def search(self, query: str, workspace: str | None, max_chats: int) -> list[ExactMatch]:
        """Return the chats that contain exactly the text."""
        allowed = {chat.head.id: chat for chat in self._list_allowed()}
        results = iter_search(query, replace(self._config, workspace=workspace), redact=True)
        hits: list[ExactMatch] = []
        for chat_id, found in groupby(results, lambda result: result.session.id):
            shown = self._drop_withheld(allowed[chat_id], found) if chat_id in allowed else iter(())
            if first := next(shown, None):
                hits.append(_make_exact_match(self._to_head(first.session), first, 1 + sum(1 for _ in shown), query))
            if len(hits) == max_chats:
                break
        return hits

    def find(self, query: str, workspace: str | None, max_chats: int) -> list[RankedMatch]:
        """Return the chats that best match the query's words."""
        config = replace(self._config, workspace=workspace, limit=max_chats)
        results = find_chats(query, config, redact=True, allows=self._allows, screen=self._screen)
        return [_make_ranked_match(self._to_head(result.session), result) for result in results]

    def chats(self) -> list[ChatHead]:
        """List the chats that the config allows."""
        profile, found = locate(self._config.data_path), self._list_allowed()
        heads = (chat.head if _is_live(chat) else self._to_head(to_session(profile, chat)) for chat in found)
        return sorted(heads, key=last_active, reverse=True)

    def last_turns(self, chat_id: str) -> list[Exchange] | None:
        """Return the last turns of a stored chat, or None if the chat can have a thread instead."""
        chat = self._open_allowed(chat_id).stored
        if _is_live(chat):
            return None
        turns: deque[Exchange] = deque(maxlen=BACKFILL_TURNS)
        with open_reader(self._config) as reader:
            for index, bubble in enumerate(reader.bubbles(chat)):
                if bubble.is_injected or not bubble.text.strip():
                    continue
                if bubble.role == "user":
                    turns.append(Exchange(screen_prompt(self._taken_back, chat.head.id, bubble, index).text))
                else:
                    turns.append(Exchange(turns.pop().prompt if turns else "", bubble.text))
        return list(turns)

    def recall(self, chat_id: str) -> ChatRecap:
        """Return what a new chat is told of this one, with a saved export unless its agent is remote."""
        chat = self._open_allowed(chat_id)
        with open_reader(self._config) as reader:
            past = make_recap(reader.bubbles(chat.stored))
        # The new agent may repeat what the briefing names. The saved export stays here, and is whole.
        rule = FileRule(self._settings, chat.head.workspace, chat.head.worktree)
        past = replace(past, files=tuple(file for file in past.files if not rule.is_excluded(file)))
        if Workspace(chat.head.workspace or "").is_remote:
            return past
        path = private_dir(attachments_dir()) / f"chat-{digest(chat_id)}.md"
        return replace(past, export_path=str(to_file(chat, path, ExportOptions("markdown"), "discord", force=True)))

    def changes(self, chat_id: str, scope: Scope) -> Changes:
        """Return the files that a chat's agent edited within `scope`, with their patch."""
        chat = self._open_allowed(chat_id)
        changes, turns_ago = _choose_changes(self._screened(chat), scope)
        files: dict[str, ChangedFile] = {}
        diffs = []
        for change in Scrubber(ExportOptions())(changes):
            path = change.file.removeprefix(f"{chat.head.workspace}/")
            so_far = files.get(path, ChangedFile(path, 0, 0))
            if change.note == WITHHELD_NOTE:
                note = WITHHELD_NOTE
            elif change.diff:
                note = so_far.note
                diffs.append(change.diff.removesuffix("\n") + "\n")
            elif change.type == "delete":
                note = "deleted"
            else:
                note = "no diff was kept"
            added, removed = so_far.added + (change.lines_added or 0), so_far.removed + (change.lines_removed or 0)
            files[path] = ChangedFile(path, added, removed, note)
        patch = _make_upload("changes.diff", "".join(diffs).encode(errors="replace"), chat_id)
        return Changes(tuple(files.values()), patch, turns_ago)

    def export(self, chat_id: str, format: Format) -> Upload:
        """Return a chat's export as a file to attach."""
        chat, data = self._screened(self._open_allowed(chat_id)), io.BytesIO()
        name = to_stream(chat, data, ExportOptions(format), "discord", "download")
        return _make_upload(name, data.getvalue(), chat_id)

    def stats(self, chat_id: str | None, workspace: str | None) -> Stats:
        """Return the totals of one chat, one workspace or all chats."""
        chats = [self._open_allowed(chat_id)] if chat_id else open_chats(replace(self._config, workspace=workspace))
        chats = [chat for chat in chats if self._allows(chat.head)]
        if self._settings.exclude:  # only numbers and tools' names are shown, but a name can hold a path
            chats = [self._screened(chat) for chat in chats]
        found = analyze(chats)
        usage, tokens = found.tool_usage, found.context_usage.recorded_tokens
        return Stats(
            scope=found.scope,
            prompts=found.prompt_count,
            calls=usage.calls,
            failures=usage.failures,
            files=found.files_changed,
            added=found.lines_added,
            removed=found.lines_removed,
            tools=dict(Counter({tool.name: tool.calls for tool in usage.by_tool}).most_common()),
            models=dict(Counter(found.models).most_common()),
            tokens=(tokens.input, tokens.output) if tokens else None,
            tokens_note=found.context_usage.token_coverage.partial_note,
            context=found.context_usage.reported.describe_context(),
            cost=found.context_usage.reported.describe_cost(),
        )

    def _allows(self, head: ChatHead) -> bool:
        return self._allows_place(head.workspace, head.worktree)

    def _screened(self, chat: FullChat) -> ScreenedChat:
        return ScreenedChat(chat, self._settings, self._taken_back)

    def _drop_withheld(self, chat: StoredChat, results: Iterable[SearchResult]) -> Iterator[SearchResult]:
        """Drop the matches in lines that the screen takes out. The chat is read only if a match may be in one."""
        has_taken_back = bool(self._taken_back.describe(chat.head.id))
        changed: dict[int, list[str]] | None = None
        for result in results:
            # A message with no prose reads as `[tool subject]`, and Continue's summary quotes all but its opening.
            if changed is None and (has_taken_back or result.match.startswith(("[", ">", OPENING))):
                changed = self._read_screened_lines(chat)
            if not changed or result.message_index not in changed or result.match in changed[result.message_index]:
                yield result

    def _read_screened_lines(self, chat: StoredChat) -> dict[int, list[str]]:
        """Return the lines that are left of each message that the screen changes, by the message's index."""
        with open_reader(self._config) as reader:
            messages = list(fold_readable(chat, reader.bubbles(chat, keep=0)))
        pairs = zip(messages, self._screen.apply(chat.head, iter(messages)), strict=True)
        return {
            index: redact(shown.content).splitlines()
            for index, (read, shown) in enumerate(pairs)
            if read.content != shown.content
        }

    def _to_head(self, session: Session) -> ChatHead:
        """Return a chat's head, titled as its thread would be, since transcripts have no name."""
        modified = session.metadata.last_modified
        head = ChatHead(
            session.id, session.name, session.workspace, active_at=modified.timestamp() if modified else None
        )
        if session.repository:
            head = replace(head, worktree=Worktree(session.repository, session.branch or ""))
        opening = ""
        if not head.name:
            with suppress(BridgeError):  # one unreadable file must not cost the whole list
                if first := next(session.iter_messages(), None):
                    opening = self._taken_back.screen_prompt(head.id, first.id or "", first.content, is_first=True)
        return replace(head, name=thread_title(head, opening))

    def _list_allowed(self) -> list[StoredChat]:
        with open_reader(self._config) as reader:
            return [chat for chat in select(reader, self._config) if self._allows(chat.head)]

    def _open_allowed(self, chat_id: str) -> FullChat:
        """Open a chat. Raise BridgeError if it is gone, or the config leaves it out."""
        try:
            chat = open_chat(chat_id, self._config)
        except SessionNotFoundError:
            raise BridgeError(NO_CHAT) from None
        if not self._allows(chat.head):
            raise BridgeError(NO_CHAT)
        return chat


def _choose_changes(chat: FullChat, scope: Scope) -> tuple[list[CodeChange], int]:
    """Return the edits in that scope that were not rejected, and how many turns have begun since the last of them."""
    changes: list[CodeChange] = []
    turns_ago = 0
    for message in chat.read()[1]:
        turns_ago += message.type == "user"
        if kept := [change for change in message.code_changes if change.accepted is not False]:
            if turns_ago and scope != "chat":
                changes.clear()
            changes += kept
            turns_ago = 0
    if turns_ago and scope == "turn":
        return [], turns_ago
    return changes, turns_ago


def _make_exact_match(head: ChatHead, first: SearchResult, lines: int, query: str) -> ExactMatch:
    text = first.match
    start, end = next(match_spans(text, fold_case(query)), (0, 0))
    before, after = text[:start], text[end:]
    if len(before) > CHARS_BEFORE_MATCH:
        before = "…" + before[-CHARS_BEFORE_MATCH:]
    if len(after) > CHARS_AFTER_MATCH:
        after = after[:CHARS_AFTER_MATCH] + "…"
    return ExactMatch(head, (before, text[start:end], after), lines)


def _make_ranked_match(head: ChatHead, result: FindResult) -> RankedMatch:
    match = next((match for match in result.matches if match.kind != "title"), None)
    excerpt = (match.text, tuple(match.highlights)) if match else ("", ())
    return RankedMatch(head, *excerpt, tuple(result.missing), result.is_nearest)


def _make_upload(name: str, data: bytes, chat_id: str) -> Upload:
    """Return a file to attach, zipped if it is too large. Raise BridgeError if it is too large even so."""
    if len(data) <= MAX_FILE_BYTES:
        return Upload(name, data)
    packed = Upload(name, data).to_zip()
    if len(packed.data) > MAX_FILE_BYTES:
        raise BridgeError(TOO_BIG.format(size=f"{len(packed.data) / 2**20:.1f}", id=chat_id))
    return packed


def _run_job(
    cursor: CursorSettings, taken_back: TakenBack, job: str, arguments: tuple[object, ...], hidden: frozenset[str]
) -> object:
    for value in hidden:
        hide_value(value)
    return getattr(HistoryJobs(cursor, taken_back), job)(*arguments)


if __name__ == "__main__":
    if sys.platform != "win32":
        os.nice(5)  # the agents and the mirror come first
    serve_calls(_run_job)
