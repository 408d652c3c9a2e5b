"""The search of all chats: by words, best chat first, or by exact text. Both see a chat only as the page shows it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from aiohttp import web

from bridge.history.find.api import cut_excerpt, find_sessions
from bridge.history.search import fold_case, iter_search, match_spans
from bridge.history.types import FindMatch, Session
from bridge.history.viewer.chats import MAX_FIND_LENGTH
from bridge.history.viewer.site import Query, Site, read_number

CHATS_PER_PAGE, LINES_PER_CHAT = 50, 4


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
    count: int = 0  # of matching lines, in a search for exact text
    missing: Sequence[str] = ()
    is_nearest: bool = False


def show_search(site: Site, query: Query) -> web.Response:
    """Render a page of results for `q`: by words, or by exact text if that is asked for or words find nothing."""
    words, start, projects = query.get("q", ""), read_number(query, "start"), site.projects()
    groups = [] if "exact" in query else _search_words(site, words, start)
    # Signs, or the middle of a word, can only be found as exact text.
    needs_exact = "exact" in query or not (groups or start)
    every = _search_text(site, words) if words.strip() and needs_exact else []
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


def _search_words(site: Site, words: str, start: int) -> list[ChatResults]:
    config = replace(site.config, offset=start, limit=CHATS_PER_PAGE + 1)
    return [
        ChatResults(
            found.session,
            [_to_result_line(match, words) for match in found.matches],
            0,
            found.missing,
            found.is_nearest,
        )
        for found in find_sessions(words, config, redact=site.options.redact)
    ]


def _search_text(site: Site, words: str) -> list[ChatResults]:
    groups: dict[str, ChatResults] = {}
    for result in iter_search(words, site.config, redact=site.options.redact):
        hits = groups.setdefault(result.session.id, ChatResults(result.session))
        hits.count += 1
        if len(hits.lines) < LINES_PER_CHAT:
            first = next(match_spans(result.match, fold_case(words)), (0, 1))  # a query of several lines is not in one
            match = FindMatch(
                "prose", *cut_excerpt(result.match or " ", [first]), result.message_index, result.session.id
            )
            hits.lines.append(_to_result_line(match, words))
    return list(groups.values())


def _to_result_line(match: FindMatch, words: str) -> ResultLine:
    """Return a match's line, whose link goes to the message and has the chat's own find take up the words."""
    pieces = list(_split_at_highlights(match))
    link: dict[str, object] = {"id": match.session_id}
    if match.message_index is not None:
        sought = words if fold_case(words) in fold_case(match.text) else max(pieces[1::2], key=len, default="")
        link |= {"at": match.message_index, "q": sought[:MAX_FIND_LENGTH]}
    return ResultLine(pieces, None if match.kind == "prose" else match.kind, link)


def _split_at_highlights(match: FindMatch) -> Iterator[str]:
    done = 0
    for start, end in match.highlights:
        yield from (match.text[done:start], match.text[start:end])
        done = end
    yield match.text[done:]
