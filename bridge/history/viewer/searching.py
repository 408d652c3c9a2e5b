"""The search of all chats: by words, best chat first, or by exact text. Both see a chat only as the page shows it."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from functools import partial
from itertools import chain
from typing import Self
from urllib.parse import urlencode

from aiohttp import web

from bridge.base.head import ChatHead, find_project_of
from bridge.errors import InvalidConfigError
from bridge.history.export.prose import without_markdown
from bridge.history.export.text import fold_case
from bridge.history.find.api import (
    FindMatch,
    FindResult,
    cut_excerpt,
    find_chats,
    find_chats_that_changed,
    list_members,
)
from bridge.history.search import SearchResult, iter_search, match_spans
from bridge.history.sessions import Period, open_reader, to_session, workspace_of
from bridge.history.types import Session
from bridge.history.viewer.chats import MAX_FIND_LENGTH
from bridge.history.viewer.site import Projects, Query, Site, read_number

CHATS_PER_PAGE, LINES_PER_CHAT = 50, 4
LINES_PER_PAGE = 200  # where the page is about one chat
NO_PROJECT = "none"  # as a value of `workspace`, which is otherwise an absolute path
_MARKDOWN_KINDS = ("prompt", "prose", "message", "thinking")
_UNLABELLED_KINDS = ("prose", "message")


@dataclass(frozen=True, slots=True)
class SearchForm:
    """A search as its address has it. What is not given is ""."""

    q: str
    exact: str
    deep: str  # also diffs, commands, output and thinking, which are found only as exact text
    workspace: str
    since: str
    until: str
    file: str
    chat: str  # the id of the one chat whose every hit is to be listed

    @classmethod
    def read(cls, query: Query) -> Self:
        """Read the form from an address's query."""
        return cls(*(query.get(each.name, "") for each in fields(cls)))

    @property
    def is_filtered(self) -> bool:
        """Whether the search keeps to some of the chats."""
        return bool(self.workspace or self.since or self.until or self.file or self.chat)

    def values(self, **changes: object) -> dict[str, object]:
        """Return the values that are given, after those changes."""
        return {name: value for name, value in (asdict(self) | changes).items() if value}

    def address(self, **changes: object) -> str:
        """Return the address of this search, with those changes."""
        return f"search?{urlencode(self.values(**changes))}"


@dataclass(frozen=True, slots=True)
class ResultLine:
    """One excerpt on the search page."""

    pieces: list[str]  # plain and highlighted by turns
    kind: str | None
    link: dict[str, object]  # the query of the chat's address


@dataclass(slots=True)
class ChatResults:
    """What the search page shows of one chat."""

    session: Session
    lines: list[ResultLine] = field(default_factory=list)
    count: int = 0  # of the lines that it would take to show every hit
    title: ResultLine | None = None  # if there is a hit in it
    missing: Sequence[str] = ()
    is_nearest: bool = False

    @property
    def link(self) -> dict[str, object]:
        """The query of the address that opens the chat at the first hit shown, or else at its start."""
        hits = (line.link for line in self.lines if line.link["id"] == self.session.id and "at" in line.link)
        return next(hits, {"id": self.session.id})


def show_search(site: Site, query: Query) -> web.Response:
    """Render a page of results for `q`: by words, or by exact text if that is asked for or words find nothing."""
    form, start, projects = SearchForm.read(query), read_number(query, "start"), site.projects()
    is_exact = bool(form.exact or form.deep)
    render = partial(site.render, "search.html", projects=projects, form=form, start=start, no_project=NO_PROJECT)
    try:
        search = _PageSearch(site, form, start)
    except InvalidConfigError as error:
        page = render(is_exact=is_exact, groups=[], next_start=None, problem=str(error))
        page.set_status(400)
        return page
    has_text = bool(form.q.strip())
    groups = [] if is_exact and has_text else search.by_words()
    # Signs, or the middle of a word, can only be found as exact text.
    needs_exact = is_exact or not (groups or start)
    every = search.by_text(projects) if has_text and needs_exact else []
    if form.chat:
        groups, end = groups or every, start + LINES_PER_PAGE
        has_more = any(group.count > end for group in groups)
    else:
        groups, end = groups or every[start:], start + CHATS_PER_PAGE
        has_more = len(groups) > CHATS_PER_PAGE
    return render(
        is_exact=is_exact or bool(every),
        groups=groups[:CHATS_PER_PAGE],
        every=every,
        next_start=end if has_more else None,
        problem=None,
    )


class _PageSearch:
    """Finds one page's results. `start` counts chats, or the lines of the one chat that the form names."""

    def __init__(self, site: Site, form: SearchForm, start: int) -> None:
        self._form, self._start, self._redact = form, start, site.options.redact
        self._period = Period.parse(form.since or None, form.until or None)
        self._file = form.file.strip() or None
        self._shown = range(start, start + LINES_PER_PAGE) if form.chat else range(LINES_PER_CHAT)
        self._config = site.config
        if form.workspace not in ("", NO_PROJECT):
            self._config = replace(site.config, workspace=form.workspace)

    def _allows(self, head: ChatHead) -> bool:
        """Return whether a chat passes the filters that a config cannot hold."""
        if self._form.workspace == NO_PROJECT and find_project_of(head):
            return False
        return self._form.chat in ("", head.id)

    def by_words(self) -> list[ChatResults]:
        """Return the page's chats and one more, each with all its hits if they fit, and otherwise with the best."""
        form, config = self._form, self._config
        if not form.chat:
            config = replace(config, offset=self._start, limit=CHATS_PER_PAGE + 1)

        def allows(head: ChatHead) -> bool:
            return self._allows(head) or bool(form.chat and head.parent_id)  # a subagent's hits are its parent's

        find = partial(find_chats, form.q, config, self._period, file=self._file, redact=self._redact, allows=allows)
        groups = [self._to_group(found) for found in find(all_matches=True) if form.chat in ("", found.session.id)]
        crowded = {group.session.id: group for group in groups if group.count > LINES_PER_CHAT}
        if crowded and not form.chat:
            for best in map(self._to_group, find()):
                if best.session.id in crowded and best.lines:
                    crowded[best.session.id].lines = best.lines
        return groups

    def _to_group(self, found: FindResult) -> ChatResults:
        group = ChatResults(found.session, missing=found.missing, is_nearest=found.is_nearest)
        for match in found.matches:
            if match.kind == "title" and match.session_id == found.session.id:
                group.title = group.title or self._to_line(match, match.kind)
                continue
            if group.count in self._shown:
                group.lines.append(self._to_line(match, match.kind))
            group.count += 1
        return group

    def by_text(self, projects: Projects) -> list[ChatResults]:
        """Return every chat that has the exact text, itself or in a subagent, in the order of the sidebar."""
        form, owners = self._form, self._map_owners()
        own = {chat_id for chat_id, owner in owners.items() if owner.id == chat_id}
        everything = replace(self._config, workspace=None, include_hidden=True)
        search = partial(iter_search, form.q, everything, deep=bool(form.deep), redact=self._redact)
        results = search(allows=lambda head: head.id in own)
        if subagents := owners.keys() - own:
            results = chain(results, search(allows=lambda head: head.id in subagents))
        groups: dict[str, ChatResults] = {}
        for result in results:
            owner = owners[result.session.id]
            group = groups.setdefault(owner.id, ChatResults(owner))
            if group.count in self._shown:
                group.lines.append(self._to_line(_to_match(result, form.q), result.kind))
            group.count += 1
        order = {session.id: at for at, session in enumerate(projects.sessions)}
        return sorted(groups.values(), key=lambda group: order.get(group.session.id, len(order)))

    def _map_owners(self) -> dict[str, Session]:
        """Map the id of each chat to search to the chat under which its hits are listed. The filters judge that one."""
        config, changers = self._config, None
        if self._file:
            changers = find_chats_that_changed(self._file, config, self._period, redact=self._redact)
        with open_reader(config) as reader:
            members = list_members(reader.chats(workspace_of(config)), config, self._period, lambda head: True)
        return {
            chat.head.id: to_session(reader.profile, owner)
            for chat, owner in members
            if self._allows(owner.head) and (changers is None or owner.head.id in changers)
        }

    def _to_line(self, match: FindMatch, kind: str) -> ResultLine:
        """Return a match's line, whose link goes to the message and has the chat's own find take up the words."""
        words, text, highlights = self._form.q, match.text, match.highlights
        if kind in _MARKDOWN_KINDS:
            text, highlights = without_markdown(text, highlights)
        pieces = list(_split_at_highlights(text, highlights))
        link: dict[str, object] = {"id": match.session_id}
        if match.message_index is not None:
            is_whole = words.strip() and fold_case(words) in fold_case(text)
            sought = words if is_whole else max(pieces[1::2], key=len, default="")
            link |= {"at": match.message_index, "q": sought[:MAX_FIND_LENGTH]}
        return ResultLine(pieces, None if kind in _UNLABELLED_KINDS else kind, link)


def _to_match(result: SearchResult, text: str) -> FindMatch:
    """Cut an excerpt from a line that has the exact text."""
    spans = list(match_spans(result.match, fold_case(text))) or [(0, 1)]  # a text of several lines is not in one
    return FindMatch("prose", *cut_excerpt(result.match or " ", spans), result.message_index, result.session.id)


def _split_at_highlights(text: str, highlights: list[tuple[int, int]]) -> Iterator[str]:
    done = 0
    for start, end in highlights:
        yield from (text[done:start], text[start:end])
        done = end
    yield text[done:]
