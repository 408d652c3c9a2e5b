"""Exports a chat: chooses the format and the destination, reports progress, and writes the audit log. It blocks."""

import errno
import hashlib
import io
import json
import logging
import os
import re
import stat
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import IO, BinaryIO, Literal, overload

import msgspec

from bridge.base.paths import atomic_file, private_dir, state_dir
from bridge.cursor.context.types import FullMessage
from bridge.errors import BridgeError
from bridge.history.export import markdown
from bridge.history.export.options import ExportOptions, Format, Part, write_export
from bridge.history.export.reconstruction import Reconstruction, make_scrubber
from bridge.history.export.text import indented_json
from bridge.history.full_chat import FullChat, open_chat
from bridge.history.types import LibraryConfig

log = logging.getLogger(__name__)


def render_export(chat: Reconstruction, format: Format) -> Iterator[bytes]:
    """Render a chat in that format, as a stream of bytes."""
    if format == "json":
        return _render_json(chat)
    if format == "markdown":
        return map(str.encode, markdown.render_markdown(chat))
    from bridge.history.export import html  # Jinja, markdown-it and Pygments are slow to load

    return map(str.encode, html.render_html(chat))


def _render_json(chat: Reconstruction) -> Iterator[bytes]:
    yield indented_json(msgspec.json.encode(chat.header)).removesuffix(b"\n}") + b',\n  "messages": ['
    for index in range(len(chat)):
        yield (b",\n    " if index else b"\n    ") + indented_json(chat.encoded(index)).replace(b"\n", b"\n    ")
    yield b"\n  ]\n}\n"


SUFFIXES = {"json": ".json", "markdown": ".md", "html": ".html"}
_BY_SUFFIX: dict[str, Format] = {".md": "markdown", ".markdown": "markdown", ".html": "html", ".htm": "html"}
SYNCED = re.compile(
    r"(dropbox|onedrive|google ?drive|my drive|icloud ?drive|mobile documents|cloudstorage|nextcloud|owncloud"
    r"|box sync|pcloud ?drive|proton ?drive|megasync)( ?[-(].*)?",
    re.IGNORECASE,
)
SYNC_MARKERS = (".stfolder", ".dropbox.cache")


def format_for(output: str | os.PathLike[str] | None) -> Format:
    """Return the format that a file's name suggests, and by default JSON."""
    return _BY_SUFFIX.get(Path(os.fspath(output or "").lower().removesuffix(".age")).suffix, "json")


def file_name(chat_id: str, title: str | None, options: ExportOptions) -> str:
    """Return a name for a chat's export. Only letters, digits and hyphens come from the chat, so it steers no path."""
    # An encrypted file's name would give its subject away.
    words = "" if options.is_encrypted else unicodedata.normalize("NFKC", title or "").lower()
    slug = "-".join(re.findall(r"[^\W_]+", words)).encode()[:60].decode(errors="ignore").strip("-")
    is_uuid = re.fullmatch(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", chat_id)
    unique = chat_id if is_uuid else hashlib.sha256(chat_id.encode(errors="replace")).hexdigest()[:16]
    return f"{slug or 'chat'}-{unique}{SUFFIXES[options.format]}{'.age' if options.is_encrypted else ''}"


def sharing_warning(folder: Path) -> str | None:
    """Return why others may come to see a file in `folder`, or None."""
    folder = folder.resolve()
    above = (folder, *folder.parents)
    for place in above:
        if SYNCED.fullmatch(place.name) or any(os.path.exists(place / marker) for marker in SYNC_MARKERS):
            return f"{place} looks cloud-synced, so the export may be uploaded."
    for place in above:
        if os.path.exists(place / ".git"):
            return f"{place} is a git work tree, so the export may be committed."
    if os.name == "posix" and os.path.isdir(folder) and folder.stat().st_mode & stat.S_IWOTH:
        return f"{folder} is world-writable, so other users can see that the export is there."
    return None


def check_destination(path: Path, *, force: bool) -> None:
    """Raise a `BridgeError` if `path` exists, unless it is a regular file and `force` is set."""
    if not os.path.lexists(path):
        return
    if os.path.exists(path) and not path.is_file():
        raise BridgeError(f"{path} is not a regular file. Choose another name, or leave out --output for stdout.")
    if not force:
        raise BridgeError(f"{path} exists. Choose another name, or replace it with --force.")


@contextmanager
def new_file(path: Path, *, force: bool) -> Iterator[BinaryIO]:
    """Open an owner-only file that appears whole or not at all."""
    check_destination(path, force=force)
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with atomic_file(path) as file:
            yield file
            check_destination(path, force=force)  # a long export leaves time for another to take the name
    except OSError as error:
        cause = "part of its path is a file" if isinstance(error, FileExistsError) else error.strerror or error
        fix = "free some space or " if error.errno in (errno.ENOSPC, errno.EDQUOT) else ""
        raise BridgeError(
            f"Could not write {path}: {cause}. Nothing was left there; {fix}choose another folder."
        ) from error


Surface = Literal["library", "cli", "viewer", "discord"]


def audit_log_path() -> Path:
    """Return the path of the log of exports."""
    return state_dir() / "exports.jsonl"


def record_export(chat_id: str, options: ExportOptions, surface: Surface, destination: str) -> None:
    """Append an export to the audit log, or raise a `BridgeError` so that it does not happen."""
    line = {
        "version": 1,
        "at": datetime.now(UTC).isoformat(timespec="seconds"),
        "surface": surface,
        "sessionId": chat_id,
        "format": options.format,
        "destination": destination,
        "omitted": sorted(options.omit),
        "redacted": options.redact,
        "anonymized": options.anonymize_paths,
        "encrypted": options.is_encrypted,
    }
    try:
        private_dir(audit_log_path().parent)
        # One appending write, so lines from several processes do not mix.
        with open(audit_log_path(), "ab", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            file.write(json.dumps(line).encode() + b"\n")
    except OSError as error:
        raise BridgeError(
            f"Nothing was exported, because the audit log {audit_log_path()} cannot be written: "
            f"{error.strerror or error}. Make it writable."
        ) from error


Stage = Literal["reading", "writing"]
# Called with how many messages are done, and of how many once that is known. What it raises stops the export.
ExportProgress = Callable[[Stage, int, int | None], None]


class WatchedReconstruction(Reconstruction):
    """A `Reconstruction` that reports each message as it is read from Cursor, and again as a format takes it."""

    def __init__(self, chat: FullChat, options: ExportOptions, progress: ExportProgress) -> None:
        self._progress = progress
        super().__init__(chat, options)

    def _spool(self, index: int, message: FullMessage) -> None:
        self._progress("reading", index + 1, None)
        super()._spool(index, message)

    def encoded(self, index: int) -> bytes:
        self._progress("writing", index + 1, len(self))
        return super().encoded(index)

    def message(self, index: int) -> FullMessage:
        self._progress("writing", index + 1, len(self))
        return super().message(index)


@overload
def export_session(
    session_id: str,
    config: LibraryConfig | None = None,
    *,
    format: Format | None = None,
    output: None = None,
    omit: Iterable[Part] = (),
    redact: bool = True,
    anonymize_paths: bool = False,
    passphrase: str | None = None,
    recipients: Iterable[str] = (),
) -> str: ...


@overload
def export_session(
    session_id: str,
    config: LibraryConfig | None = None,
    *,
    format: Format | None = None,
    output: str | os.PathLike[str],
    omit: Iterable[Part] = (),
    redact: bool = True,
    anonymize_paths: bool = False,
    passphrase: str | None = None,
    recipients: Iterable[str] = (),
    force: bool = False,
) -> Path: ...


def export_session(
    session_id: str,
    config: LibraryConfig | None = None,
    *,
    format: Format | None = None,
    output: str | os.PathLike[str] | None = None,
    omit: Iterable[Part] = (),
    redact: bool = True,
    anonymize_paths: bool = False,
    passphrase: str | None = None,
    recipients: Iterable[str] = (),
    force: bool = False,
) -> str | Path:
    """Export a chat with its full context, and return the text.

    With `output`, a file or an existing folder, stream it there instead and return the file's path.
    `format` is by default what `output` ends in, else JSON.
    `passphrase` or `recipients` encrypt it with age; returned text is then ASCII-armored.
    """
    parts = frozenset([omit] if isinstance(omit, str) else omit)
    keys = (recipients,) if isinstance(recipients, str) else tuple(recipients)
    format = format_for(output) if format is None else format
    options = ExportOptions(format, parts, redact, anonymize_paths, passphrase, keys)  # type: ignore[arg-type]
    chat = open_chat(session_id, config)
    if output is None:
        buffer = io.BytesIO()
        to_stream(chat, buffer, options, "library", "memory", armored=True)
        return buffer.getvalue().decode()
    path = to_file(chat, output, options, "library", force=force)
    if warning := sharing_warning(path.parent):
        log.warning("%s", warning)
    return path


def to_stream(
    chat: FullChat, file: IO[bytes], options: ExportOptions, surface: Surface, where: str, *, armored: bool = False
) -> str:
    """Export a chat to an open file, and return a safe name for it. `where` is the destination, for the audit log."""
    ready = Reconstruction(chat, options)
    record_export(ready.id, options, surface, where)  # first: what has entered a stream cannot be taken back
    write_export(render_export(ready, options.format), file, options, armored=armored)
    return file_name(ready.id, ready.header.session.name, options)


def to_download(
    chat: FullChat, file: IO[bytes], options: ExportOptions, surface: Surface, progress: ExportProgress
) -> str:
    """Export a chat to a private `file` that is handed over only once it is whole. Return a safe name for it."""
    ready = WatchedReconstruction(chat, options, progress)
    write_export(render_export(ready, options.format), file, options)
    file.flush()
    progress("writing", len(ready), len(ready))  # encrypting takes a while, so this is a last chance to stop
    record_export(ready.id, options, surface, "download")
    return file_name(ready.id, ready.header.session.name, options)


def to_file(
    chat: FullChat, output: str | os.PathLike[str], options: ExportOptions, surface: Surface, *, force: bool = False
) -> Path:
    """Export a chat to a file that appears whole or not at all, and return its path. `output` may be a folder."""
    path = path_for(chat, output, options)
    if path.suffix.lower() == ".age" and not options.is_encrypted:
        raise BridgeError(f"{path} would look encrypted and not be. Add --encrypt or --recipient, or drop the .age.")
    with new_file(path, force=force) as file:
        write_export(render_export(Reconstruction(chat, options), options.format), file, options)
        file.flush()
        record_export(chat.head.id, options, surface, str(path))  # before the file takes its name
    return path


def path_for(chat: FullChat, output: str | os.PathLike[str], options: ExportOptions) -> Path:
    """Return the file to export to. `output` is a folder if it is one already, or ends with a slash."""
    path = Path(os.path.expanduser(output)).absolute()
    if os.path.isdir(path) or os.fspath(output).endswith(("/", os.sep)):
        title = make_scrubber(chat, options)(chat.head.name)
        return path / file_name(chat.head.id, title, options)
    return path
