"""The search of all chats: by words, best chat first, or by exact text. Both see a chat only as the page shows it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from aiohttp import web

from bridge.history.find.api import find_sessions
from bridge.history.find.excerpts import cut
from bridge.history.find.types import FindMatch
from bridge.history.matching import fold_case, spans
from bridge.history.search import iter_search
from bridge.history.types import Session
from bridge.web.finding import LONGEST_QUERY
from bridge.web.site import Query, Site, read_number

CHATS_PER_PAGE, LINES_PER_CHAT = 50, 4


@dataclass(frozen=True, slots=True)
class Line:
    pieces: list[str]  # plain and highlighted by turns
    kind: str | None
    link: dict[str, object]  # the query of the chat's address


@dataclass(slots=True)
class Hits:
    session: Session
    lines: list[Line] = field(default_factory=list)
    count: int = 0  # of matching lines, in a search for exact text
    missing: Sequence[str] = ()
    is_nearest: bool = False


def show_search(site: Site, query: Query) -> web.Response:
    words, start, projects = query.get("q", ""), read_number(query, "start"), site.projects()
    groups = [] if "exact" in query else _search_words(site, words, start)
    # Signs, or the middle of a word, can only be found as exact text.
    every = _search_text(site, words) if words.strip() and ("exact" in query or not (groups or start)) else []
    if every:
        order = {session.id: at for at, session in enumerate(projects.sessions)}
        groups = sorted(every, key=lambda hits: order.get(hits.session.id, -1))[start:]
    return site.render(
        "search.html",
        projects=projects,
        query=words,
        is_exact="exact" in query or bool(every),
        keeps_exact="exact" in query,
        groups=groups[:CHATS_PER_PAGE],
        every=every,
        start=start,
        next_start=start + CHATS_PER_PAGE if len(groups) > CHATS_PER_PAGE else None,
    )


def _search_words(site: Site, words: str, start: int) -> list[Hits]:
    config = replace(site.config, offset=start, limit=CHATS_PER_PAGE + 1)
    return [
        Hits(found.session, [_line(match, words) for match in found.matches], 0, found.missing, found.is_nearest)
        for found in find_sessions(words, config, redact=site.options.redact)
    ]


def _search_text(site: Site, words: str) -> list[Hits]:
    groups: dict[str, Hits] = {}
    for result in iter_search(words, site.config, redact=site.options.redact):
        hits = groups.setdefault(result.session.id, Hits(result.session))
        hits.count += 1
        if len(hits.lines) < LINES_PER_CHAT:
            first = next(spans(result.match, fold_case(words)), (0, 1))  # a query of several lines is not in one
            match = FindMatch("prose", *cut(result.match or " ", [first]), result.message_index, result.session.id)
            hits.lines.append(_line(match, words))
    return list(groups.values())


def _line(match: FindMatch, words: str) -> Line:
    """Its link goes to the message, and has the chat's own find take up the words that matched."""
    pieces = list(_pieces(match))
    link: dict[str, object] = {"id": match.session_id}
    if match.message_index is not None:
        sought = words if fold_case(words) in fold_case(match.text) else max(pieces[1::2], key=len, default="")
        link |= {"at": match.message_index, "q": sought[:LONGEST_QUERY]}
    return Line(pieces, None if match.kind == "prose" else match.kind, link)


def _pieces(match: FindMatch) -> Iterator[str]:
    done = 0
    for start, end in match.highlights:
        yield from (match.text[done:start], match.text[start:end])
        done = end
    yield match.text[done:]
