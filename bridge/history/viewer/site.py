"""What the viewer's routes share: the profile, its projects, the frame around a page, and error pages."""

import asyncio
import re
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

from aiohttp import web

from bridge.errors import BridgeError, DatabaseLockedError, SessionNotFoundError
from bridge.history.export import html, text
from bridge.history.export.options import ExportOptions
from bridge.history.export.scrub import Scrubber
from bridge.history.export.text import place_name, project_name
from bridge.history.pages import list_sessions
from bridge.history.types import LibraryConfig, Session


class Projects:
    """Sessions by project. The projects come in the order of their first chats."""

    def __init__(self, sessions: list[Session]) -> None:
        self.sessions = sessions
        self.chats: dict[str | None, list[Session]] = {}
        for session in sessions:
            self.chats.setdefault(session.project, []).append(session)
        self._hints = _hints([workspace for workspace in self.chats if workspace])

    def name(self, workspace: str | None, branch: str | None = None) -> str:
        """Return a project's name, and where another has the same one, what sets this one apart."""
        hint = self._hints.get(workspace or "")
        return f"{place_name(workspace, branch)} ({hint})" if hint else place_name(workspace, branch)


def _hints(workspaces: list[str]) -> dict[str, str]:
    """Map each project that shares its name to the nearest folder or host that sets it apart, or else to its path."""
    names = Counter(map(project_name, workspaces))
    above = {workspace: _levels_above(workspace) for workspace in workspaces if names[project_name(workspace)] > 1}
    uses = Counter(level for levels in above.values() for level in levels)
    return {
        workspace: next((level[-1] for level in levels if uses[level] == 1), workspace)
        for workspace, levels in above.items()
    }


def _levels_above(workspace: str) -> list[tuple[str, int, str]]:
    """List the folders above a project, nearest first, each as the project's name, its height and its own name."""
    folders = re.findall(r"[^/\\]+", workspace)[-2::-1]
    return [(project_name(workspace), height, folder) for height, folder in enumerate(folders)]


Query = Mapping[str, str]
Page = Callable[[Query], web.Response]


class NotFoundError(BridgeError):
    """The address names a page or a project that is not there."""


class Site:
    """The profile, templates and redaction from which every page is made."""

    def __init__(self, config: LibraryConfig, *, redact: bool) -> None:
        self.config, self.options = config, ExportOptions(redact=redact)
        self.scrub = Scrubber(self.options)
        self.templates = html.template_environment("bridge.history.viewer")
        self.templates.globals.update(name_of=self.name_of, page_scripts=html.PAGE_SCRIPTS, styles=html.STYLES)

    def projects(self) -> Projects:
        """List the chats by project, the latest active first."""
        return Projects(list_sessions(self.config, sort="active").data)

    def name_of(self, session: Session) -> str:
        """Return a chat's title as one line, redacted if the viewer redacts."""
        return text.one_line(self.scrub(session.title))

    def render(self, template: str, **values: Any) -> web.Response:
        """Render a template as an HTML response."""
        page = self.templates.get_template(template).render({"chat_id": None, "root": "./"} | values)
        return web.Response(body=page.encode(errors="replace"), content_type="text/html", charset="utf-8")

    async def answer_page(self, make: Page, request: web.Request) -> web.Response:
        """Make a page in a worker thread. A failure gets a page too."""
        try:
            return await asyncio.to_thread(make, request.query)
        except BridgeError as error:
            root = "../" * (request.raw_path.partition("?")[0].count("/") - 2) or "./"
            return await asyncio.to_thread(self._explain, error, root)

    async def answer_part(self, make: Page, request: web.Request) -> web.Response:
        """Answer a script's request in a worker thread. A failure is sent as a sentence."""
        try:
            return await asyncio.to_thread(make, request.query)
        except BridgeError as error:
            return web.Response(text=describe_error(error), status=status_of(error))

    def _explain(self, error: BridgeError, root: str) -> web.Response:
        try:
            projects = self.projects()
        except BridgeError:
            projects = Projects([])
        status = status_of(error)
        pieces = re.split(r"`([^`]+)`", describe_error(error))  # words and code by turns
        page = self.render("problem.html", pieces=pieces, status=status, projects=projects, root=root)
        page.set_status(status)
        return page


def describe_error(error: BridgeError) -> str:
    """Return an error's message for someone who is in a browser, and not at the command line."""
    if isinstance(error, SessionNotFoundError):
        wanted = text.one_line(error.session_id, 80)
        return f"No chat has the id “{wanted}”. It may have been deleted, or the address may have been cut short."
    return str(error)


def status_of(error: BridgeError) -> int:
    """Return the HTTP status for an error."""
    if isinstance(error, SessionNotFoundError | NotFoundError):
        return 404
    return 503 if isinstance(error, DatabaseLockedError) else 400


def read_number(query: Query, name: str) -> int:
    """Return a whole number from the query, 0 if it is absent, or raise a `BridgeError`."""
    value = query.get(name, "0")
    if not re.fullmatch(r"[0-9]{1,9}", value):
        raise BridgeError(f"In the address, {name} must be a message's number, or a result's.")
    return int(value)
