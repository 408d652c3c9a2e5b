"""A chat's page, and the parts that its scripts ask for: more messages, matches and news."""

from collections.abc import Sequence
from dataclasses import replace

from aiohttp import web

from bridge.errors import BridgeError
from bridge.history.export import html
from bridge.history.export.view import View
from bridge.history.sessions import get_session
from bridge.history.viewer.finding import MAX_FIND_LENGTH, count_matches
from bridge.history.viewer.site import NotFoundError, Query, Site, read_number
from bridge.history.viewer.snapshots import KeptChat, Snapshots

CUT_AT = 20_000  # characters of an output or a diff, until the reader asks for the rest


class ChatPages:
    """The handlers of a chat's page and of its scripts' requests."""

    def __init__(self, site: Site, page_size: int) -> None:
        self._site, self._page_size = site, page_size
        self._snapshots = Snapshots(site.config, site.options)

    def show_chat(self, query: Query) -> web.Response:
        """Render a chat's page, with the page of messages that holds `at`."""
        chat = self._snapshots.renew(query.get("id", ""), is_thorough=True)
        at = max(0, min(read_number(query, "at"), len(chat) - 1))
        return self._render_frame("chat.html", chat, self._page(chat, at - at % self._page_size))

    def send_changes(self, query: Query) -> web.Response:
        """Send all that stands around a chat's messages, or nothing if the page's version is the present one."""
        chat = self._snapshots.renew(query.get("id", ""))
        if chat.tag == query.get("version"):
            return web.Response(status=204)
        return self._render_frame("changes.html", chat, ())

    def send_page(self, query: Query) -> web.Response:
        """Send a page of messages, from `start` on."""
        chat = self._snapshots.get(query.get("id", ""))
        indexes = self._page(chat, read_number(query, "start"))
        return self._site.render("messages.html", chat=chat, view=_view(chat), indexes=indexes)

    def send_whole_message(self, query: Query) -> web.Response:
        """Send the message at `at`, with no output or diff cut short."""
        chat, at = self._snapshots.get(query.get("id", "")), read_number(query, "at")
        if at >= len(chat):
            raise NotFoundError("That message is no longer in the chat. Reload this page.")
        return self._site.render("messages.html", chat=chat, view=replace(_view(chat), cut_at=None), indexes=[at])

    def send_matches(self, query: Query) -> web.Response:
        """Send the index of each message that matches `q`, with how many times."""
        return web.json_response(self._count(query))

    def send_matching_messages(self, query: Query) -> web.Response:
        """Send the index of each message that matches `q`."""
        return web.json_response([index for index, _ in self._count(query)])

    def _page(self, chat: KeptChat, start: int) -> range:
        return range(len(chat))[start : start + self._page_size]

    def _count(self, query: Query) -> list[tuple[int, int]]:
        chat, words = self._snapshots.get(query.get("id", "")), query.get("q", "")
        if len(words) > MAX_FIND_LENGTH:
            raise BridgeError(f"Find takes at most {MAX_FIND_LENGTH} characters. Look for a part of that text.")
        view = replace(_view(chat), cut_at=None, is_coloured=False)
        template = self._site.templates.get_template("messages.html")
        return count_matches(chat, words, lambda index: template.render(chat=chat, view=view, indexes=[index]))

    def _render_frame(self, template: str, chat: KeptChat, indexes: Sequence[int]) -> web.Response:
        size = self._page_size
        digests = (f"{hash(tuple(chat.digests[at : at + size])):x}" for at in range(0, len(chat), size))
        return self._site.render(
            template,
            projects=self._site.projects(),
            chat=chat,
            chat_id=chat.id,
            title=self._site.name_of(get_session(chat.id, self._site.config)),
            view=_view(chat),
            indexes=indexes,
            page_size=size,
            data={"data-id": chat.id, "data-version": chat.tag, "data-digests": " ".join(digests)},
            chat_scripts=html.CHAT_SCRIPTS,
        )


def _view(chat: KeptChat) -> View:
    return View(chat.header.environment.workspace, is_served=True, cut_at=CUT_AT)
