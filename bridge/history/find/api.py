"""`find_sessions`: chooses the chats, has the index catch up with them, and ranks them."""

import logging
import os
import posixpath
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Literal

from bridge.base.head import ChatHead
from bridge.base.workspace import Workspace
from bridge.cursor.decoding import from_uri, in_workspace
from bridge.cursor.heads import StoredChat
from bridge.cursor.reader import Reader
from bridge.errors import BridgeError, InvalidConfigError
from bridge.history.cache import cache_path, settled_stamp
from bridge.history.find.index import IndexFilter, PassageKind, WordIndex, kind_of_block
from bridge.history.find.lookup import Stretch, look_up_terms
from bridge.history.find.query import Span, Term, parse_query, split_unspaced, unfold_spans
from bridge.history.find.ranking import MAX_EXCERPTS, Member, Ranking
from bridge.history.index import BLOCK_BITS, INDEX_ERRORS, IndexProgress, RefreshScope, delete_if_damaged, is_busy
from bridge.history.sessions import (
    Period,
    When,
    narrow_chats,
    open_reader,
    sort_chats,
    take_page,
    to_session,
    workspace_of,
)
from bridge.history.types import LibraryConfig, Session

log = logging.getLogger(__name__)

MatchKind = Literal["title", "prompt", "prose", "change", "file", "command", "code", "project"]


@dataclass(frozen=True, slots=True)
class FindMatch:
    """An excerpt that shows why a chat was found."""

    kind: MatchKind  # "change" is a file that was edited or deleted, and "file" one that was only looked at
    text: str  # one line, with "…" where it was cut
    highlights: list[tuple[int, int]]  # slices of `text`, in order and apart
    message_index: int | None  # None for a title or a project's name
    session_id: str  # the chat that holds it: the one that was found, or a subagent of it


@dataclass(frozen=True, slots=True)
class FindResult:
    """One chat that was found, and why."""

    session: Session
    score: float  # higher is better, among the results of one query
    matches: list[FindMatch]  # best first
    missing: list[str]  # the query's words that this chat lacks; seldom any, unless `is_nearest`
    is_nearest: bool = False  # no chat has every word


WIDTH = 160  # characters of an excerpt, about
_LEAD = 30  # characters shown before the first match, at least
_GAPS = re.compile(r"\s+")


def cut_excerpt(passage: str, spans: Sequence[Span]) -> tuple[str, list[Span]]:
    """Return one line around the first of `spans`, and where the spans are in it."""
    first = spans[0][0]
    line_start = passage.rfind("\n", 0, first) + 1
    start = max(line_start, min(first - _LEAD, len(passage) - WIDTH))
    if start > line_start:
        start = passage.find(" ", start, first) + 1 or start
    end = start + WIDTH
    last = max(min(stop, end) for begin, stop in spans if begin < end)
    if (line_end := passage.find("\n", last, end + 1)) >= 0:
        end = line_end
    elif end < len(passage):
        end = max(passage.rfind(" ", max(last, end - _LEAD), end), 0) or end

    text, highlights, done = "…" * (start > line_start), list[Span](), start
    for begin, stop in _merge_spans(span for span in spans if span[0] < end):
        gap = _GAPS.sub(" ", passage[done:begin])
        text += gap if highlights else gap.lstrip()
        marked = _GAPS.sub(" ", passage[begin : min(stop, end)])
        highlights.append((len(text), len(text) + len(marked)))
        text, done = text + marked, stop
    is_cut = end < len(passage) and passage[end] != "\n"
    return text + _GAPS.sub(" ", passage[done:end]).rstrip() + "…" * is_cut, highlights


def _merge_spans(spans: Iterable[Span]) -> list[Span]:
    merged: list[Span] = []
    for start, end in spans:
        if merged and start <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(end, merged[-1][1])
        else:
            merged.append((start, end))
    return merged


_KINDS: dict[int, MatchKind] = {
    PassageKind.TITLE: "title",
    PassageKind.OPENING: "prompt",
    PassageKind.PROMPT: "prompt",
    PassageKind.PROSE: "prose",
    PassageKind.CHANGE: "change",
    PassageKind.FILE: "file",
    PassageKind.COMMAND: "command",
    PassageKind.CODE: "code",
    PassageKind.PROJECT: "project",
}


def find_sessions(
    query: str,
    config: LibraryConfig | None = None,
    *,
    since: When | None = None,
    until: When | None = None,
    file: str | os.PathLike[str] | None = None,
    redact: bool = False,
) -> list[FindResult]:
    """Find the chats that have the words of `query`, best first, or if none has them all, the nearest.

        for found in find_sessions('stripe "double charge"', LibraryConfig(limit=10), since="30d"):
            for match in found.matches:
                print(found.session.title, [match.text[start:end] for start, end in match.highlights])

    `file` keeps the chats that changed it, and then `query` may be empty. With `redact`, chats are searched as they
    read without their secrets: a right guess at one gets the same answer as a wrong one, and no excerpt has one.
    A result's `session` is never redacted.
    """
    return find_chats(query, config, Period.parse(since, until), file=file, redact=redact)


def find_chats(
    query: str,
    config: LibraryConfig | None = None,
    period: Period | None = None,
    *,
    file: str | os.PathLike[str] | None = None,
    redact: bool = False,
    allows: Callable[[ChatHead], bool] = lambda head: True,
    screen: IndexFilter | None = None,
    all_matches: bool = False,
    known_folder: str | None = None,
    progress: IndexProgress = lambda done, total: None,
) -> list[FindResult]:
    """Do `find_sessions` with a filter, a screen and progress. A chat that `allows` refuses has no bearing on it.

    With `all_matches`, a result's excerpts show every hit in the order of its messages, and not only the best few.
    `known_folder` helps to place transcripts that record no project.
    """
    if not isinstance(query, str):
        raise InvalidConfigError("query", query, "a string")
    if file is not None and not (isinstance(file, str | os.PathLike) and os.fspath(file)):
        raise InvalidConfigError("file", file, "a path, or the end of one")
    config, terms = config or LibraryConfig(), parse_query(query)
    with open_reader(config) as reader:
        if not terms and file is None:
            return []
        stamp = settled_stamp(reader.profile.global_db)
        every = reader.chats(known_folder or workspace_of(config))
        members = list_members(every, config, period or Period(), allows)
        scope = RefreshScope(stamp, every, [member for member, _ in members])
        kind = "redacted" if redact else "find"
        path = cache_path(f"screened_{kind}" if screen else kind, reader.profile)
        attempts = [path, path, None]  # the second is for a damaged file, which is then built anew
        while True:
            place = attempts.pop(0)
            try:
                with closing(WordIndex(place, redact, screen)) as index:
                    return _WordSearch(reader, index, config, terms, file, all_matches).run(scope, members, progress)
            except INDEX_ERRORS as error:
                if place is None:
                    raise BridgeError(f"Cannot build an index ({error}). `cursor-bridge search` needs none.") from error
                delete_if_damaged(path, error)
                if is_busy(error) or attempts == [None]:
                    log.warning(
                        "Building an index for this search alone, which is slow: cannot use %s (%s).", path, error
                    )
                    attempts = [None]


def find_chats_that_changed(
    file: str | os.PathLike[str],
    config: LibraryConfig,
    period: Period | None = None,
    *,
    redact: bool = False,
    progress: IndexProgress = lambda done, total: None,
) -> set[str]:
    """Return the ids of the chats that changed a file, themselves or through a subagent, and of those subagents."""
    unpaged = replace(config, limit=None, offset=0)
    results = find_chats("", unpaged, period, file=file, redact=redact, all_matches=True, progress=progress)
    subagents = {match.session_id for result in results for match in result.matches}
    return subagents | {result.session.id for result in results}


def list_members(
    every: list[StoredChat], config: LibraryConfig, period: Period, allows: Callable[[ChatHead], bool]
) -> list[Member]:
    """Return each chat to search, with the chat that a hit in it leads to.

    A subagent leads to its parent, and stands for itself only once that is gone.
    """
    by_id = {chat.head.id: chat for chat in every}

    def leader(chat: StoredChat) -> StoredChat:
        seen = {chat.head.id}
        while (parent := by_id.get(chat.head.parent_id or "")) and parent.head.id not in seen:
            chat = parent
            seen.add(chat.head.id)
        return chat

    used = [chat for chat in every if config.include_hidden or not (chat.is_empty or chat.head.is_draft)]
    members = [(chat, leader(chat) if chat.head.parent_id else chat) for chat in used]
    leaders = narrow_chats([lead for _, lead in members], replace(config, include_hidden=True), period)
    chosen = {lead.head.id for lead in leaders if allows(lead.head)}
    return [(chat, lead) for chat, lead in members if lead.head.id in chosen and (chat is lead or allows(chat.head))]


class _WordSearch:
    """One query against an open index."""

    def __init__(
        self,
        reader: Reader,
        index: WordIndex,
        config: LibraryConfig,
        terms: list[Term],
        file: str | os.PathLike[str] | None,
        all_matches: bool,
    ) -> None:
        self._all_matches = all_matches
        self._reader, self._index, self._config, self._terms = reader, index, config, terms
        self._file = None if file is None else _comparable_path(os.path.expanduser(file))

    def run(self, scope: RefreshScope, members: Sequence[Member], progress: IndexProgress) -> list[FindResult]:
        """Refresh the index, and return the page of results."""
        index = self._index
        index.refresh(self._reader, scope, progress)
        # In a profile too big to compare whole, what is about to be shown goes to the front of the queue.
        compared: set[str] = set()
        while True:
            results = self._results(members)
            states = index.states
            shown = {match.session_id for result in results for match in result.matches} - compared
            compared |= shown
            unseen_ids = {chat_id for chat_id in shown if states[chat_id].seen != scope.stamp}
            unseen = [chat for chat in scope.wanted if chat.head.id in unseen_ids and chat.source == "editor"]
            if not unseen:
                return results
            index.refresh(self._reader, RefreshScope(scope.stamp, scope.every, unseen, is_shown=True), progress)
            if all(index.states.get(chat_id, states[chat_id]).digest == states[chat_id].digest for chat_id in shown):
                return results

    def _results(self, members: Sequence[Member]) -> list[FindResult]:
        states = self._index.states
        numbered = {state.number: member for member in members if (state := states.get(member[0].head.id))}
        changes: dict[str, list[FindMatch]] = {}
        if self._file is not None:
            for number, (chat, lead) in numbered.items():
                for match in self._changes(number, chat, self._file):
                    changes.setdefault(lead.head.id, []).append(match)
            numbered = {number: member for number, member in numbered.items() if member[1].head.id in changes}
        if self._terms:
            return self._ranked(numbered)
        leaders = {lead.head.id: lead for _, lead in numbered.values()}.values()
        page = take_page(sort_chats(leaders, "active"), self._config)
        profile, end = self._reader.profile, None if self._all_matches else MAX_EXCERPTS
        return [FindResult(to_session(profile, chat), 0.0, changes[chat.head.id][:end], []) for chat in page]

    def _changes(self, number: int, chat: StoredChat, wanted: str) -> Iterator[FindMatch]:
        """Yield a match for each file that the chat changed and that `wanted` names.

        An absolute path names one file or folder, and any other is looked for anywhere in a file's path.
        """
        is_absolute = Workspace(wanted).is_absolute
        for _, message_index, path in self._index.changed_files(number):
            whole = _comparable_path(in_workspace(path, chat.head.workspace)) + "/"
            is_match = whole.startswith(wanted.rstrip("/") + "/") if is_absolute else f"/{wanted}/" in f"/{whole}"
            if is_match:
                text, highlights = cut_excerpt(path, [(0, len(path))])
                yield FindMatch("change", text, highlights, message_index, chat.head.id)

    def _ranked(self, members: dict[int, Member]) -> list[FindResult]:
        index = self._index
        ranking = Ranking(index, look_up_terms(self._terms, index), members)
        looser = [part for term in self._terms for part in split_unspaced(term)]
        if ranking.is_nearest and looser != self._terms:
            ranking = Ranking(index, look_up_terms(looser, index), members)
        stretches_of = ranking.all_stretches if self._all_matches else ranking.best_stretches
        return [
            FindResult(
                to_session(self._reader.profile, ranking.stored_chat(chat)),
                ranking.scores[chat],
                [match for stretch in stretches_of(chat) for match in self._to_matches(stretch, members)],
                ranking.missing(chat),
                ranking.is_nearest,
            )
            for chat in take_page(ranking.best_first(), self._config)
        ]

    def _to_matches(self, stretch: Stretch, members: dict[int, Member]) -> Iterator[FindMatch]:
        """Yield an excerpt of the stretch's start, and with `all_matches` as many more as its other hits need."""
        holder, _ = members[stretch.block_id >> BLOCK_BITS]
        kind = _KINDS[kind_of_block(stretch.block_id)]
        spans = _merge_spans(unfold_spans(stretch.passage, stretch.spans))
        while spans:
            text, highlights = cut_excerpt(stretch.passage, spans[:WIDTH])
            yield FindMatch(kind, text, highlights, stretch.message_index, holder.head.id)
            spans = spans[len(highlights) :] if self._all_matches else []


def _comparable_path(path: str) -> str:
    """Return a form that is the same for each spelling of a path, on any platform. A remote one loses its host."""
    spelled = from_uri(path) or path
    if "://" in spelled:
        spelled = "/" + spelled.partition("://")[2].partition("/")[2]
    return posixpath.normpath(unicodedata.normalize("NFC", spelled).replace("\\", "/").lower())
