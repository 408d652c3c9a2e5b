"""The viewer's server (loopback only, with a secret in every path), its routes, and its two overview pages."""

import asyncio
import contextlib
import math
import secrets
from collections.abc import AsyncIterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from aiohttp import web
from aiohttp.typedefs import Handler
from markupsafe import Markup

from bridge.base.head import find_project_of
from bridge.errors import BridgeError
from bridge.history.analysis import ContextUsage, WindowReading, analyze, group_readings
from bridge.history.export import html, text
from bridge.history.full_chat import open_chat, open_chats
from bridge.history.sessions import get_session, to_session
from bridge.history.types import LibraryConfig
from bridge.history.viewer.chats import ChatPages, Downloads
from bridge.history.viewer.searching import show_search
from bridge.history.viewer.site import NotFoundError, Page, Projects, Query, Site

MAX_COLUMNS = 100
MIN_SLOTS = 8  # keeps a short chat's columns from becoming slabs


@dataclass(frozen=True, slots=True)
class Column:
    """One bar of the chart, which shows the highest of its readings."""

    reading: WindowReading
    x: float
    width: float
    height: float
    is_summarized: bool


@dataclass(frozen=True, slots=True)
class Plot:
    """The chart's bars and its scale."""

    columns: list[Column]
    scale: list[str]  # top, middle, bottom
    top: int  # tokens


def plot_window(usage: ContextUsage) -> Plot | None:
    """Lay out the chart of the context window, or return None if there are no readings."""
    if not (peak := usage.peak):
        return None
    unit = 10 ** max(1, len(str(peak.tokens)) - 1)
    if unit >= 100 and peak.tokens < 3 * unit:
        unit //= 5
    top = max(1, math.ceil(peak.tokens / unit)) * unit
    summarized = {(reading.session_id, reading.message_index) for reading in usage.summaries}
    groups = group_readings(usage.timeline, MAX_COLUMNS)
    place = 100 / max(len(groups), MIN_SLOTS)
    columns = []
    for at, group in enumerate(groups):
        highest = max(group, key=lambda reading: reading.tokens)
        is_summarized = any((reading.session_id, reading.message_index) in summarized for reading in group)
        x, width = (at + 0.1) * place, 0.8 * place
        height = max(1, 100 * highest.tokens / top)
        columns.append(Column(highest, round(x, 2), round(width, 2), round(height, 2), is_summarized))
    return Plot(columns, [f"{n / 1000:g}k" if n >= 1000 else str(n) for n in (top, top // 2, 0)], top)


PAGE = 30  # messages of a chat that are sent at a time
ASSETS = dict.fromkeys((*html.STYLES, *html.PAGE_SCRIPTS, *html.CHAT_SCRIPTS), "bridge.history.export")
ASSETS |= dict.fromkeys(("viewer.css", "viewer.js", "served.js", "download.js"), "bridge.history.viewer")


class Pages:
    """All of the viewer's pages, for one profile."""

    def __init__(self, config: LibraryConfig, *, redact: bool) -> None:
        self._site = Site(config, redact=redact)

    def routes(self, base: str) -> list[web.RouteDef]:
        """Return every route, under the path `base`."""
        site = self._site
        chats, downloads = ChatPages(site, PAGE), Downloads(site.config)
        pages: dict[str, Page] = {
            "": self._show_home,
            "chat": chats.show_chat,
            "search": partial(show_search, site),
            "analysis": self._show_analysis,
        }
        parts: dict[str, Page] = {
            "messages": chats.send_page,
            "message": chats.send_whole_message,
            "matches": chats.send_matches,
            "changes": chats.send_changes,
        }
        return [
            *(web.get(f"{base}/{name}", partial(site.answer_page, page)) for name, page in pages.items()),
            *(web.get(f"{base}/{name}", partial(site.answer_part, part)) for name, part in parts.items()),
            *(web.get(f"{base}/static/{name}", partial(_send_asset, name)) for name in ASSETS),
            web.post(f"{base}/export", downloads.export),
            web.get(f"{base}/progress", downloads.report_progress),
            web.get(f"{base}/{{unknown:.*}}", partial(site.answer_page, _show_nothing)),
        ]

    def projects(self) -> Projects:
        """List the chats afresh, by project."""
        return self._site.projects()

    def _show_home(self, query: Query) -> web.Response:
        projects, wanted, is_one_project = self.projects(), query.get("workspace") or None, "workspace" in query
        if is_one_project and wanted not in projects.chats:
            raise _unknown_project(wanted)
        shown = {wanted: projects.chats[wanted]} if is_one_project else projects.chats
        return self._site.render("home.html", projects=projects, shown=shown, is_one_project=is_one_project)

    def _show_analysis(self, query: Query) -> web.Response:
        site, projects = self._site, self.projects()
        chat_id, place, workspace = None, None, query.get("workspace") or None
        if "id" in query:
            chats = [open_chat(query["id"], site.config)]
            chat_id, workspace = chats[0].head.id, chats[0].head.workspace
            session = get_session(chat_id, site.config)
            subject, place = site.name_of(session), projects.name(session.project, session.branch)
        else:
            chats = open_chats(replace(site.config, workspace=workspace))
            if query.get("workspace") == "":
                chats = [chat for chat in chats if not find_project_of(chat.head)]
            if "workspace" in query and not chats:
                raise _unknown_project(workspace)
            subject = projects.name(workspace) if "workspace" in query else "Everything"
        analysis = site.scrub(analyze(chats))
        return site.render(
            "analysis.html",
            projects=projects,
            chat_id=chat_id,
            workspace=workspace,
            subject=subject,
            place=place,
            sessions={chat.head.id: to_session(chat.profile, chat.stored) for chat in chats},
            analysis=analysis,
            plot=plot_window(analysis.context_usage),
        )


def _show_nothing(_: Query) -> web.Response:
    raise NotFoundError("The viewer has no page at this address.")


def _unknown_project(workspace: str | None) -> NotFoundError:
    where = f"in a project at {text.one_line(workspace)}" if workspace else "outside a project"
    return NotFoundError(f"Cursor has no chats {where}.")


async def _send_asset(name: str, _: web.Request) -> web.Response:
    kind = "text/css" if name.endswith(".css") else "text/javascript"
    return web.Response(text=html.read_asset(name, ASSETS[name]), content_type=kind)


HOST = "127.0.0.1"
POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "img-src data:; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)
HEADERS = {
    "Content-Security-Policy": POLICY,
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-DNS-Prefetch-Control": "off",
    "Cache-Control": "no-store",
}


class ViewerAddress(NamedTuple):
    """Where a running viewer is."""

    url: str
    once: str  # leads there one time; for a browser's command line, which other users can read


@contextlib.asynccontextmanager
async def serve(config: LibraryConfig, *, port: int = 0, redact: bool = True) -> AsyncIterator[ViewerAddress]:
    """Run the viewer for as long as the context lasts, and yield its address. Port 0 takes any free one."""
    pages = Pages(config, redact=redact)
    await asyncio.to_thread(pages.projects)  # fail now if there is no history to show
    token, ticket = secrets.token_urlsafe(24), secrets.token_urlsafe(24)
    runner = web.AppRunner(_application(pages, token, {ticket}), access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, HOST, port).start()
        except OSError as error:
            raise BridgeError(f"Cannot listen on port {port}: {error.strerror}. Choose another --port.") from error
        origin = f"http://{HOST}:{runner.addresses[0][1]}"
        yield ViewerAddress(f"{origin}/{token}/", f"{origin}/{ticket}")
    finally:
        await runner.cleanup()


class _RefusalPage:
    """The page for a request that is turned away. Its style is inline, since every file is behind the token."""

    def __init__(self) -> None:
        self._template = html.template_environment("bridge.history.viewer").get_template("refusal.html")
        self._style = html.read_asset("base.css")
        self._policy = POLICY.replace("style-src 'self'", f"style-src {html.policy_hash(self._style)}")

    def __call__(self, reason: str) -> web.Response:
        page = self._template.render(style=Markup(self._style), reason=reason)
        headers = {"Content-Security-Policy": self._policy}
        return web.Response(text=page, status=403, content_type="text/html", headers=headers)


def _application(pages: Pages, token: str, tickets: set[str]) -> web.Application:
    """Build the viewer's web application, behind a guard that checks the host, the origin and the token."""
    refuse = _RefusalPage()

    # The token is in the path and not in a cookie, because a cookie goes to every other port of this machine too.
    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        name, _, port = request.headers.get("Host", "").partition(":")
        if name not in (HOST, "localhost") or not (port.isdecimal() or not port):
            return refuse(f"The viewer answers only to {HOST} and localhost.")
        if request.headers.get("Origin", f"http://{request.host}") != f"http://{request.host}":
            return refuse("The viewer answers only its own pages.")
        given = request.rel_url.raw_path.removeprefix("/").partition("/")[0]
        if given in tickets:
            tickets.remove(given)
            raise web.HTTPFound(f"/{token}/")
        if not secrets.compare_digest(given.encode(errors="replace"), token.encode()):
            return refuse(
                "The address holds a secret token that changes at each run, and this one is not the present one."
            )
        return await handler(request)

    async def add_headers(_: web.Request, response: web.StreamResponse) -> None:
        for name, value in HEADERS.items():
            response.headers.setdefault(name, value)

    async def add_slash(_: web.Request) -> web.StreamResponse:
        raise web.HTTPFound(f"/{token}/")

    application = web.Application(middlewares=[guard])
    application.on_response_prepare.append(add_headers)
    application.add_routes([web.get(f"/{token}", add_slash), *pages.routes(f"/{token}")])
    return application
