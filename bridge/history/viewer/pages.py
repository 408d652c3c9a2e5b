"""The viewer's routes, and its two overviews: the list of chats and the analysis."""

from dataclasses import replace
from functools import partial

from aiohttp import web

from bridge.history.analysis import analyze
from bridge.history.export import html, text
from bridge.history.full_chat import open_chat, open_chats
from bridge.history.sessions import get_session
from bridge.history.types import LibraryConfig
from bridge.history.viewer import charts
from bridge.history.viewer.chats import ChatPages
from bridge.history.viewer.downloads import Downloads
from bridge.history.viewer.projects import Projects
from bridge.history.viewer.searching import show_search
from bridge.history.viewer.site import NotFoundError, Page, Query, Site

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
            "find": chats.send_matching_messages,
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
            if workspace and not chats:
                raise _unknown_project(workspace)
            subject = projects.name(workspace) if workspace else "Everything"
        analysis = site.scrub(analyze(chats))
        return site.render(
            "analysis.html",
            projects=projects,
            chat_id=chat_id,
            workspace=workspace,
            subject=subject,
            place=place,
            sessions={each.id: each for each in projects.sessions},
            analysis=analysis,
            plot=charts.plot_window(analysis.context_usage),
        )


def _show_nothing(_: Query) -> web.Response:
    raise NotFoundError("The viewer has no page at this address.")


def _unknown_project(workspace: str | None) -> NotFoundError:
    where = f"in a project at {text.one_line(workspace)}" if workspace else "outside a project"
    return NotFoundError(f"Cursor has no chats {where}.")


async def _send_asset(name: str, _: web.Request) -> web.Response:
    kind = "text/css" if name.endswith(".css") else "text/javascript"
    return web.Response(text=html.read_asset(name, ASSETS[name]), content_type=kind)
