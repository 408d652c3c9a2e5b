"""A chat's page, and what its scripts ask for: more messages, matches, updates and exports."""

import asyncio
import re
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from html.parser import HTMLParser
from typing import IO, Any, NamedTuple, cast
from urllib.parse import quote
from zlib import crc32

import msgspec
from aiohttp import web

from bridge.base.redact import MARK
from bridge.cursor.context.types import FullMessage
from bridge.cursor.heads import StoredChat, last_active
from bridge.errors import BridgeError
from bridge.history.export import api, html
from bridge.history.export.api import Stage
from bridge.history.export.html import View
from bridge.history.export.options import PARTS, ExportOptions, Format
from bridge.history.export.reconstruction import Reconstruction
from bridge.history.export.text import fold_case, number, printable
from bridge.history.full_chat import FullChat, open_chat
from bridge.history.sessions import LIVE_SECONDS, get_session, open_reader
from bridge.history.types import LibraryConfig
from bridge.history.viewer.site import NotFoundError, Query, Site, describe_error, read_number, status_of

KEPT_CHATS = 4
QUICK_CHAT = 300  # messages; a reload reads such a chat afresh in any case, for the sake of today's files and rules


class ChatVersion(NamedTuple):
    """What identifies the content of a chat at one moment."""

    head: str
    rows: int  # a checksum, since Cursor rewrites a streaming reply or a tool's result without touching the head


class KeptChat(Reconstruction):
    """A chat at one version. Its hashes are keyed anew in each process, so that they say nothing of a secret."""

    def __init__(self, chat: FullChat, options: ExportOptions, version: ChatVersion, config: LibraryConfig) -> None:
        super().__init__(chat, options, is_lazy=True)
        self.version, self.tag = version, f"{hash(version):x}"
        self.is_running = chat.stored.is_running and time.time() - last_active(chat.head) < LIVE_SECONDS
        self.digests = [hash((self._read_spooled(index), self.spent[index])) for index in range(len(self))]
        session = self.header.session
        self.linked_ids = frozenset(filter(None, [session.parent_id, *session.subagent_ids]))
        if self.linked_ids:
            with open_reader(config) as reader:
                self.linked_ids &= {stored.head.id for stored in reader.chats()}


class Snapshots:
    """A cache of the chats that were last opened."""

    def __init__(self, config: LibraryConfig, options: ExportOptions) -> None:
        self._config, self._options = config, options
        self._kept: dict[str, KeptChat] = {}  # the latest used comes last
        self._lock = threading.Lock()

    def get(self, chat_id: str) -> KeptChat:
        """Return a chat as it was last seen, reading Cursor's files only if it is not cached."""
        return self._kept.get(chat_id) or self.renew(chat_id)

    def renew(self, chat_id: str, *, is_thorough: bool = False) -> KeptChat:
        """Return a chat as it is now. Unless `is_thorough`, an idle chat is judged by its head alone."""
        with self._lock:
            chat = open_chat(chat_id, self._config)
            kept, head = self._kept.get(chat.head.id), f"{chat.stamp} {chat.head}"
            if kept is None or is_thorough or chat.stored.is_running or kept.version.head != head:
                version = ChatVersion(head, self._checksum(chat.stored))
                if kept is None or kept.version != version or (is_thorough and len(kept) <= QUICK_CHAT):
                    kept = KeptChat(chat, self._options, version, self._config)
            others = [(each.id, each) for each in self._kept.values() if each.id != kept.id]
            self._kept = dict([*others, (kept.id, kept)][-KEPT_CHATS:])
            return kept

    def _checksum(self, chat: StoredChat) -> int:
        checksum = 0
        if chat.source == "editor":  # any other is a file of its own, whose stamp is in the head
            with open_reader(self._config) as reader:
                for _, row in reader.rows(chat):
                    checksum = crc32(row, checksum)
        return checksum


MAX_FIND_LENGTH = 200  # characters
_INLINE_MARKUP = str.maketrans("", "", "*_~`\\")


def count_matches(chat: Reconstruction, query: str, render: Callable[[int], str]) -> list[tuple[int, int]]:
    """Return the index of each message that matches, with how many times. `render` gives a message's HTML.

    The rule is that of export/static/find.js: the displayed text of `data-find` elements. Reading the very HTML that
    the page would get, it counts nothing hidden, and no secret that the page redacts.
    """
    if not query.split():
        return []
    pattern = re.compile(r"\s+".join(map(re.escape, query.split())), re.IGNORECASE)
    words = [word for word in re.findall(r"[^\W\d_]+", fold_case(query)) if word not in fold_case(MARK)]
    counts = (
        (index, sum(len(pattern.findall(text)) for text in _FindableTexts.read(render(index))))
        for index in chat.where(lambda message: _may_hold(message, words))
    )
    return [(index, count) for index, count in counts if count]


def _may_hold(message: FullMessage, words: list[str]) -> bool:
    """Return whether a message may have all the words: a quick test that spares most from being rendered."""
    text = fold_case(printable("\n".join(_strings(msgspec.to_builtins(message)))))
    if all(word in text for word in words):
        return True
    return all(word in text.translate(_INLINE_MARKUP) for word in words if word not in text)


def _strings(value: object) -> Iterator[str]:
    if isinstance(value, dict):
        value = [*value, *value.values()]
    if isinstance(value, list):
        for item in value:
            yield from _strings(item)
    else:
        yield "null" if value is None else str(value)


class _FindableTexts(HTMLParser):
    """Collects the text of each `data-find` element."""

    def __init__(self) -> None:
        super().__init__()
        self._regions: list[list[str]] = []
        self._tag, self._depth = "", 0  # of the region that is being read

    @classmethod
    def read(cls, html: str) -> list[str]:
        parser = cls()
        parser.feed(html)
        return ["".join(region) for region in parser._regions]

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if self._depth:
            self._depth += tag == self._tag
        elif ("data-find", None) in attrs:
            self._tag, self._depth = tag, 1
            self._regions.append([])

    def handle_endtag(self, tag: str) -> None:
        if self._depth:
            self._depth -= tag == self._tag

    def handle_data(self, data: str) -> None:
        if self._depth:
            self._regions[-1].append(data)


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
        chat, words = self._snapshots.get(query.get("id", "")), query.get("q", "")
        if len(words) > MAX_FIND_LENGTH:
            raise BridgeError(f"Find takes at most {MAX_FIND_LENGTH} characters. Look for a part of that text.")
        view = replace(_view(chat), cut_at=None, is_coloured=False)
        template = self._site.templates.get_template("messages.html")
        counts = count_matches(chat, words, lambda index: template.render(chat=chat, view=view, indexes=[index]))
        return web.json_response(counts)

    def _page(self, chat: KeptChat, start: int) -> range:
        return range(len(chat))[start : start + self._page_size]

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
    return View(chat.header.environment.workspace, is_served=True, linked_ids=chat.linked_ids, cut_at=CUT_AT)


_CHUNK = 1 << 18  # bytes


class Downloads:
    """The handlers that make an export and report its progress. An export lasts only as long as its request."""

    def __init__(self, config: LibraryConfig) -> None:
        self._config = config
        self._progress: dict[str, tuple[Stage, int, int | None]] = {}  # by the name that the page gave its job

    async def export(self, request: web.Request) -> web.StreamResponse:
        """Make the export that the form asks for, and send it as a download."""
        form = await request.post()
        # It is whole before the first byte is sent, so that a failure can still be reported.
        with tempfile.TemporaryFile() as file:
            try:
                name = await asyncio.to_thread(
                    self._write, request, str(form.get("id", "")), file, _read_export_form(form)
                )
            except BridgeError as error:
                return web.Response(text=describe_error(error), status=status_of(error))
            except OSError as error:
                return web.Response(text=f"Nothing was exported: {error.strerror}. Free some space.", status=507)
            return await _send_file(request, file, name)

    async def report_progress(self, request: web.Request) -> web.Response:
        """Send a job's progress as a sentence and, where known, a share. Null for a job that is not running."""
        if not (progress := self._progress.get(request.query.get("job", ""))):
            return web.json_response(None)
        stage, done, total = progress
        count = f"{number(done)} of {number(total)}" if total else number(done)
        doing = "Finishing" if done == total else f"{stage.title()} message {count}"
        return web.json_response({"doing": doing, "share": done / total if total else None})

    def _write(self, request: web.Request, chat_id: str, file: IO[bytes], options: ExportOptions) -> str:
        job = request.query.get("job", "")

        def report(stage: Stage, done: int, total: int | None) -> None:
            if (transport := request.transport) is None or transport.is_closing():
                raise BridgeError("The export was cancelled.")
            self._progress[job] = stage, done, total

        try:
            return api.to_download(open_chat(chat_id, self._config), file, options, "viewer", report)
        finally:
            self._progress.pop(job, None)


def _read_export_form(form: Any) -> ExportOptions:
    method = form.get("encryption")
    return ExportOptions(
        cast(Format, form.get("format")),
        frozenset(part for part in PARTS if part not in form.getall("part", ())),
        redact="redact" in form,
        anonymize_paths="anonymize" in form,
        passphrase=str(form.get("passphrase", "")) if method == "passphrase" else None,
        recipients=(str(form.get("recipient", "")),) if method == "recipient" else (),
    )


async def _send_file(request: web.Request, file: IO[bytes], name: str) -> web.StreamResponse:
    response = web.StreamResponse(headers={"Content-Disposition": f"attachment; filename*=UTF-8''{quote(name)}"})
    response.content_type, response.content_length = "application/octet-stream", file.tell()
    file.seek(0)
    try:
        await response.prepare(request)
        while chunk := file.read(_CHUNK):
            await response.write(chunk)
    except ConnectionError:
        response.force_close()  # it was cancelled on the way
    return response
