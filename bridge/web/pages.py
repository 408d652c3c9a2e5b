"""The viewer's pages. Each is a plain function of the query, run in a worker thread."""

import asyncio
import re
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from typing import IO, Any, cast
from urllib.parse import quote

from aiohttp import web

from bridge.cursor.context.types import FullMessage
from bridge.errors import BridgeError, DatabaseLockedError, SessionNotFoundError
from bridge.export import api, html, text
from bridge.export.document import Format
from bridge.export.options import PARTS, Options
from bridge.export.reconstruction import Reconstruction
from bridge.export.scrub import Scrubber
from bridge.history.analysis.api import analyze
from bridge.history.full_chat import open_chat, open_chats
from bridge.history.matching import fold_case, spans
from bridge.history.search import iter_search
from bridge.history.sessions import list_sessions
from bridge.history.types import LibraryConfig, SearchResult, Session
from bridge.redact import MARK
from bridge.web import charts

Query = Mapping[str, str]

PAGE = 30  # messages
KEPT_CHATS = 4
CHATS_FOUND, LINES_PER_CHAT = 50, 4  # how many a search shows
ASSETS = dict.fromkeys(("base.css", "chat.css", "theme.js", "chat.js"), "bridge.export")
ASSETS |= dict.fromkeys(("viewer.css", "viewer.js"), "bridge.web")


@dataclass(slots=True)
class Hits:
    session: Session
    count: int = 0
    lines: list[tuple[int, str, str, str]] = field(default_factory=list)  # message; text before, at and after the match


class Pages:
    def __init__(self, config: LibraryConfig, *, redact: bool) -> None:
        self._config, self._options = config, Options(redact=redact)
        self._scrub = Scrubber(self._options)
        self._templates = html.environment("bridge.web")
        self._chats: dict[str, tuple[str, Reconstruction]] = {}  # the latest used comes last
        self._lock = threading.Lock()

    def routes(self, base: str) -> list[web.RouteDef]:
        pages = {"": self._home, "chat": self._chat, "search": self._search, "analysis": self._analysis}
        parts = {"messages": self._messages, "find": self._find}
        return [
            *(web.get(f"{base}/{name}", partial(self._answer, page, True)) for name, page in pages.items()),
            *(web.get(f"{base}/{name}", partial(self._answer, part, False)) for name, part in parts.items()),
            *(web.get(f"{base}/static/{name}", partial(_asset, name)) for name in ASSETS),
            web.post(f"{base}/export", self._export),
        ]

    def projects(self) -> dict[str | None, list[Session]]:
        found: dict[str | None, list[Session]] = {}
        for session in list_sessions(self._config).data:
            found.setdefault(session.workspace, []).append(session)
        return found

    async def _answer(self, make: Callable[[Query], web.Response], is_page: bool, request: web.Request) -> web.Response:
        try:
            return await asyncio.to_thread(make, request.query)
        except BridgeError as error:
            if not is_page:
                return web.Response(text=str(error), status=_status(error))
            try:
                projects = await asyncio.to_thread(self.projects)
            except BridgeError:
                projects = {}
            page = self._render("problem.html", problem=str(error), projects=projects)
            page.set_status(_status(error))
            return page

    def _render(self, template: str, **values: Any) -> web.Response:
        page = self._templates.get_template(template).render({"chat_id": None, "name_of": self._name_of} | values)
        return web.Response(body=page.encode(errors="replace"), content_type="text/html", charset="utf-8")

    def _name_of(self, session: Session) -> str:
        return text.one_line(self._scrub(session.name) or f"Untitled chat {session.id[:8]}")

    def _open(self, query: Query, *, is_new_page: bool = False) -> Reconstruction:
        """A page keeps the version of the chat that it began with, even while the agent goes on."""
        chat_id = query.get("id", "")
        with self._lock:
            stamp, ready = self._chats.pop(chat_id, ("", None))
            if ready is None or is_new_page:
                chat = open_chat(chat_id, self._config)
                if ready is None or stamp != chat.stamp or len(ready) <= PAGE * 10:
                    stamp, ready = chat.stamp, Reconstruction(chat, self._options, is_lazy=True)
            self._chats = dict([*self._chats.items(), (ready.id, (stamp, ready))][-KEPT_CHATS:])
        return ready

    def _home(self, query: Query) -> web.Response:
        shown = projects = self.projects()
        wanted = query.get("workspace")
        if wanted is not None:
            shown = {wanted or None: projects.get(wanted or None, [])}
        return self._render("home.html", projects=projects, shown=shown, is_one_project=wanted is not None)

    def _chat(self, query: Query) -> web.Response:
        chat = self._open(query, is_new_page=True)
        at = max(0, min(_number(query, "at"), len(chat) - 1))
        return self._render(
            "chat.html",
            projects=self.projects(),
            chat=chat,
            chat_id=chat.id,
            at=at,
            indexes=range(len(chat))[at - at % PAGE :][:PAGE],
            page_size=PAGE,
            query=query.get("q", ""),
        )

    def _messages(self, query: Query) -> web.Response:
        chat = self._open(query)
        return self._render("messages.html", chat=chat, indexes=range(len(chat))[_number(query, "start") :][:PAGE])

    def _find(self, query: Query) -> web.Response:
        needle = fold_case(query.get("q", ""))
        found = self._open(query).where(lambda message: any(needle in fold_case(part) for part in _shown(message)))
        return web.json_response(found)

    def _search(self, query: Query) -> web.Response:
        words = query.get("q", "")
        groups: dict[str, Hits] = {}
        for result in iter_search(words, self._config) if words else ():
            hits = groups.setdefault(result.session.id, Hits(result.session))
            hits.count += 1
            if len(hits.lines) < LINES_PER_CHAT and len(groups) <= CHATS_FOUND:
                hits.lines.append((result.message_index, *_around(self._line_of(result), words)))
        found = list(groups.values())
        return self._render("search.html", projects=self.projects(), query=words, groups=found, most=CHATS_FOUND)

    def _line_of(self, result: SearchResult) -> str:
        line = self._scrub(result.match)
        if re.search(r"[A-Za-z0-9+/=]{20}", line):  # one line of a private key shows as such only in its message
            message = next(islice(result.session.iter_messages(), result.message_index, None), None)
            return line if message and line in self._scrub(message.content) else MARK
        return line

    def _analysis(self, query: Query) -> web.Response:
        chat_id, workspace = None, query.get("workspace")
        if "id" in query:
            chats = [open_chat(query["id"], self._config)]
            head = chats[0].head
            chat_id, workspace, subject = head.id, head.workspace, self._scrub(head.name) or "Untitled chat"
        else:
            chats = open_chats(replace(self._config, workspace=workspace))
            subject = text.project_name(workspace) if workspace else "Everything"
        analysis = self._scrub(analyze(chats))
        return self._render(
            "analysis.html",
            projects=self.projects(),
            chat_id=chat_id,
            workspace=workspace,
            subject=subject,
            analysis=analysis,
            plot=charts.plot(analysis.context_usage),
        )

    async def _export(self, request: web.Request) -> web.StreamResponse:
        form = await request.post()
        with tempfile.TemporaryFile() as file:  # whole before the first byte is sent, so a failure can still be told
            try:
                method = form.get("encryption")
                options = Options(
                    cast(Format, form.get("format")),
                    frozenset(part for part in PARTS if part not in form.getall("part", ())),
                    redact="redact" in form,
                    anonymize_paths="anonymize" in form,
                    passphrase=str(form.get("passphrase", "")) if method == "passphrase" else None,
                    recipients=(str(form.get("recipient", "")),) if method == "recipient" else (),
                )
                name = await asyncio.to_thread(self._write, str(form.get("id", "")), file, options)
            except BridgeError as error:
                return web.Response(text=str(error), status=_status(error))
            except OSError as error:
                return web.Response(text=f"Nothing was exported: {error.strerror}. Free some space.", status=507)
            response = web.StreamResponse(
                headers={"Content-Disposition": f"attachment; filename*=UTF-8''{quote(name)}"}
            )
            response.content_type, response.content_length = "application/octet-stream", file.tell()
            await response.prepare(request)
            file.seek(0)
            while chunk := file.read(1 << 18):
                await response.write(chunk)
            return response

    def _write(self, chat_id: str, file: IO[bytes], options: Options) -> str:
        name = api.to_stream(open_chat(chat_id, self._config), file, options, "viewer", "download")
        file.flush()
        return name


async def _asset(name: str, _: web.Request) -> web.Response:
    kind = "text/css" if name.endswith(".css") else "text/javascript"
    return web.Response(text=html.asset(name, ASSETS[name]), content_type=kind)


def _status(error: BridgeError) -> int:
    return 404 if isinstance(error, SessionNotFoundError) else 503 if isinstance(error, DatabaseLockedError) else 400


def _number(query: Query, name: str) -> int:
    value = query.get(name, "0")
    if not re.fullmatch(r"[0-9]{1,9}", value):
        raise BridgeError(f"In the address, {name} must be a message's number.")
    return int(value)


def _shown(message: FullMessage) -> Iterator[str]:
    yield message.content.text or ""
    yield message.error or ""
    yield from (thought.text for thought in message.thinking)
    yield from (attachment.name for attachment in message.attachments)
    yield from (change.diff or "" for change in message.code_changes)
    for call in message.tool_calls:
        yield from (call.tool, call.subject, call.text or "", call.output or "", call.error or "")


def _around(line: str, words: str) -> tuple[str, str, str]:
    start, end = next(spans(line, fold_case(words)), (0, 0))  # redaction may have taken it
    before, after = line[max(0, start - 80) : start], line[end : end + 140]
    return "…" * (start > 80) + before, line[start:end], after + "…" * (len(line) > end + 140)
